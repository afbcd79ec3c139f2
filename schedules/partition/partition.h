// The entry to partitioning: a definition's slots in, steps and the kernels to compile out.
#pragma once

#include <string>
#include <vector>

#include "ops/ir/kernel_graph.h"
#include "ops/ir/shape_class.h"

namespace halograd::internal {

struct KernelJob {
  /// Such as "relu_vjp_f32". It is the generator's name on Halide's command line.
  std::string name;
  KernelGraph graph;
  Arithmetic arithmetic;
  std::string op;
  std::string location;
  std::string pass;
  ShapeClass shapes = ShapeClass::Any;
};

struct PlannedOp {
  OpDescriptor descriptor;  ///< Its kernels' entries count through `jobs`.
  std::vector<KernelJob> jobs;
};

struct PartitionOptions {
  std::vector<Arithmetic> arithmetics;
  bool for_gpu = false;
  OwnSchedule own_schedule = nullptr;  ///< Of the forward pass on the CPU.
  bool takes_narrow_dtypes = true;     ///< If not, copies convert them.
};

/// The variant with the steps of its four passes. Their kernels are added to `jobs`.
Variant partition(Definition& definition, const PartitionOptions& options,
                  std::vector<KernelJob>& jobs);

}  // namespace halograd::internal
