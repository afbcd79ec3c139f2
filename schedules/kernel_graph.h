// What a schedule works on: one step of an op, in terms of loops and buffers instead of axes and
// slots. Steps that compute the same thing get equal graphs, and so share a kernel.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ops/dsl/definition.h"

namespace halograd::dsl {
class KernelFuncs;
}  // namespace halograd::dsl

namespace halograd::internal {

enum class Pattern : uint8_t {
  Elementwise,
  Window,
  RowFused,
  RowReduce,
  ColumnReduce,
  Contraction,
  SplitContraction,
  Winograd,
  Phases,
  Depthwise,
  Scatter,
  Scan,
  Fallback,
  OwnSchedule,
  PlainHalide,
};

const char* pattern_name(Pattern pattern);

using OwnSchedule = void (*)(const dsl::KernelFuncs&);

/// The schedules that HG_SCHEDULE declared in this program, by op.
std::map<std::string, OwnSchedule>& own_schedules();

/// In `graph`, axis i is loop i, a Load names a buffer, and an Attribute names a scalar argument.
struct KernelGraph {
  Pattern pattern = Pattern::Fallback;
  Kernel kernel;
  Graph graph;
  std::vector<NodeId> values;           ///< For each buffer, what is written to it, or kNone.
  std::vector<ValueType> buffer_types;  ///< For each buffer.
  std::vector<ValueType> scalar_types;
  int pieces = kNone;   ///< Of the first form, for Step::pieces.
  bool narrow = false;  ///< A contraction with few columns, whose tile is one vector wide.
  /// It gives select(c, a new value, the result so far), and reduces only where c holds. See
  /// Step::repair.
  bool repairs = false;
  bool only_f32 = false;  ///< The form only adds speed, which other types do not pay for.

  // What the code of the op's author needs.
  std::optional<PlainFunction> plain;
  OwnSchedule own_schedule = nullptr;
  std::vector<std::string> buffer_names;
  std::map<std::string, int> loops_by_axis_name;

  /// Then Halide's checks of bounds stay, and identity() does not cover the kernel.
  [[nodiscard]] bool has_authors_code() const { return plain || own_schedule != nullptr; }
  /// The innermost loop of one of the op's axes, or kNone.
  [[nodiscard]] int loop_of(int axis) const;
  /// Equal for two kernels exactly when they compile to the same code.
  [[nodiscard]] std::string identity() const;
  [[nodiscard]] AxisSet loops_of(int buffer) const;
  /// The written buffers, in groups that have the same loops.
  [[nodiscard]] std::vector<std::vector<int>> output_groups() const;
  [[nodiscard]] std::vector<NodeId> nodes_of_kind(NodeKind kind) const;
};

/// A sum over `k` of `a` times `b`, where `m` are the axes of `a` alone and `n` those of `b` alone.
struct Contraction {
  NodeId sum, a, b;
  AxisSet m, n, k, batch;

  [[nodiscard]] Contraction swapped() const { return {sum, b, a, n, m, k, batch}; }
};

/// If `id` is a contraction, masked or not, its parts, with a windowed operand as `a`.
std::optional<Contraction> match_contraction(const Graph& graph, NodeId id);

/// The contraction of a kernel, with loop 0 among its `n`.
Contraction contraction_of(const KernelGraph& kernel);

/// Whether `id` reads a tensor through windows, with a fill outside it.
bool is_window_gather(const Graph& graph, NodeId id);

/// The ways to compute the slots `writes` in one kernel: one for each choice of innermost loop, and
/// the routes, which serve only some sizes and attributes.
std::vector<KernelGraph> kernel_forms(Definition& definition, const std::vector<int>& writes,
                                      bool with_routes);

/// Builds one form, given its loops. `merged` lists sets of loops that buffers span with one
/// dimension.
KernelGraph build_kernel_graph(const Definition& definition, const std::vector<int>& writes,
                               const std::vector<Loop>& loops, const std::vector<AxisSet>& merged);

/// Recognises every pattern but the contractions.
Pattern classify(const KernelGraph& kernel);

}  // namespace halograd::internal
