// Files of named tensors, in the safetensors format: the length of a JSON header, that, and the
// data.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "halograd/tensor.h"

namespace halograd::internal {

struct StoredTensor {
  std::string dtype;
  Sizes shape;
  Sizes offsets;  ///< Of its start and its end, within the data.
};

struct TensorFileHeader {
  std::map<std::string, StoredTensor> tensors;
  std::map<std::string, std::string> metadata;
};

/// Throws std::invalid_argument.
TensorFileHeader parse_header(std::string_view json);
std::string json_string(std::string_view text);

class OpenFile {
 public:
  explicit OpenFile(int descriptor) : number(descriptor) {}
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile();

  const int number;
};

/// `caller` is for errors, here and below.
class TensorFile {
 public:
  TensorFile(std::string caller, std::string path);

  [[nodiscard]] const std::map<std::string, StoredTensor>& tensors() const {
    return header_.tensors;
  }
  [[nodiscard]] DType dtype(const std::string& name) const;
  [[nodiscard]] Tensor read(const std::string& name) const;
  /// `to` must have room for the tensor.
  void read_into(const std::string& name, char* to) const;
  [[noreturn]] void refuse(const std::string& why) const;

 private:
  void read_bytes(char* to, int64_t offset, int64_t count) const;
  void check(const std::string& name, int64_t data_bytes) const;

  std::string caller_, path_;
  OpenFile file_;
  int64_t data_start_ = 0;
  TensorFileHeader header_;
};

/// The file appears whole, or stays as it was. The tensors must be on the CPU.
void write_tensor_file(std::string_view caller, const std::string& path,
                       const std::map<std::string, Tensor>& tensors);

}  // namespace halograd::internal
