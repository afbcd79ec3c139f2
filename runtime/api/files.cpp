#include "halograd/files.h"

#include "runtime/base/errors.h"
#include "runtime/model/tensor_file.h"

namespace halograd {

std::map<std::string, Tensor> load_tensors(const std::string& path) {
  const internal::TensorFile file("load_tensors", path);
  std::map<std::string, Tensor> tensors;
  for (const auto& [name, stored] : file.tensors()) tensors[name] = file.read(name);
  return tensors;
}

void save_tensors(const std::string& path, const std::map<std::string, Tensor>& tensors) {
  std::map<std::string, Tensor> on_cpu;
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.defined()) internal::fail("save_tensors", name, "is undefined");
    on_cpu[name] = tensor.detach().to(Device());
  }
  internal::write_tensor_file("save_tensors", path, on_cpu);
}

}  // namespace halograd
