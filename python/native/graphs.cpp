// Ops as graphs, for the code that fuses them, and what it sends to the compiler.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <deque>

#include "halograd/internal/kernel_hooks.h"
#include "ops/ir/orders.h"
#include "ops/ir/serialize.h"
#include "python/native/arguments.h"
#include "python/native/records.h"
#include "runtime/model/model_code.h"
#include "runtime/shapes/bound_call.h"

namespace halograd::python {
namespace {

/// An op outside the registry, whose kernels come later. Plans point to it, so it is never freed.
struct LooseOp {
  explicit LooseOp(internal::OpDescriptor descriptor, size_t entries)
      : kernels(entries + 1),
        file{.kernels = kernels.data()},
        loaded(std::move(descriptor), &file, {.name = "a program"}) {}

  std::vector<hg_kernel> kernels;
  hg_op_file file;
  internal::LoadedOp loaded;
};

/// None unless it is a number.
nb::object constant_of(const Sym& number) {
  if (!number.is_constant()) return nb::none();
  return number.is_real() ? nb::cast(number.real()) : nb::cast(number.integer());
}

void bind_bound_calls(nb::module_& module, nb::class_<Host>& host) {
  using Call = const internal::BoundCall&;
  nb::class_<internal::BoundCall>(module, "BoundCall")
      .def_prop_ro("variant", [](Call call) { return call.variant - call.op.variants.data(); })
      .def_prop_ro("dtype", [](Call call) { return static_cast<int>(call.dtype); })
      .def("value", [](Call call, int node) { return constant_of(call.entries[0].scalar(node)); })
      .def("rounds_first",
           [](Call call, int slot) { return call.rounds_first(call.variant->slots.at(slot)); })
      .def("dtype_of",
           [](Call call, int slot) {
             return static_cast<int>(call.dtype_of(call.variant->slots.at(slot), call.entries[0]));
           })
      .def("extents",
           [](Call call, int axis) {
             nb::list extents;
             for (const Sym& extent : call.entries[0].extents(axis))
               extents.append(constant_of(extent));
             return extents;
           })
      .def("placement", [](Call call, int slot) {
        nb::list dims;
        for (const auto& parts : call.entries[0].placement(call.variant->slots.at(slot))) {
          nb::list own;
          for (const auto& [axis, index] : parts) own.append(nb::make_tuple(axis, index));
          dims.append(own);
        }
        return dims;
      });
  host.def("bind", [](const Host& self, const Op& op, const nb::list& values, bool serves_aten) {
    return self.guarded([&] {
      auto call = std::make_unique<internal::BoundCall>(op.loaded(),
                                                        Reader(self, op).spec_arguments(values));
      for (const internal::Requirement& requirement : call->variant->aten_requirements) {
        if (serves_aten) call->entries[0].check(requirement);
      }
      return nb::cast(call.release(), nb::rv_policy::take_ownership);
    });
  });
}

template <class T>
nb::object packed(nb::handle record) {
  return to_record(internal::serialize(from_record<T>(record)));
}

template <class Function>
uintptr_t address_of(Function* function) {
  return reinterpret_cast<uintptr_t>(function);
}

}  // namespace

void bind_graphs(nb::module_& module, nb::class_<Host>& host) {
  bind_bound_calls(module, host);
  module.def("graph_of", [](const Op& op, size_t index) {
    const internal::Variant& variant = op.loaded().variants.at(index);
    return nb::make_tuple(to_record(variant.axes), to_record(variant.nodes),
                          to_record(variant.slots), to_record(variant.requirements),
                          to_record(variant.index_checks));
  });
  module.def("steps_of", [](const Op& op, size_t index, bool is_vjp, std::vector<int> wanted) {
    const internal::Variant& variant = op.loaded().variants.at(index);
    nb::list steps;
    for (const internal::Step* step :
         needed_steps(is_vjp ? variant.vjp : variant.forward, std::move(wanted)))
      steps.append(nb::make_tuple(step->reads, step->base));
    return steps;
  });
  module.def("descriptor_of", [](const Op& op) {
    return to_record(internal::serialize<internal::OpDescriptor>(op.loaded()));
  });
  module.def("loose_op", [](nb::handle descriptor, size_t entries) {
    static auto& all = *new std::deque<LooseOp>;
    return Op(all.emplace_back(internal::deserialize<internal::OpDescriptor>(
                                   from_record<std::string>(descriptor)),
                               entries)
                  .loaded);
  });
  module.def("set_kernel", [](const Op& loose, size_t entry, uintptr_t address) {
    // The loader gives the address as a number.
    const_cast<hg_kernel*>(loose.loaded().file->kernels)[entry] =
        reinterpret_cast<hg_kernel>(address);  // NOLINT(performance-no-int-to-ptr)
  });
  module.def("kernel_hooks", [] {
    nb::dict hooks;
    hooks["halide_malloc"] = address_of(hg_hook_malloc);
    hooks["halide_free"] = address_of(hg_hook_free);
    hooks["halide_do_par_for"] = address_of(hg_hook_do_par_for);
    hooks["halide_error_out_of_memory"] = address_of(hg_hook_error_out_of_memory);
    hooks["halide_error_buffer_allocation_too_large"] =
        address_of(hg_hook_error_buffer_allocation_too_large);
    hooks["hg_hook_threads"] = address_of(hg_hook_threads);
    hooks["hg_hook_keep"] = address_of(hg_hook_keep);
    hooks["hg_hook_is_kept"] = address_of(hg_hook_is_kept);
    return hooks;
  });
  module.def("pack_descriptor", packed<internal::OpDescriptor>);
  module.def("pack_order", packed<internal::CompilerOrder>);
  module.def("pack_model", packed<internal::ModelCode>);
  module.def("pack_op_file", [](nb::handle descriptor, const std::string& name) {
    auto op = internal::deserialize<internal::OpDescriptor>(from_record<std::string>(descriptor));
    op.name = name;
    const std::string bytes = internal::serialize(std::vector{std::move(op)});
    return nb::make_tuple(to_record(bytes), internal::checksum(bytes));
  });
  module.def("unpack_offer", [](nb::handle bytes) {
    return to_record(internal::deserialize<internal::Offer>(from_record<std::string>(bytes)));
  });
}

}  // namespace halograd::python
