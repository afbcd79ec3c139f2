#include "runtime/base/cpu_limits.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>
#include <thread>

namespace halograd::internal {
namespace {

using Path = std::filesystem::path;

bool lists_cpu(const std::string& names) {
  return ("," + names + ",").find(",cpu,") != std::string::npos;
}

/// The process's group. Lines read "0::/path" in version 2, and "3:cpu,cpuacct:/path" in version 1.
std::optional<Path> own_group(const Path& root, bool version_2) {
  std::ifstream groups(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, path)) {
    if (version_2 ? controllers.empty() : lists_cpu(controllers)) return path;
  }
  return {};
}

/// No limit reads "max" in version 2, and -1 in version 1.
std::optional<int> quota_in(const Path& folder, bool version_2) {
  int64_t quota = 0;
  int64_t period = 0;
  if (version_2) {
    std::ifstream(folder / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return {};
  return static_cast<int>(std::min<int64_t>((quota - 1) / period + 1, INT32_MAX));
}

}  // namespace

std::optional<int> cpu_quota(const Path& root) {
  std::optional<int> tightest;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    const size_t separator = line.find(" - ");
    if (separator == std::string::npos) continue;
    std::string skipped;
    std::string mounted_group;
    std::string mount_point;
    std::string type;
    std::string options;
    std::istringstream(line) >> skipped >> skipped >> skipped >> mounted_group >> mount_point;
    std::istringstream(line.substr(separator + 3)) >> type >> skipped >> options;
    const bool version_2 = type == "cgroup2";
    if (!version_2 && !(type == "cgroup" && lists_cpu(options))) continue;
    const std::optional<Path> group = own_group(root, version_2);
    if (!group) continue;

    Path folder = root / Path(mount_point).relative_path();
    const auto consider = [&] {
      if (const auto quota = quota_in(folder, version_2))
        tightest = std::min(tightest.value_or(*quota), *quota);
    };
    consider();
    // A container may see only a part of the hierarchy.
    for (const Path& name : group->lexically_relative(mounted_group)) {
      if (name == "..") break;
      folder /= name;
      consider();
    }
  }
  return tightest;
}

int usable_cpus() noexcept {
  // Room for 8192 processors. New threads inherit this thread's mask.
  std::array<cpu_set_t, 8> allowed{};
  const int count = sched_getaffinity(0, sizeof allowed, allowed.data()) == 0
                        ? CPU_COUNT_S(sizeof allowed, allowed.data())
                        : static_cast<int>(std::thread::hardware_concurrency());
  try {
    return std::max(1, std::min(count, cpu_quota().value_or(count)));
  } catch (const std::exception&) {
    return std::max(1, count);
  }
}

}  // namespace halograd::internal
