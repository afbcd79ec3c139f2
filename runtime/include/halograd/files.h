// Weights and checkpoints, as safetensors files.
#pragma once

#include <map>
#include <string>

#include "halograd/tensor.h"

namespace halograd {

HG_API std::map<std::string, Tensor> load_tensors(const std::string& path);

/// The file appears whole, or stays as it was.
HG_API void save_tensors(const std::string& path, const std::map<std::string, Tensor>& tensors);

}  // namespace halograd
