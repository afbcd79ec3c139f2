// Memory between pages that fault, since sanitizers do not see inside generated kernels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace halograd::check {

/// Fills what no one has written. It reads as NaN in the floating dtypes.
inline constexpr int kMarker = 0xff;
inline constexpr size_t kGuardedAlignment = 128;

/// From now on each of the runtime's buffers, kernels' scratch included, lies against a guard page,
/// with the marker between it and the other one. `seed` picks the sides. There is no way back.
void use_guard_pages(uint64_t seed);

/// Whether a buffer of this size, rounded up to the alignment, ends at its back guard.
bool lies_at_back(size_t bytes);

/// Throws a Failure if a buffer that was released since the last call had writes beside it.
void expect_no_stray_write();

/// As in "4 bytes past the end of a buffer of 512 bytes".
std::string describe_address(const void* address);
/// In a child process: has a fault say which buffer it lies beside.
void report_stray_accesses();

}  // namespace halograd::check
