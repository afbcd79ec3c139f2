// Which dtypes a kernel takes with no copy, and how it is told.
#pragma once

#include <vector>

#include "halograd/dtype.h"
#include "halograd/internal/pack.h"
#include "ops/ir/signature.h"
#include "ops/ir/steps.h"

namespace halograd::internal {

constexpr int stored_code_of(DType dtype) {
  constexpr std::array<int, kAllDTypes.size()> kCodes = {
      HG_STORED_BOOL,        HG_STORED_U8,          HG_STORED_I8,  HG_STORED_I16,
      HG_STORED_I32,         HG_STORED_AS_COMPUTED, HG_STORED_F16, HG_STORED_BF16,
      HG_STORED_AS_COMPUTED, HG_STORED_AS_COMPUTED};
  return kCodes.at(static_cast<size_t>(dtype));
}

/// Of an input that must be bytes.
constexpr DType dtype_of_bytes(Bytes bytes) {
  return bytes == Bytes::Signed ? DType::I8 : DType::U8;
}

/// Beside the dtype that the kernel computes in. Those of one size stand together.
inline std::vector<DType> stored_dtypes(const Buffer& buffer, Arithmetic arithmetic) {
  std::vector<DType> dtypes;
  if (arithmetic == Arithmetic::I64 && buffer.takes_narrow_integers)
    dtypes = {DType::U8, DType::I8, DType::Bool, DType::I16, DType::I32};
  if (arithmetic == Arithmetic::F32 && buffer.takes_16_bits) dtypes = {DType::BF16, DType::F16};
  if (arithmetic == Arithmetic::F32 && buffer.takes_bytes)
    dtypes.insert(dtypes.end(), {DType::U8, DType::I8});
  return dtypes;
}

}  // namespace halograd::internal
