#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#define HG_API __attribute__((visibility("default")))

namespace halograd {

enum class ErrorKind : uint8_t {
  InvalidArgument = 1,
  IndexOutOfRange,
  Unsupported,  ///< A derivative that does not exist, or a size beyond a stated limit.
  OutOfMemory,
  Internal,
  Device,  ///< A device's driver has failed.
};

/// Its message starts with the op and the argument, as in "mm: mat2: ...".
class HG_API Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  [[nodiscard]] ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace halograd
