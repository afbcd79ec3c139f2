// First derivatives on the kernels. Gradients and tangents are flat lists, in the order of Places.
#include <nanobind/stl/string.h>

#include <algorithm>

#include "python/native/arguments.h"
#include "python/native/gil.h"
#include "python/native/layout.h"
#include "python/native/needs.h"
#include "runtime/api/calls.h"
#include "runtime/tensor/strided.h"

namespace halograd::python {
namespace {

Needs needs(const Host& host, const Op& op, const nb::list& values, const nb::list& wanted,
            bool ask_composite) {
  return host.guarded([&] {
    Reader reader(host, op);
    const Arguments given = reader.arguments(values, false);
    return Needs(*prepare(internal::Request(op.loaded(), given)), reader, wanted, ask_composite);
  });
}

/// The result in memory that nothing else uses, with the order of dimensions of `model`.
Tensor laid_out_like(const Tensor& result, const Tensor& model, bool is_shared) {
  const Sizes strides = dense_strides(model);
  bool fits = !is_shared && result.body().storage().owned;
  for (size_t dim = 0; dim < strides.size(); ++dim)
    fits &= result.shape()[dim] <= 1 || result.strides()[dim] == strides[dim];
  if (fits) return internal::view_of(result, result.shape(), strides);
  Tensor copy = Tensor::empty_strided(result.shape(), strides, result.dtype(), result.device());
  copy.copy_from(result);
  return copy;
}

/// Hands results over, so that no two share memory.
class Results {
 public:
  explicit Results(const Host& host) : host_(host) {}

  void add(const Tensor& result, const Tensor& model) {
    if (!result.defined()) return list.append(nb::none());
    const bool shared = std::count(seen_.begin(), seen_.end(), &result.body().storage()) > 0;
    seen_.push_back(&result.body().storage());
    Tensor own;
    {
      const WithoutGil unlocked;
      own = laid_out_like(result, model, shared);
    }
    list.append(host_.adopt(own));
  }

  nb::list list;

 private:
  const Host& host_;
  std::vector<const internal::TensorBody*> seen_;  ///< The caller keeps the results alive.
};

/// With `may_alias`, a gradient that equals a cotangent is that very object.
nb::list vjp(const Host& host, const Op& op, const nb::list& values, const nb::list& outputs,
             const nb::list& cotangents, const nb::list& wanted, bool may_alias,
             const nb::list& residuals) {
  return host.guarded([&] {
    Reader reader(host, op);
    Arguments arguments = reader.arguments(values, false);
    const Slots output_slots = reader.slots(outputs, "outputs");
    const Slots seeds = reader.slots(cotangents, "cotangents");
    const SlotFlags stopped = reader.stop_gradients(wanted);
    Tensors kept;
    for (const nb::handle value : residuals) kept.push_back(reader.tensor(value, "its residuals"));
    place_specs(arguments, seeds);
    Slots gradients;
    {
      const WithoutGil unlocked;
      gradients = internal::vjp_with_residuals(op, arguments, output_slots, seeds, stopped, kept);
    }
    Results results(host);
    for (const auto& [parameter, entry] : reader.places) {
      if (!entry || *entry >= gradients[parameter].size()) {
        results.list.append(nb::none());
        continue;
      }
      const Tensor& gradient = gradients[parameter][*entry];
      const auto same = std::find_if(seeds.begin(), seeds.end(), [&](const Tensors& seed) {
        return may_alias && gradient.defined() && !seed.empty() &&
               internal::same_elements(seed[0], gradient);
      });
      if (same != seeds.end()) {
        results.list.append(cotangents[same - seeds.begin()]);
      } else {
        results.add(gradient, arguments[parameter].tensors[*entry]);
      }
    }
    return results.list;
  });
}

nb::list jvp(const Host& host, const Op& op, const nb::list& values, const nb::list& outputs,
             const nb::list& tangents) {
  return host.guarded([&] {
    Reader reader(host, op);
    Arguments arguments = reader.arguments(values, false);
    const Slots output_slots = reader.slots(outputs, "outputs");
    const Slots seeds = reader.tangents(tangents);
    place_specs(arguments, seeds);
    Slots found;
    {
      const WithoutGil unlocked;
      found = op.jvp(arguments, output_slots, seeds);
    }
    Results results(host);
    for (size_t output = 0; output < found.size(); ++output) {
      const bool exists = !found[output].empty() && is_floating(found[output][0].dtype());
      results.add(exists ? found[output][0] : Tensor(),
                  exists ? output_slots.at(output).at(0) : Tensor());
    }
    return results.list;
  });
}

}  // namespace

void bind_derivatives(nb::class_<Host>& host) {
  nb::class_<Needs>(host, "Needs")
      .def_ro("saved", &Needs::saved)
      .def_ro("constant", &Needs::constant)
      .def_ro("refusal", &Needs::refusal)
      .def_ro("composite", &Needs::composite);
  host.def("needs", needs).def("vjp", vjp).def("jvp", jvp);
}

}  // namespace halograd::python
