// The pieces that the schedules share.
#pragma once

#include <vector>

#include "schedules/lowering/lookahead.h"
#include "schedules/lowering/lowering.h"

namespace halograd::internal {

/// Nodes that are computed together and stored: sibling reductions, or costly invariants.
struct Stage {
  enum class Kind : uint8_t { Map, Reduce, Adjoint };
  Kind kind;
  AxisSet axes;
  AxisSet over;
  std::vector<NodeId> nodes;
  std::vector<Prefetch> prefetches;  ///< Made beside each vector of a reduction's terms.
};

/// The kernel's stages, each after those that it reads.
std::vector<Stage> find_stages(const KernelGraph& kernel);

/// The running values of a stage of reductions.
class Accumulator {
 public:
  Accumulator(Lowering& lowering, const Stage& stage) : lowering_(lowering), stage_(stage) {}

  /// The values before any term. `first` is the point of the first term.
  [[nodiscard]] Halide::Tuple start(Point first) const;
  /// `running` with the terms at `point` added. The stage's prefetches cover `width` lanes.
  [[nodiscard]] Halide::Tuple step(const Halide::FuncRef& running, Point point,
                                   int width = 1) const;
  [[nodiscard]] std::vector<Expr> combine(const std::vector<Expr>& a,
                                          const std::vector<Expr>& b) const;
  /// Combines, in f64, the values of `partials` along its last dimensions, which have `extents`.
  [[nodiscard]] Func total(const Func& partials, const std::vector<Expr>& extents) const;
  /// Likewise, unscheduled: the f64 sums, and those rounded to the type of `partials`.
  [[nodiscard]] std::pair<Func, Func> wide_and_total(const Func& partials,
                                                     const std::vector<Expr>& extents) const;

 private:
  /// The keys that AtMax reductions compare. Their running maxima follow the stage's own values.
  [[nodiscard]] std::vector<NodeId> keys() const;

  Lowering& lowering_;
  const Stage& stage_;
};

/// Reduces one term after another, for each `point` of the stage's loops.
Func reduce_in_order(Lowering& lowering, const Stage& stage, Point point);
/// Likewise, where `point` is in terms of other `args`.
Func reduce_in_order(Lowering& lowering, const Stage& stage, Point point,
                     const std::vector<Var>& args);

/// What a Scatter gives where it has no terms.
Expr empty_scatter(const Node& node, Halide::Type type);

/// LLVM packs and unpacks the masks of vectors that are wider than a register, which then costs
/// more than their width gains.
bool has_many_selects(const KernelGraph& kernel);

/// The loop of vectors that vectorize_and_spread() leaves innermost.
Var vector_loop();

/// Vectorizes the first of `loops` by `width`, and shares all of them out among tasks.
void vectorize_and_spread(const Lowering& lowering, Func func, AxisSet loops, int width,
                          bool split_off_edges = false);

/// Likewise, for a Func that has others computed in its vector_loop(). Its tasks span two loops
/// at most: with more, Halide overestimates their sizes, and they leave the registers for the heap.
void spread_planes(const Lowering& lowering, Func func, AxisSet loops, int width);

/// Fuses `loops`, innermost first, into one parallel loop named `task`.
void fuse_into_tasks(Halide::Stage stage, const std::vector<Var>& loops, const Var& task);

/// Defines a stage of Map nodes, and has later expressions read it.
Func define_map_stage(Lowering& lowering, const Stage& stage);

/// Computes a Map or Adjoint stage before everything that reads it.
void compute_up_front(Lowering& lowering, const Stage& stage);

/// Defines all outputs as elementwise passes.
void write_outputs(Lowering& lowering);

/// Gives `output` an update that takes the step number `step` of the kernel's recurrence, on the
/// line through `point`.
void define_step(Lowering& lowering, const Func& output, Point point, const Expr& step);

/// Schedules a Func that Halide has derived, or that an op's author has written. Null on the CPU.
using DeviceSchedule = void (*)(const Lowering& lowering, Func func);

/// Transposes a gather with Halide's autodiff.
void provide_adjoint(Lowering& lowering, NodeId adjoint, DeviceSchedule on_device = nullptr);

void schedule_plain(Lowering& lowering, DeviceSchedule on_device = nullptr);

}  // namespace halograd::internal
