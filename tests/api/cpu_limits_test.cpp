// The default number of threads. Control groups are read from a tree that the test lays out.
#include "runtime/base/cpu_limits.h"

#include <sched.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <fstream>
#include <future>
#include <map>

namespace halograd::internal {
namespace {

constexpr const char* kVersion2 = "30 23 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n";

std::optional<int> quota_with(const std::map<std::string, std::string>& files) {
  const auto root = std::filesystem::temp_directory_path() / ("cgroups" + std::to_string(getpid()));
  for (const auto& [name, content] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << content;
  }
  const std::optional<int> quota = cpu_quota(root);
  std::filesystem::remove_all(root);
  return quota;
}

TEST_CASE("version 2 gives the tightest quota of the group and its ancestors, rounded up") {
  const auto quota = [](const char* parent, const char* own) {
    return quota_with({{"proc/self/mountinfo", kVersion2},
                       {"proc/self/cgroup", "0::/a/b\n"},
                       {"sys/fs/cgroup/a/cpu.max", parent},
                       {"sys/fs/cgroup/a/b/cpu.max", own},
                       {"sys/fs/cgroup/other/cpu.max", "100000 100000\n"}});
  };
  CHECK(quota("max 100000\n", "max 100000\n") == std::nullopt);
  CHECK(quota("max 100000\n", "250000 100000\n") == 3);
  CHECK(quota("200000 100000\n", "800000 100000\n") == 2);
  CHECK(quota("", "1000 100000\n") == 1);
  CHECK(quota("nonsense", "5 0") == std::nullopt);
}

TEST_CASE("version 1 is read where a container has mounted its own group") {
  const auto quota = [](const char* microseconds) {
    return quota_with(
        {{"proc/self/mountinfo",
          "5 4 0:1 /docker/x /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
          "6 4 0:2 /docker/x /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"},
         {"proc/self/cgroup", "4:cpuset:/elsewhere\n3:cpu,cpuacct:/docker/x\n0::/\n"},
         {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", microseconds},
         {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"}});
  };
  CHECK(quota("400000\n") == 4);
  CHECK(quota("-1\n") == std::nullopt);
}

TEST_CASE("with no /proc there is no quota") { CHECK(quota_with({}) == std::nullopt); }

TEST_CASE("the affinity mask bounds the number of threads") {
  const auto pinned = [] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    return sched_setaffinity(0, sizeof one, &one) == 0 ? usable_cpus() : -1;
  };
  CHECK(std::async(std::launch::async, pinned).get() == 1);
}

}  // namespace
}  // namespace halograd::internal
