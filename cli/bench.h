#pragma once

#include <ostream>

#include "cli/calls/words.h"
#include "halograd/device.h"

namespace halograd::cli {

/// The command `bench`: times each call, forward and with its backward pass.
void bench(const Words& words, const Words& files, uint64_t seconds, Device device,
           std::ostream& out);

}  // namespace halograd::cli
