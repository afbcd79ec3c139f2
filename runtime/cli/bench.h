#pragma once

#include <ostream>

#include "runtime/cli/words.h"

namespace halograd::cli {

/// The command `bench`: times each call, forward and with its backward pass.
void bench(Words words, std::ostream& out);

}  // namespace halograd::cli
