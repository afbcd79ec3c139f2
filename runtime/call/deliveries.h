// Copies finished results into a caller's tensors: all of them, or none.
#pragma once

#include <string>
#include <vector>

#include "halograd/tensor.h"

namespace halograd::internal {

/// Whether two tensors that a call writes certainly share elements. Those with gaps may interleave.
bool collide(const Tensor& a, const Tensor& b);
inline constexpr const char* kCollides = "shares its memory with another tensor that the op writes";

class Deliveries {
 public:
  explicit Deliveries(std::string_view op) : op_(op) {}

  /// Refuses a destination that cannot receive the result.
  void add(const std::string& name, const Tensor& destination, const Tensor& result);
  void write();

 private:
  std::string_view op_;
  Tensors destinations_;
  Tensors results_;
};

}  // namespace halograd::internal
