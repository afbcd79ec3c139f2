#include "runtime/model/model_state.h"

#include <cstring>

#include "runtime/plan/copy.h"
#include "runtime/tensor/strided.h"

namespace halograd::internal {
namespace {

void read_converted(const TensorFile& file, const std::string& name, const Tensor& to) {
  const Sizes& shape = file.tensors().at(name).shape;
  const DType dtype = file.dtype(name);
  if (shape != to.shape() ||
      (dtype != to.dtype() && !(is_floating(dtype) && is_floating(to.dtype())))) {
    file.refuse("has " + name + " as " + dtype_name(dtype) + shape_text(shape) +
                ", but the model needs " + dtype_name(to.dtype()) + shape_text(to.shape()));
  }
  if (dtype == to.dtype()) return file.read_into(name, to.body().data);
  copy_tensor(to, file.read(name));
}

}  // namespace

ModelState::ModelState(const std::vector<StateCode>& code, const TensorFile& file) : code_(code) {
  constexpr int64_t kLine = 64;
  std::vector<SharedLayout> layouts;
  Sizes starts{kLine};
  for (const StateCode& state : code) {
    layouts.push_back(checked_layout("open", state.dtype, state.shape, {}));
    starts.push_back(starts.back() + (layouts.back()->high / kLine + 1) * kLine);
  }
  memory_ = allocate_owned(starts.back());
  if (memory_ == nullptr) throw std::bad_alloc();
  const bool resumes = std::ranges::any_of(code, [&](const StateCode& state) {
    return state.kind == StateCode::Kind::Resumed && file.tensors().contains(state.names[0]);
  });
  for (size_t index = 0; index < code.size(); ++index) {
    const StateCode& state = code[index];
    const Tensor& tensor =
        tensors_.emplace_back(borrowed(memory_.get() + starts[index], layouts[index]));
    if (state.kind == StateCode::Kind::Weight ||
        (state.kind == StateCode::Kind::Resumed && resumes)) {
      load(file, state, tensor);
    } else {
      std::memset(tensor.body().data, 0, layouts[index]->high);
      state.initial.copy(tensor.body().data, state.initial.size());
    }
  }
  release_cached_buffers();
}

void ModelState::load(const TensorFile& file, const StateCode& code, const Tensor& tensor) {
  const std::string* first = nullptr;
  for (const std::string& name : code.names) {
    if (!file.tensors().contains(name)) continue;
    if (first == nullptr) {
      read_converted(file, *(first = &name), tensor);
      continue;
    }
    const Tensor twin = new_tensor("open", tensor.body().layout);
    read_converted(file, name, twin);
    if (std::memcmp(twin.body().data, tensor.body().data, layout_of(tensor).high) != 0)
      file.refuse("has different values for " + *first + " and " + name + ", which are tied");
  }
  if (first == nullptr) file.refuse("lacks the tensor " + code.names[0]);
}

void ModelState::save(std::string_view caller, const std::string& path) const {
  std::map<std::string, Tensor> named;
  for (size_t index = 0; index < code_.size(); ++index) {
    for (const std::string& name : code_[index].names) named[name] = tensors_[index];
  }
  write_tensor_file(caller, path, named);
}

}  // namespace halograd::internal
