// What a schedule works on: one step of an op, in terms of loops and buffers instead of axes and
// slots. Steps that compute the same thing get equal graphs, and so share a kernel.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ops/ir/definition.h"
#include "ops/ir/matchers.h"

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
  Recurrence,
  Fallback,
  OwnSchedule,
  PlainHalide,
  Dots,
};

const char* pattern_name(Pattern pattern);

using OwnSchedule = void (*)(const dsl::KernelFuncs&);

/// In `graph`, axis i is loop i, a Load names a buffer, and an Attribute names a scalar argument.
struct KernelGraph {
  Pattern pattern = Pattern::Fallback;
  Kernel kernel;
  Graph graph;
  std::vector<NodeId> values;           ///< For each buffer, what is written to it, or kNone.
  std::vector<ValueType> buffer_types;  ///< For each buffer.
  std::vector<int> u8_buffers;          ///< Those of reals that are known to be bytes.
  std::vector<ValueType> scalar_types;
  int pieces = kNone;  ///< Of the first form, for Step::pieces.
  /// A contraction with few columns, whose tile is one vector wide; or dot products of one row.
  bool narrow = false;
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
  template <class... Kinds>
  [[nodiscard]] std::vector<NodeId> nodes_of() const {
    std::vector<NodeId> found;
    for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
      if (graph.nodes()[id].is<Kinds...>()) found.push_back(id);
    }
    return found;
  }
};

/// The contraction of a kernel, whose `n` has the first loop that is not summed.
Contraction contraction_of(const KernelGraph& kernel);

}  // namespace halograd::internal
