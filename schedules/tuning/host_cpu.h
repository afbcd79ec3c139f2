#pragma once

#include "schedules/tuning/knob_table.h"

namespace halograd::internal {

/// `machine` with this processor's vendor, family and model in its name, and with its cache sizes.
Machine as_this_processor(Machine machine);

}  // namespace halograd::internal
