// How many processors this process may keep busy.
#pragma once

#include <filesystem>
#include <optional>

namespace halograd::internal {

/// The tightest CPU quota of this process's control groups, version 1 or 2, and of their ancestors,
/// rounded up to whole processors. /proc and the mounts are looked up under `root`.
std::optional<int> cpu_quota(const std::filesystem::path& root = "/");

/// The processors of the affinity mask, or the quota if that is less.
int usable_cpus() noexcept;

}  // namespace halograd::internal
