// What the C interfaces of the runtime and of exported models share.
#pragma once

#include <array>
#include <cstring>

#include "halograd/dtype.h"
#include "halograd/error.h"
#include "halograd/types.h"

namespace halograd::internal {

/// Fixed in size, so that reporting a lack of memory needs none.
inline thread_local std::array<char, 1024> last_error{};

inline hg_status report(hg_status status, const char* message) noexcept {
  std::strncpy(last_error.data(), message, last_error.size() - 1);
  return status;
}

template <class Body>
hg_status guarded(Body body) noexcept {
  try {
    body();
    return HG_OK;
  } catch (const Error& error) {
    return report(static_cast<hg_status>(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return report(HG_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return report(HG_INTERNAL_ERROR, error.what());
  } catch (...) {
    return report(HG_INTERNAL_ERROR, "a callback threw an exception");
  }
}

inline hg_dtype c_dtype(DType dtype) {
  constexpr std::array<uint8_t, kAllDTypes.size()> kCodes = {
      HG_BOOL, HG_UINT, HG_INT, HG_INT, HG_INT, HG_INT, HG_FLOAT, HG_BFLOAT, HG_FLOAT, HG_FLOAT};
  return {kCodes.at(static_cast<size_t>(dtype)), static_cast<uint8_t>(8 * element_size(dtype)), 1};
}

}  // namespace halograd::internal
