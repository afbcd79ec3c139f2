// A kernel's PTX with its small arguments written in: formats, unit strides, flags and short loops.
// The driver's compiler then drops the paths that they rule out, and unrolls the loops.
#pragma once

#include <string>

#include "halograd/internal/pack.h"

namespace halograd::internal {

/// Sets `small` to a character for each argument, which is its digit if it is a small number.
void read_small_arguments(const hg_launch& grid, std::string& small);

/// The launch's source with its entry alone, which takes the `small` arguments as constants.
std::string ptx_with_constants(const hg_launch& grid, const std::string& small);

}  // namespace halograd::internal
