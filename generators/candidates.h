// What the tuner asks of a generator. The options --ops and --dtypes name one op and arithmetic,
// --checksum the op's definition, each --kernel one of its kernels by number, --shapes their class,
// and --isa the widest instruction set that the tuner can run.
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
