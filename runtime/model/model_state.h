// A model's weights, buffers and optimizer's state, and their files.
#pragma once

#include "runtime/base/memory.h"
#include "runtime/model/model_code.h"
#include "runtime/model/tensor_file.h"

namespace halograd::internal {

class ModelState {
 public:
  /// `code` must outlive it.
  ModelState(const std::vector<StateCode>& code, const TensorFile& file);

  [[nodiscard]] char* data(int index) const {
    return static_cast<char*>(tensors_[index].raw_data());
  }
  void save(std::string_view caller, const std::string& path) const;

 private:
  static void load(const TensorFile& file, const StateCode& code, const Tensor& tensor);

  const std::vector<StateCode>& code_;
  OwnedMemory memory_;
  Tensors tensors_;
};

}  // namespace halograd::internal
