// A call, a VJP or a JVP for each entry of a batch, which is every tensor's first dimension. The
// first entry is left to the caller, who learns the results' shapes from it.
#include "python/native/arguments.h"
#include "python/native/gil.h"
#include "runtime/base/errors.h"
#include "runtime/tensor/strided.h"

namespace halograd::python {
namespace {

Tensor entry_of(const Tensor& batch, int64_t entry) {
  if (!batch.defined()) return {};
  const Sizes shape(batch.shape().begin() + 1, batch.shape().end());
  const Sizes strides(batch.strides().begin() + 1, batch.strides().end());
  return internal::view_of(
      batch, shape, strides,
      batch.raw_data() == nullptr || batch.numel() == 0 ? 0 : entry * batch.strides()[0]);
}

Slots entry_of(Slots slots, int64_t entry) {
  for (Tensors& slot : slots) {
    for (Tensor& tensor : slot) tensor = entry_of(tensor, entry);
  }
  return slots;
}

class Batch {
 public:
  Batch(const Host& host, const Op& op, const nb::list& values, const nb::list& results)
      : reader(host, op), op_(op) {
    reader.reads_batches = true;
    arguments_ = reader.arguments(values, false);
    for (const nb::handle value : results) results_.push_back(reader.tensor(value, "out", true));
  }

  /// `compute` gives the results of one entry's arguments.
  template <class Compute>
  void fill(int64_t size, const Slots& seeds, Compute compute) {
    place_specs(arguments_, seeds);
    const WithoutGil unlocked;
    for (int64_t entry = 1; entry < size; ++entry) {
      Arguments own = arguments_;
      for (Argument& argument : own) {
        for (Tensor& tensor : argument.tensors) tensor = entry_of(tensor, entry);
      }
      for (const auto& [parameter, numbers] : reader.batches_of_numbers) {
        const Tensor number = entry_of(numbers, entry);
        own[parameter] = is_floating(number.dtype()) ? Argument(number.item())
                                                     : Argument(number.to_vector<int64_t>()[0]);
      }
      const Tensors found = compute(own, entry);
      for (size_t index = 0; index < results_.size(); ++index) {
        const Tensor place = entry_of(results_[index], entry);
        if (!place.defined()) continue;
        if (!found.at(index).defined() || found[index].shape() != place.shape())
          internal::fail(op_.name(), "its results",
                         "differ in shape between the entries of a batch");
        place.copy_from(found[index]);
      }
    }
  }

  Reader reader;

 private:
  Arguments arguments_;
  const Op& op_;
  Tensors results_;
};

/// The results are the outputs, and then the new values of the states.
void call_for_each(const Host& host, const Op& op, const nb::list& values, const nb::list& results,
                   int64_t size) {
  host.guarded([&] {
    Batch(host, op, values, results).fill(size, {}, [&](Arguments& arguments, int64_t) {
      Tensors states;
      for (size_t index = 0; index < arguments.size(); ++index) {
        if (!is_state(op.loaded(), index)) continue;
        for (Tensor& state : arguments[index].tensors) states.push_back(state = state.clone());
      }
      Tensors found = op(arguments);
      found.insert(found.end(), states.begin(), states.end());
      return found;
    });
  });
}

void vjp_for_each(const Host& host, const Op& op, const nb::list& values, const nb::list& outputs,
                  const nb::list& cotangents, const nb::list& wanted, const nb::list& results,
                  int64_t size) {
  host.guarded([&] {
    Batch batch(host, op, values, results);
    const Slots output_slots = batch.reader.slots(outputs, "outputs");
    const Slots seeds = batch.reader.slots(cotangents, "cotangents");
    const SlotFlags stopped = batch.reader.stop_gradients(wanted);
    batch.fill(size, seeds, [&](const Arguments& arguments, int64_t entry) {
      const Slots gradients =
          op.vjp(arguments, entry_of(output_slots, entry), entry_of(seeds, entry), stopped);
      Tensors found;
      for (const auto& [parameter, place] : batch.reader.places)
        found.push_back(place && *place < gradients[parameter].size() ? gradients[parameter][*place]
                                                                      : Tensor());
      return found;
    });
  });
}

void jvp_for_each(const Host& host, const Op& op, const nb::list& values, const nb::list& outputs,
                  const nb::list& tangents, const nb::list& results, int64_t size) {
  host.guarded([&] {
    Batch batch(host, op, values, results);
    const Slots output_slots = batch.reader.slots(outputs, "outputs");
    const Slots seeds = batch.reader.tangents(tangents);
    batch.fill(size, seeds, [&](const Arguments& arguments, int64_t entry) {
      Tensors found;
      for (const Tensors& slot :
           op.jvp(arguments, entry_of(output_slots, entry), entry_of(seeds, entry)))
        found.push_back(slot.empty() ? Tensor() : slot[0]);
      return found;
    });
  });
}

}  // namespace

void bind_batches(nb::class_<Host>& host) {
  host.def("call_for_each", call_for_each)
      .def("vjp_for_each", vjp_for_each)
      .def("jvp_for_each", jvp_for_each);
}

}  // namespace halograd::python
