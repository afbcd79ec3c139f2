#pragma once

#include <string>

#include "cli/calls/call_spec.h"

namespace halograd::cli {

/// What a call runs, saves and streams. It plans the call, and runs nothing.
std::string explanation(const tuner::CallSpec& spec, Device device);

}  // namespace halograd::cli
