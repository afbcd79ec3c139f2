// Sorts a step's axes into classes that it treats alike. A class shares a loop, whatever its rank.
#pragma once

#include <vector>

#include "ops/ir/kernel_graph.h"

namespace halograd::internal {

/// Axes from innermost to outermost. A run may come up twice, around the dimensions picked from it.
using Order = std::vector<int>;

/// Builds one form, given its loops. `merged` lists sets of loops that buffers span with one
/// dimension.
KernelGraph build_kernel_graph(const Definition& definition, const std::vector<int>& writes,
                               const std::vector<Loop>& loops, const std::vector<AxisSet>& merged);

class StepAxes {
 public:
  StepAxes(const Definition& definition, const std::vector<int>& writes);

  [[nodiscard]] const Definition& definition() const { return definition_; }
  [[nodiscard]] const Graph& graph() const { return definition_.graph; }
  [[nodiscard]] const std::vector<int>& writes() const { return writes_; }
  /// Those that vary along some axis or read a tensor, arguments first.
  [[nodiscard]] const std::vector<NodeId>& nodes() const { return nodes_; }
  [[nodiscard]] bool reads_its_result() const;
  [[nodiscard]] const PlainFunction* plain() const { return plain_; }
  [[nodiscard]] AxisSet all() const;

  /// Splits the classes so that each lies wholly inside or outside `axes`.
  void separate(AxisSet axes);

  /// The widest set of axes that the step walks through, leaving out taps and gathered axes.
  [[nodiscard]] AxisSet iterated() const;
  /// The tensor with most of `axes` and fewest others.
  [[nodiscard]] int slot_covering(AxisSet axes) const;
  /// Whether it walks through more axes than any of its tensors has.
  [[nodiscard]] bool outgrows_its_slots() const;
  /// If so, one of those that outgrows the op's inputs, or else kNone.
  [[nodiscard]] int slot_of_pairs() const;
  [[nodiscard]] bool has_channels(int slot) const;
  [[nodiscard]] Order order_of(int slot, bool channels_last, bool picked_inside) const;

  /// The loops of `order`, and then of all other axes.
  [[nodiscard]] std::vector<Loop> loops_for(const Order& order) const;
  /// Adds a loop for each class of `axes` that has none yet, later axes first. Gives the new loops.
  AxisSet append_missing(std::vector<Loop>& loops, const Order& order, AxisSet axes) const;

  /// The form with these loops. `merged` lists sets of them that buffers span with one dimension.
  [[nodiscard]] KernelGraph build(const std::vector<Loop>& loops,
                                  const std::vector<AxisSet>& merged = {}) const {
    return build_kernel_graph(definition_, writes_, loops, merged);
  }

 private:
  [[nodiscard]] const Slot& slot_at(int slot) const { return definition_.variant.slots[slot]; }
  [[nodiscard]] const AxisInfo& axis_at(int axis) const { return definition_.variant.axes[axis]; }
  [[nodiscard]] Loop loop_for(int axis) const;
  void add_plain(const PlainFunction& function);

  const Definition& definition_;
  std::vector<int> writes_;
  std::vector<NodeId> nodes_;
  std::vector<int> slots_;  ///< Those read, then those written.
  std::vector<AxisSet> classes_;
  AxisSet indexed_ = 0;
  const PlainFunction* plain_ = nullptr;
};

/// The ways to compute the slots `writes` in one kernel: one for each choice of innermost loop, and
/// the routes, which serve only some sizes and attributes.
std::vector<KernelGraph> kernel_forms(Definition& definition, const std::vector<int>& writes,
                                      bool with_routes);

/// Recognises every pattern but the contractions.
Pattern classify(const KernelGraph& kernel);

/// `lead` is the slot whose strides order the dimensions.
void finish_form(KernelGraph& form, Pattern pattern, int lead);

/// One form for each choice of innermost loop, of a step with no contraction.
std::vector<KernelGraph> forms_by_inner_loop(const StepAxes& axes);
KernelGraph plain_form(const StepAxes& axes);
/// See Step::repair.
KernelGraph repair_form(const StepAxes& axes);

/// The axes of the taps of a gather through windows.
AxisSet taps_of(const Graph& graph, const Node& gather);
/// Whether the step adds its contraction to another one, as only higher derivatives do.
bool adds_a_temporary(const StepAxes& axes);

/// The forms of a step that is one contraction. It adds their conditions to the definition's graph.
std::vector<KernelGraph> contraction_forms(Definition& definition, const StepAxes& axes,
                                           const Contraction& contraction, bool with_routes);

}  // namespace halograd::internal
