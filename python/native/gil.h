// Scopes of the GIL that a daemon thread may be in when the interpreter exits.
//
// Python before 3.13.8 ends such a thread, when it next asks for the GIL, by unwinding its stack.
// That aborts the process in a destructor or a kernel. Here the thread waits for the process to
// end instead, as it does in later versions.
#pragma once

#include <Python.h>
#include <unistd.h>

namespace halograd::python {

/// For a call of Python's C interface, which throws nothing else.
template <class Call>
auto or_wait_for_exit(Call call) noexcept {
  try {
    return call();
  } catch (...) {
    while (true) pause();
  }
}

class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    or_wait_for_exit([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_;
};

class WithGil {
 public:
  WithGil() : state_(or_wait_for_exit([] { return PyGILState_Ensure(); })) {}
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

}  // namespace halograd::python
