// How the typed functions pass their arguments. They are inline, so this layout is part of the ABI.
#pragma once

#include <optional>
#include <type_traits>

#include "halograd/tensor.h"

namespace halograd::internal {

/// It points to the caller's tensors and lists.
struct ArgumentView {
  // NOLINTNEXTLINE(performance-enum-size): the layout is fixed.
  enum class Kind : uint32_t { Default, Tensors, Integers, Integer, Real, Flag, DType };

  ArgumentView() = default;
  ArgumentView(const Tensor& tensor) : kind(Kind::Tensors), count(1), tensors(&tensor) {}
  ArgumentView(const Tensors& list)
      : kind(Kind::Tensors), count(list.size()), tensors(list.data()) {}
  ArgumentView(const Sizes& list)
      : kind(Kind::Integers), count(list.size()), integers(list.data()) {}
  ArgumentView(int64_t value) : kind(Kind::Integer), integer(value) {}
  ArgumentView(double value) : kind(Kind::Real), real(value) {}
  ArgumentView(bool value) : kind(Kind::Flag), integer(value ? 1 : 0) {}
  ArgumentView(DType value) : kind(Kind::DType), integer(static_cast<int64_t>(value)) {}
  template <class Value>
  ArgumentView(const std::optional<Value>& value)
      : ArgumentView(value ? ArgumentView(*value) : ArgumentView()) {}

  Kind kind = Kind::Default;
  size_t count = 0;
  union {
    const Tensor* tensors = nullptr;
    const int64_t* integers;
    int64_t integer;
    double real;
  };
};

}  // namespace halograd::internal
