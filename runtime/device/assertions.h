// Says which check has failed a front end's assertion. The device cannot be read after that, so
// each check first copies its code to the host.
#pragma once

#include "runtime/device/verdicts.h"

namespace halograd::internal {

struct Stream;

/// Host memory for the check's code. Captured graphs write to it too, so it lasts for good, and
/// calls that differ only in their sizes share it.
int64_t* place_for_code(Backend& backend, const Stream& stream, const Complaint& complaint);

/// Returns if the assertion that has failed is not one of the runtime's.
void throw_failed_assertion();

}  // namespace halograd::internal
