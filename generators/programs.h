// Turns an op's definition into its descriptor and the list of kernels to compile.
#pragma once

#include <string>
#include <vector>

#include "halograd/internal/shape_class.h"
#include "schedules/kernel_graph.h"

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

const char* arithmetic_name(Arithmetic arithmetic);

/// In the form of a compiler's message.
std::string error_in(const std::string& op, const std::string& location, const std::string& why);

/// The op, and then its rule ops. Errors name the op and its place in the source.
std::vector<PlannedOp> plan_op(const RegisteredOp& op, const std::vector<Arithmetic>& arithmetics,
                               bool for_gpu = false);

}  // namespace halograd::internal
