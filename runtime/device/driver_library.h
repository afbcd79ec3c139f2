// A driver, loaded on first use so that programs start and run without one.
#pragma once

#include <dlfcn.h>
#include <unistd.h>

#include "runtime/device/backend.h"

namespace halograd::internal {

class DriverLibrary {
 public:
  /// A null `file` stands for all that the process has loaded. `what` is for messages.
  DriverLibrary(const char* file, const char* what)
      : what_(what), handle_(dlopen(file, RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ != nullptr) return;
    fail_on_device(std::string("needs ") + what + ", which cannot be loaded: " + dlerror(),
                   ErrorKind::Unsupported);
  }

  [[nodiscard]] void* find_optional(const char* name) const { return dlsym(handle_, name); }
  [[nodiscard, gnu::noinline]] void* find(const char* name) const {
    if (void* function = find_optional(name)) return function;
    fail_on_device(std::string("needs ") + name + ", which is not in " + what_,
                   ErrorKind::Unsupported);
  }

  /// A driver's threads and locks do not survive fork().
  [[nodiscard]] bool is_inherited() const { return getpid() != process_; }
  void refuse_if_inherited() const {
    if (!is_inherited()) return;
    fail_on_device("cannot be used after fork(), since the parent has started its driver",
                   ErrorKind::Unsupported);
  }

 private:
  const char* what_;
  void* handle_;
  pid_t process_ = getpid();
};

}  // namespace halograd::internal

/// A member of a DriverLibrary, for a function that is declared in the namespace `api`.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
#define HG_DRIVER_FUNCTION(api, name) \
  decltype(&api::name) name = reinterpret_cast<decltype(&api::name)>(find(#name))
// NOLINTEND(bugprone-macro-parentheses)
