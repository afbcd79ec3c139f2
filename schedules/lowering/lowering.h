// Turns a kernel's graph into Halide expressions. Schedules decide where each is computed.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <vector>

#include "Halide.h"
#include "ops/ir/kernel_graph.h"
#include "ops/math/float_policy.h"
#include "schedules/lowering/intrinsics.h"
#include "schedules/passes/markers.h"
#include "schedules/passes/passes.h"
#include "schedules/tuning/knobs.h"

namespace halograd::internal {

using Halide::Expr;
using Halide::Func;
using Halide::Var;

/// A position in a kernel's loops.
struct Point {
  std::map<int, Expr> at;
  std::map<AxisSet, Expr> merged;  ///< The flat position along several loops, where it is known.
  /// Loads that vary along `guarded` happen only where `guard` holds, so vectors may overhang.
  Expr guard;
  AxisSet guarded = 0;
  std::map<NodeId, Expr> memo;

  [[nodiscard]] std::vector<Expr> along(AxisSet loops) const;
};

class Lowering {
 public:
  Lowering(const KernelGraph& kernel, Arithmetic arithmetic, const Halide::Target& target,
           const Knobs& knobs);

  [[nodiscard]] const KernelGraph& kernel() const { return kernel_; }
  [[nodiscard]] const Graph& graph() const { return kernel_.graph; }
  [[nodiscard]] const Knobs& knobs() const { return knobs_; }
  [[nodiscard]] const FloatPolicy& policy() const { return policy_; }
  [[nodiscard]] const Halide::Target& target() const { return target_; }
  [[nodiscard]] bool is_for_gpu() const { return target_.has_gpu_feature(); }
  [[nodiscard]] Halide::Type real() const { return real_; }
  [[nodiscard]] const Halide::ImageParam& input(int buffer) const { return inputs_.at(buffer); }

  [[nodiscard]] static Var var(int loop);
  [[nodiscard]] static std::vector<Var> vars(AxisSet loops);
  [[nodiscard]] Expr extent(int loop) const;
  /// The product of the loops' extents.
  [[nodiscard]] Expr size(AxisSet loops) const;
  /// A size that is computed when the kernel starts. Halide would copy its formula into every use.
  Expr once(const Expr& size) { return sizes_.add(size); }
  /// The threads that the kernel may use. It may share out work by this, but never order sums.
  Expr threads();
  /// The point at which each of `loops` stands at its own Var.
  [[nodiscard]] static Point point(AxisSet loops);
  /// Sets `loops` of `point` from their flat position.
  void place(Point& point, AxisSet loops, const Expr& flat) const;

  /// Where `point` lies in a buffer.
  [[nodiscard]] std::vector<Expr> position(int buffer, const Point& point) const;
  /// In memory, for a prefetch. The position may lie outside the buffer.
  [[nodiscard]] Expr address(int buffer, const std::vector<Expr>& position) const;

  Expr value(NodeId id, Point& point);
  /// An Integer node as 32 bits.
  Expr index(NodeId id, Point& point);
  /// The node `id` plus `addend`, fused if it is a product.
  Expr added(NodeId id, const Expr& addend, Point& point);
  /// `source` read at the given positions: clamped, or `fill` outside if that is defined.
  Expr gather(NodeId source, const std::map<int, Expr>& positions, const Expr& fill,
              const Point& point, AxisSet guarded = 0);

  /// From now on the node's value comes from `read`.
  void provide(NodeId id, std::function<Expr(const Point&)> read);
  /// From now on the nodes' values come from the parts of `func`, which has their loops as Vars.
  void provide(const std::vector<NodeId>& ids, const Func& func);

  /// From now on the nodes have these values, wherever they are asked for.
  void provide(const std::vector<NodeId>& ids, const std::vector<Expr>& values);

  /// What the buffers of an output group must hold at `point`.
  std::vector<Expr> results(const std::vector<int>& group, Point& point);
  /// Defines the Func for one of the kernel's output groups, over `args`.
  Func define_output(const std::vector<int>& group, const std::vector<Var>& args, Point point);
  Func define_output(const std::vector<int>& group);
  /// The Func of the kernel's only output, for update definitions to fill.
  Func declare_output();
  Func declare_output(const std::vector<int>& group, std::vector<Var> args = {});
  [[nodiscard]] bool has_output(const std::vector<int>& group) const {
    return outputs_.contains(group[0]);
  }
  /// That output's element at `point`.
  [[nodiscard]] Halide::FuncRef output_at(const Point& point) const;
  /// What it must hold, if the kernel's one reduction has the value `sum` there.
  Expr result(Point point, const Expr& sum);
  /// Fixes `func` to the whole of `loops`, which must be its Vars, and computes it up front.
  void compute_whole(Func func, AxisSet loops) const;

  /// Whether the node loads a buffer that is packed only once. See Buffer::is_kept.
  [[nodiscard]] bool is_kept(NodeId id) const;
  /// A Func for what is packed from `operand`. If that is kept, the Func must be computed at root,
  /// and depend on no size that may differ between the runs of a program.
  [[nodiscard]] Func packed(NodeId operand, const std::string& name) const;

  /// Refuses calls for which `condition` is false.
  void require(const Expr& condition) { requirements_.push_back(condition); }
  /// The outputs, which must all be defined.
  [[nodiscard]] Halide::Pipeline pipeline() const;
  [[nodiscard]] std::vector<Halide::Parameter> parameters() const;
  /// The names of the strides that the planner may set to 0 under InnerStride::UnitOrSplat.
  [[nodiscard]] std::set<std::string> splat_strides() const;
  [[nodiscard]] StoredDTypes stored_dtypes() const;
  /// Those for which a branch at each access would take longer than the arithmetic.
  [[nodiscard]] std::vector<DType> usual_dtypes() const;
  /// What the pipeline calls each of the kernel's buffers.
  [[nodiscard]] std::map<int, std::string> buffer_names() const;

 private:
  [[nodiscard]] Halide::Type storage_type(ValueType type) const;
  [[nodiscard]] Halide::Parameter parameter_of(int buffer) const;
  Func add_output(int first_buffer, Func output);
  [[nodiscard]] Expr flat_position(AxisSet loops, const Point& point) const;
  Expr last_position(int loop);
  Expr bits_of_byte(const Node& node, Point& point);
  Expr compute(const Node& node, Point& point);
  [[nodiscard]] Expr scalar(const Node& node) const {
    return scalars_[node.as<ir::Attribute>().parameter];
  }
  [[nodiscard]] bool slides_with_lanes(const Node& gather) const;
  /// As gather(), with loads of whole vectors that leave out the lanes outside.
  Expr masked_gather(NodeId source, const std::map<int, Expr>& positions, const Expr& fill,
                     const Point& point);
  Expr load(const Node& node, const Point& point);
  Expr map(const Node& node, Point& point);
  Expr arithmetic(const Node& node, Point& point);
  /// The arguments from `first` on, with integers as wide as the widest that reads a tensor.
  std::vector<Expr> operands(const Node& node, size_t first, Point& point);
  [[nodiscard]] bool is_product(NodeId id) const;

  const KernelGraph& kernel_;
  Halide::Target target_;
  Arithmetic arithmetic_;
  Halide::Type real_;
  FloatPolicy policy_;
  Knobs knobs_;
  std::vector<Halide::Param<int32_t>> extents_;
  std::vector<Halide::Param<>> scalars_;
  std::map<int, Halide::ImageParam> inputs_;
  std::map<int, Func> outputs_;  ///< By their first buffer.
  std::map<NodeId, std::function<Expr(const Point&)>> providers_;
  std::set<int> narrowed_scalars_;
  std::vector<Expr> requirements_;
  mutable NamedSizes sizes_;  ///< Naming a size changes no value.
};

/// Whether the node takes many times as long as an addition.
bool is_slow(const Node& node);

/// The parts of a Func's value, be it one or a Tuple.
std::vector<Expr> parts(const Halide::FuncRef& value);

/// Signed overflow is undefined in Halide, while ATen's integers wrap.
template <class Operation>
Expr wrapping(const Expr& a, const Expr& b, Operation operation) {
  if (a.type() != Halide::Int(64)) return operation(a, b);
  return Halide::cast<int64_t>(operation(Halide::cast<uint64_t>(a), Halide::cast<uint64_t>(b)));
}

inline Expr ceil_div(const Expr& a, const Expr& b) { return (a + b - 1) / b; }

template <class T>
std::vector<T> joined(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline std::vector<Expr> as_exprs(const std::vector<Var>& vars) {
  return {vars.begin(), vars.end()};
}

}  // namespace halograd::internal
