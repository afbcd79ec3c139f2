// A kernel for PyTorch's dispatcher, which serves the usual calls of one overload with no Python.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/native/torch_host.h"

namespace halograd::python {
namespace {

/// Counters of served calls. Python keeps them alive while they are set.
thread_local PyObject* counter_of_thread = nullptr;
PyObject* counter_of_process = nullptr;

void count(PyObject* counter, nb::handle name) {
  PyObject* old = PyDict_GetItem(counter, name.ptr());
  const nb::int_ total(old == nullptr ? 1 : PyLong_AsLongLong(old) + 1);
  if (PyDict_SetItem(counter, name.ptr(), total.ptr()) != 0) throw nb::python_error();
}

/// An Overload, for the calls that need none of its rules.
class Shortcut {
 public:
  Shortcut(const TorchHost& host, nb::handle overload, nb::str name, nb::object note_bytes)
      : host_(host),
        op_(nb::cast<Op>(overload.attr("op"))),
        layout_(nb::cast<Layout>(overload.attr("layout"))),
        name_(std::move(name)),
        note_bytes_(std::move(note_bytes)),
        positions_(overload.attr("positions")),
        layouts_(overload.attr("USUAL_OPTIONS")),
        defaults_(overload.attr("defaults")),
        sources_(nb::cast<std::vector<size_t>>(overload.attr("sources"))),
        destinations_(nb::cast<std::vector<size_t>>(overload.attr("destinations"))),
        lacking_(nb::cast<std::vector<size_t>>(overload.attr("lacking"))),
        neutral_(nb::cast<std::vector<size_t>>(overload.attr("neutral_positions"))),
        spread_(nb::cast<std::optional<Spread>>(overload.attr("spread"))),
        in_place_(nb::cast<bool>(overload.attr("in_place"))),
        returns_self_(nb::cast<bool>(overload.attr("returns_self"))) {}

  /// `args` starts with the dispatch keys. Invalid if the call is not usual, or is refused.
  [[nodiscard]] nb::object call(PyObject* args, PyObject* kwargs, PyObject* counter) const {
    internal::InlineVector<PyObject*, 16> values;
    for (const nb::handle value : defaults_) values.push_back(value.ptr());
    for (Py_ssize_t index = 1; index < PyTuple_GET_SIZE(args); ++index)
      values[index - 1] = PyTuple_GET_ITEM(args, index);
    if (kwargs != nullptr) {
      for (const auto [name, value] : nb::borrow<nb::dict>(kwargs))
        values[nb::cast<size_t>(positions_[name])] = value.ptr();
    }
    Layout layout = layout_;
    for (const size_t position : lacking_) {
      if (values[position] == defaults_[position].ptr()) continue;
      PyObject* asked = PyDict_GetItem(layouts_.ptr(), values[position]);
      if (asked == nullptr || std::ranges::count(neutral_, position) == 0) return {};
      if (asked != Py_None) layout = nb::cast<Layout>(nb::handle(asked));
    }

    const auto picked = [&](const std::vector<size_t>& positions) {
      auto list = nb::steal<nb::list>(PyList_New(std::ssize(positions)));
      for (Py_ssize_t index = 0; index < std::ssize(positions); ++index)
        PyList_SET_ITEM(list.ptr(), index, Py_NewRef(values[positions[index]]));
      return list;
    };
    nb::list arguments = picked(sources_);
    if (spread_) {
      auto [position, next, count] = *spread_;
      const auto indices = nb::borrow<nb::list>(values[position]);
      if (indices.size() > count) return {};
      for (const nb::handle index : indices) {
        // Python has a faster way for some writes through a mask.
        if (in_place_ && !index.is_none() &&
            index.attr("dtype").is(host_.dtype_object(DType::Bool)))
          return {};
        arguments[next++] = index;
      }
    }
    nb::list results = picked(destinations_);
    int64_t bytes = 0;
    try {
      bytes = run_for_aten(host_, op_, arguments, layout, results, in_place_);
    } catch (const Error&) {
      return {};
    } catch (const nb::builtin_exception&) {
      return {};
    }
    count(counter, name_);
    if (bytes >= kFewestNotedBytes && !note_bytes_.is_none()) note_bytes_(bytes);
    if (returns_self_) return nb::borrow(values[0]);
    if (results.empty()) return nb::none();
    return results.size() == 1 ? nb::borrow(results[0]) : nb::tuple(results);
  }

 private:
  /// Smaller results take less time than a note of them.
  static constexpr int64_t kFewestNotedBytes = 4096;

  const TorchHost& host_;
  Op op_;
  Layout layout_;
  nb::str name_;
  nb::object note_bytes_;
  nb::dict positions_, layouts_;
  nb::list defaults_;
  std::vector<size_t> sources_, destinations_, lacking_, neutral_;
  using Spread = std::tuple<size_t, size_t, size_t>;
  std::optional<Spread> spread_;
  bool in_place_, returns_self_;
};

struct DispatchKernel {
  nb::object in_python;   ///< Takes whatever the shortcut leaves.
  uint64_t special_keys;  ///< Calls with any of these have no shortcut.
  bool for_all_threads;
  nb::object shortcut = nb::none();
  nb::str raw_repr{"raw_repr"};

  [[nodiscard]] nb::object call(PyObject* args, PyObject* kwargs) const {
    PyObject* counter = for_all_threads ? counter_of_process : counter_of_thread;
    if (counter == nullptr || shortcut.is_none()) return {};
    const nb::handle keys = PyTuple_GET_ITEM(args, 0);
    if ((nb::cast<uint64_t>(keys.attr(raw_repr)()) & special_keys) != 0) return {};
    // Another thread may replace either while the kernels run.
    const std::array held{nb::borrow(shortcut), nb::borrow(counter)};
    return nb::inst_ptr<Shortcut>(held[0])->call(args, kwargs, counter);
  }
};

PyObject* call_kernel(PyObject* self, PyObject* args, PyObject* kwargs) {
  const DispatchKernel& kernel = *nb::inst_ptr<DispatchKernel>(self);
  try {
    if (nb::object result = kernel.call(args, kwargs)) return result.release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
    return nullptr;
  }
  return PyObject_Call(kernel.in_python.ptr(), args, kwargs);
}

}  // namespace

void bind_torch_shortcuts(nb::module_& module) {
  nb::class_<Shortcut>(module, "Shortcut")
      .def(nb::init<const TorchHost&, nb::handle, nb::str, nb::object>(), nb::arg(), nb::arg(),
           nb::arg(), nb::arg().none(), nb::keep_alive<1, 2>());
  static const std::array<PyType_Slot, 2> slots{
      {{Py_tp_call, reinterpret_cast<void*>(call_kernel)}, {}}};
  nb::class_<DispatchKernel>(module, "DispatchKernel", nb::type_slots(slots.data()))
      .def(nb::init<nb::object, uint64_t, bool>())
      .def_rw("shortcut", &DispatchKernel::shortcut, nb::arg().none())
      .def_static(
          "count_in",
          [](nb::handle counter, bool for_all_threads) {
            (for_all_threads ? counter_of_process : counter_of_thread) =
                counter.is_none() ? nullptr : counter.ptr();
          },
          nb::arg().none(), nb::arg());
}

}  // namespace halograd::python
