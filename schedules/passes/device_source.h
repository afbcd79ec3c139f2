// Mends the text that Halide's GPU back ends print.
#pragma once

#include <string>

namespace halograd::internal {

/// With `in_place`, an output may be the memory of an input.
std::string finished_ptx(std::string source, bool in_place);
/// Its kernels take each buffer as hg_launch says.
std::string finished_opencl(std::string source);

}  // namespace halograd::internal
