// The cases. Their shapes are written here alone: the peers get them from this program.
#pragma once

#include "job.h"

namespace bench {

/// What bounds a case's speed, which decides its peers and its limit.
enum class Bound : uint8_t { Memory, Compute, Overhead, Mixed };

struct Workload {
  std::string name;   ///< It starts with its ops' names, as in "first+second/shape".
  std::string group;  ///< One of those in peers/groups.py.
  Bound bound;
  std::function<Job(RandomData&)> prepare;
  int work = 1;  ///< Of a tenfold case, as a multiple of that of the case that it grew from.
};

/// Those that are written out, and a default one for each other op that can have one.
std::vector<Workload> all_workloads();
/// For a GPU: the memory-bound cases at sizes beyond its cache, the compute-bound and the small.
std::vector<Workload> device_workloads();
/// The registered ops that none of `workloads` is named after.
std::vector<halograd::Op> uncovered_ops(const std::vector<Workload>& workloads);

}  // namespace bench
