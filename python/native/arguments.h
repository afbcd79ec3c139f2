// Reads an op's arguments from Python values.
#pragma once

#include "python/native/host.h"
#include "runtime/packs/registry.h"

namespace halograd::python {

/// Where one of Python's tensors went. Python sees all of a call's tensors as one flat list.
struct Place {
  size_t parameter = 0;
  std::optional<size_t> entry;  ///< Empty if the tensor was read as a number.
};

bool is_state(const internal::OpDescriptor& op, size_t parameter);

/// One call's view of Python's values. It must be destroyed while the GIL is held.
class Reader {
 public:
  Reader(const Host& host, const Op& op) : host_(host), op_(op.loaded()) {}

  /// Takes one value for each parameter, with None for what is left out.
  Arguments arguments(const nb::list& values, bool writes_states = true);
  /// The same from Specs alone. A string in place of a size or a number is a symbol.
  SpecArguments spec_arguments(const nb::list& values);
  /// Undefined for None.
  Tensor tensor(nb::handle value, const std::string& name, bool written = false);
  /// One slot for each value.
  Slots slots(const nb::list& values, const std::string& name);
  /// From one value for each of the places.
  Slots tangents(const nb::list& values);
  /// From a flag for each place.
  [[nodiscard]] SlotFlags stop_gradients(nb::handle wanted) const;

  std::vector<Place> places;
  /// A tensor that is passed for a number then has one for each entry of a batch, and goes here.
  bool reads_batches = false;
  std::vector<std::pair<size_t, Tensor>> batches_of_numbers;

 private:
  template <class T, class ReadTensor>
  std::vector<ArgumentOf<T>> read_all(const nb::list& values, ReadTensor read_tensor);
  template <class T>
  ArgumentOf<T> attribute(size_t index, nb::handle value);
  template <class T>
  ArgumentOf<T> number(size_t index, nb::handle value);
  Tensor view(nb::handle value, const std::string& name, bool written);
  [[noreturn]] void wrong_type(const std::string& name, const char* wanted, nb::handle found) const;

  const Host& host_;
  const internal::LoadedOp& op_;
  Loans loans_;
  bool symbols_ = false;
};

/// An argument that was not saved is only a Spec, which does not tell its device. The seeds do.
void place_specs(Arguments& arguments, const Slots& seeds);

}  // namespace halograd::python
