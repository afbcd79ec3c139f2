// The extension halograd._native: the registry as data, and the hosts that run its ops.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <iostream>

#include "cli/tuner/tune.h"
#include "halograd/runtime.h"
#include "python/native/arguments.h"
#include "python/native/layout.h"
#include "runtime/base/memory.h"
#include "runtime/call/execute.h"

namespace halograd::python {
namespace {

namespace ir = internal::ir;
using internal::Parameter;
using internal::ParameterKind;
using internal::Role;
using internal::Slot;
using internal::Variant;

struct ParameterOf {
  const internal::OpDescriptor* op;
  size_t index;

  const Parameter* operator->() const { return &op->parameters[index]; }
};

nb::object default_of(const ParameterOf& parameter) {
  if (!parameter->has_default) return nb::none();
  const std::vector<double>& values = parameter->default_value;
  if (parameter->kind == ParameterKind::Integers)
    return tuple_of(Sizes(values.begin(), values.end()));
  if (parameter->kind == ParameterKind::Flag) return nb::cast(values[0] != 0);
  if (parameter->kind != ParameterKind::Integer) return nb::cast(values[0]);
  if (parameter->words.empty()) return nb::cast(static_cast<int64_t>(values[0]));
  return nb::cast(parameter->words[static_cast<size_t>(values[0])]);
}

/// Whether an output depends on more than the inputs at its own position.
bool mixes_positions(const Variant& variant) {
  std::vector<bool> needed(variant.nodes.size());
  for (const int slot : variant.slots_of(Role::Output)) {
    if (variant.slots[slot].value != internal::kNone) needed[variant.slots[slot].value] = true;
  }
  for (size_t id = needed.size(); id-- > 0;) {
    const internal::Node& node = variant.nodes[id];
    if (!needed[id]) continue;
    if (node.over != 0 || node.is<ir::Coordinate, ir::Plain>()) return true;
    for (const internal::NodeId operand : node.args) needed[operand] = true;
  }
  return false;
}

/// Whether all tensors have one run of dimensions, and each position is computed by itself.
bool is_elementwise(const Op& op) {
  const auto fits = [](const Slot& slot) {
    return slot.role > Role::Output || (slot.axes() == 1 && slot.role != Role::State);
  };
  const auto holds = [&](const Variant& variant) {
    return variant.axes.size() == 1 && variant.axes[0].max_rank >= kMaxRank &&
           std::all_of(variant.slots.begin(), variant.slots.end(), fits) &&
           !mixes_positions(variant);
  };
  const internal::OpDescriptor& own = op.loaded();
  return std::all_of(own.variants.begin(), own.variants.end(), holds) &&
         std::none_of(own.parameters.begin(), own.parameters.end(),
                      [](const Parameter& parameter) { return parameter.list || parameter.seed; });
}

Layout aten_layout(const Op& op) {
  if (op.loaded().aten_strides != Layout::Unstated) return op.loaded().aten_strides;
  return is_elementwise(op) ? Layout::Elementwise : Layout::RowMajor;
}

/// Whether a VJP may read the old value of a state that the op has overwritten.
bool rereads_state(const Op& op) {
  for (const Variant& variant : op.loaded().variants) {
    for (const internal::Step& step : variant.vjp) {
      for (const int slot : step.reads) {
        if (variant.derived(Role::NewState, slot) != internal::kNone) return true;
      }
    }
  }
  return false;
}

void bind_registry(nb::module_& module) {
  constexpr std::array kKinds = {"tensor", "integer", "integers", "real", "flag", "dtype"};
  using P = const ParameterOf&;
  nb::class_<ParameterOf>(module, "Parameter")
      .def_prop_ro("name", [](P p) { return p->name; })
      .def_prop_ro("kind", [kKinds](P p) { return kKinds.at(static_cast<size_t>(p->kind)); })
      .def_prop_ro("is_list", [](P p) { return p->list; })
      .def_prop_ro("is_required", [](P p) { return !p->optional && !p->has_default; })
      .def_prop_ro("is_state", [](P p) { return is_state(*p.op, p.index); })
      .def_prop_ro("is_seed", [](P p) { return p->seed; })
      .def_prop_ro("words", [](P p) { return tuple_of(p->words); })
      .def_prop_ro("default", default_of);

  nb::class_<Op>(module, "Op")
      .def_prop_ro("name", &Op::name)
      .def_prop_ro("qualified_name", [](const Op& op) { return qualified_name(op.loaded()); })
      .def_prop_ro("in_library", [](const Op& op) { return op.loaded().in_library; })
      .def_prop_ro("signature", &Op::signature)
      .def_prop_ro("parameters",
                   [](const Op& op) {
                     nb::list parameters;
                     for (size_t index = 0; index < op.loaded().parameters.size(); ++index)
                       parameters.append(ParameterOf{&op.loaded(), index});
                     return parameters;
                   })
      .def_prop_ro("output_names", [](const Op& op) { return tuple_of(op.output_names()); })
      .def_prop_ro("dtypes",
                   [](const Op& op) {
                     nb::list names;
                     for (const DType dtype : op.dtypes()) names.append(dtype_name(dtype));
                     return names;
                   })
      .def_prop_ro("serves", [](const Op& op) { return tuple_of(op.loaded().serves); })
      .def_prop_ro("has_vjp", &Op::is_differentiable)
      .def_prop_ro("has_jvp",
                   [](const Op& op) { return op.loaded().jvp != internal::Source::None; })
      .def_prop_ro("is_elementwise", is_elementwise)
      .def_prop_ro("aten_layout", aten_layout)
      .def_prop_ro("rereads_state", rereads_state);

  module.def("all_ops", [] {
    nb::list ops;
    for (const internal::LoadedOp* op : internal::all_ops(true)) ops.append(Op(*op));
    return ops;
  });
  module.def("find_op", [](const std::string& name) { return Op::find(name); });
  module.def("load_pack",
             [](const std::string& path, const std::string& source, const std::string& tag) {
               nb::list ops;
               for (const internal::LoadedOp* op : internal::add_pack_file(path, {source, tag}))
                 ops.append(Op(*op));
               return ops;
             });
}

}  // namespace
}  // namespace halograd::python

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro declares it so.
NB_MODULE(_native, module) {
  namespace nb = nanobind;
  using namespace halograd::python;
  // PyTorch's dispatcher holds on to ops until the process ends.
  nb::set_leak_warnings(false);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const halograd::Error& error) {
      const bool invalid = error.kind() == halograd::ErrorKind::InvalidArgument;
      PyErr_SetString(invalid ? PyExc_ValueError : PyExc_RuntimeError, error.what());
    }
  });

  nb::class_<Spec>(module, "Spec")
      .def(nb::init<nb::object, nb::object, nb::object>())
      .def_ro("dtype", &Spec::dtype)
      .def_ro("shape", &Spec::shape)
      .def_ro("strides", &Spec::strides);
  bind_registry(module);
  nb::class_<Host> host(module, "Host");
  bind_batches(host);
  bind_derivatives(host);
  bind_graphs(module, host);
  bind_symbolic(module, host);
  bind_numpy(module);
  bind_torch(module);
  module.def("version", hg_version);
  module.def("release_cached_memory", halograd::release_cached_memory);
  module.def("release_cached_buffers", halograd::internal::release_cached_buffers);
  using halograd::tuner::TuneOptions;
  nb::class_<TuneOptions>(module, "TuneOptions")
      .def(nb::init<>())
      .def_rw("calls", &TuneOptions::calls)
      .def_rw("shapes", &TuneOptions::shapes)
      .def_rw("packs", &TuneOptions::packs)
      .def_rw("table", &TuneOptions::table)
      .def_rw("device", &TuneOptions::device)
      .def_rw("seconds", &TuneOptions::seconds)
      .def_rw("any_op", &TuneOptions::any_op)
      .def_rw("any_shape", &TuneOptions::any_shape)
      .def_rw("cold", &TuneOptions::cold);
  module.def("tune", [](const TuneOptions& options) {
    return halograd::tuner::tune(options, std::cout, std::cerr);
  });
  module.def("thread_count", halograd::thread_count);
  module.def("set_thread_count", halograd::set_thread_count);
}
