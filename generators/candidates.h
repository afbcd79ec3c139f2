// What the tuner asks of a generator, for some kernels of one op in one arithmetic.
#pragma once

#include <ostream>

#include "generators/options.h"

namespace halograd::internal {

/// Prints the machine's name, and a line for each knob of the first kernel: its name, its value,
/// its default and all its values.
void print_knobs(const Options& options, std::ostream& out);

/// Compiles the kernels, and writes a source file that exports them as the array --name.
void build_candidate(const Options& options);

}  // namespace halograd::internal
