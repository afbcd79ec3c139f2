#include "runtime/plan/blocks.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "runtime/base/inline_vector.h"
#include "runtime/base/thread_pool.h"
#include "runtime/plan/block_cuts.h"
#include "runtime/plan/copy.h"
#include "runtime/plan/frame.h"
#include "runtime/plan/plan_log.h"
#include "runtime/plan/planner.h"

namespace halograd::internal {
namespace {

/// Whether blocks add up to the slot, because it lacks one of the axes.
bool is_summed(const Slot& slot, AxisSet cut_axes) { return !is_subset(cut_axes, slot.axes()); }

AxisSet axes_of(std::span<const Cut> cuts) {
  AxisSet axes = 0;
  for (const Cut& cut : cuts) axes |= axis_bit(cut.dim.axis);
  return axes;
}

/// Folds `part` into `total` as the slot's reduction does.
void plan_fold(Plan& plan, const Variant& variant, int slot, const Operand& total,
               const Operand& part) {
  const Node& value = variant.nodes[variant.slots[slot].value];
  const Primitive fold = is_reduce(value) ? value.primitive() : Primitive::Add;
  const char* op = fold == Primitive::Max ? "maximum" : fold == Primitive::Min ? "minimum" : "add";
  plan_library_op(plan, op, {total, part}, total);
}

/// How blocks are shared out among tasks.
struct Tasks {
  size_t cuts = 0;  ///< Each block of so many outer cuts has tasks of its own.
  /// The next cut is split into shares of so many blocks, which have their own sums.
  int64_t share_length = 0;
  int64_t shares = 1;
};

/// They follow from the sizes alone, so the order of a sum never depends on the threads.
Tasks choose_tasks(const Geometry& geometry, const Cuts& chosen, const std::vector<int>& results) {
  // A larger block keeps all threads busy by itself.
  constexpr int64_t kLargestBlock = int64_t{1} << 21;
  constexpr int64_t kRoomForShares = int64_t{1} << 21;
  constexpr int64_t kEnoughTasks = 16;
  // That pay for adding up a share.
  constexpr int64_t kFewestBlocks = 4;
  Tasks tasks;
  if (geometry.call.op.device != Device::Kind::Cpu || chosen.elements > kLargestBlock) return tasks;
  for (int64_t count = 1; tasks.cuts < chosen.cuts.size(); ++tasks.cuts) {
    const Cut& cut = chosen.cuts[tasks.cuts];
    int64_t summed = 0;
    for (const int slot : results) {
      const AxisSet axes = geometry.call.variant->slots[slot].axes();
      if (!contains(axes, cut.dim.axis))
        summed += std::max<int64_t>(geometry.size(geometry.dims_of(axes)), 1);
    }
    if (summed == 0) {
      count *= cut.blocks();
      continue;
    }
    const int64_t most =
        std::min({kEnoughTasks / count, kRoomForShares / summed, cut.blocks() / kFewestBlocks});
    if (most < 4) break;
    tasks.share_length = (cut.blocks() - 1) / most + 1;
    tasks.shares = (cut.blocks() - 1) / tasks.share_length + 1;
    break;
  }
  return tasks;
}

class Blocks final : public Instruction {
 public:
  /// `share_bytes` has, by slot, how far apart the sums of two shares lie.
  Blocks(const Geometry& whole, const StepList& steps, const std::vector<int>& results,
         std::vector<Cut> cuts, const Tasks& tasks, const std::map<int, int64_t>& share_bytes)
      : cuts_(std::move(cuts)), tasks_(tasks), axes_(whole.call.variant->axes.size()) {
    const bool has_bands =
        std::ranges::any_of(cuts_, [](const Cut& cut) { return !cut.bands.empty(); });
    if (has_bands) column_ = steps[0]->mask.column;
    for (const Geometry::View& view : whole.views) {
      Part& part = parts_.emplace_back(Part{view.address});
      if (view.strides.empty()) continue;
      const auto bytes = static_cast<int64_t>(element_size(view.dtype));
      for (const Cut& cut : cuts_)
        part.steps.push_back(view.strides[whole.index_of(cut.dim)] * bytes);
      if (has_bands) part.column_step = view.strides[whole.index_of({column_, 0})] * bytes;
    }
    for (const auto& [slot, bytes] : share_bytes) parts_[slot].share_step = bytes;
    for (const int slot : results) summed_ |= ~whole.call.variant->slots[slot].axes();
    plan_each_kind(whole, steps, 0, {});
  }

  void run(const RunState& state) const override {
    int64_t count = tasks_.shares;
    for (size_t index = 0; index < tasks_.cuts; ++index) count *= cuts_[index].blocks();
    parallel_for(count, count >= thread_count(), [&](int64_t task) {
      Turns turns(cuts_.size());
      int64_t rest = task / tasks_.shares;
      for (size_t index = tasks_.cuts; index-- > 0; rest /= cuts_[index].blocks())
        turns[index] = rest % cuts_[index].blocks();
      run_from(state, tasks_.cuts, task % tasks_.shares, turns);
    });
  }

 private:
  /// The number of a block along each cut.
  using Turns = InlineVector<int64_t, 16>;

  /// A slot's whole tensor, and how many bytes apart its positions lie.
  struct Part {
    Address address;
    Sizes steps;  ///< Along each cut.
    int64_t column_step = 0;
    int64_t share_step = 0;
  };
  /// All that a block's plan depends on.
  struct Kind {
    uint64_t short_cuts = 0;  ///< A bit for each cut along which the block is short.
    AxisSet begun = 0;        ///< The axes along which sums have begun.
    int64_t width = 0;        ///< Of its band, if it has one.

    auto operator<=>(const Kind&) const = default;
  };

  [[nodiscard]] bool is_shared_out(size_t index) const {
    return index == tasks_.cuts && tasks_.shares > 1;
  }

  [[nodiscard]] Kind with_turn(Kind kind, size_t index, int64_t turn) const {
    const Cut& cut = cuts_[index];
    if ((turn + 1) * cut.length > cut.extent) kind.short_cuts |= uint64_t{1} << index;
    if ((is_shared_out(index) ? turn % tasks_.share_length : turn) != 0)
      kind.begun |= axis_bit(cut.dim.axis) & summed_;
    if (!cut.bands.empty()) kind.width = cut.bands[turn].width;
    return kind;
  }

  void plan_each_kind(const Geometry& whole, const StepList& steps, size_t index, Kind kind) {
    if (index == cuts_.size()) {
      const auto [found, is_new] =
          plans_.try_emplace(kind, whole.call.op.name, parts_.size(), &whole.call);
      const PlanLog::Pause like_the_first(plans_.size() > 1);
      if (is_new) plan_block(found->second, whole, steps, kind);
      return;
    }
    const Cut& cut = cuts_[index];
    std::set<Kind> kinds;
    for (int64_t turn = 0; turn < cut.blocks(); ++turn) {
      // Without bands, every block is like the first, the second or the last.
      if (turn > 1 && cut.bands.empty()) turn = cut.blocks() - 1;
      kinds.insert(with_turn(kind, index, turn));
    }
    for (const Kind& each : kinds) plan_each_kind(whole, steps, index + 1, each);
  }

  /// The plan's buffers are the block's parts, by slot.
  void plan_block(Plan& plan, Geometry block, const StepList& steps, const Kind& kind) const {
    const Variant& variant = *block.call.variant;
    for (size_t index = 0; index < cuts_.size(); ++index) {
      const Cut& cut = cuts_[index];
      const bool is_short = (kind.short_cuts >> index & 1) != 0;
      block.narrow(block.index_of(cut.dim), 0, is_short ? cut.extent % cut.length : cut.length);
    }
    if (column_ != kNone) block.narrow(block.index_of({column_, 0}), 0, kind.width);
    for (int slot = 0; slot < std::ssize(variant.slots); ++slot) {
      if (is_placed(block, slot)) block.views[slot].address = {slot};
    }
    std::optional<Plan::Scope> temporaries;
    std::set<int> own;
    for (auto next = steps.begin(); next != steps.end(); ++next) {
      const Step* step = *next;
      const auto reads_own = [&](const Step* later) {
        return std::ranges::any_of(later->reads, [&](int slot) { return own.contains(slot); });
      };
      // Once none is read again, later temporaries take their memory.
      if (std::none_of(next, steps.end(), reads_own)) temporaries.emplace(plan);
      std::vector<int> summed;
      for (const int slot : step->writes) {
        const Slot& info = variant.slots[slot];
        if (!is_placed(block, slot)) {
          block.place_temporary(plan, slot, block.call.dtype_of(info, block.entry));
          own.insert(slot);
        } else if (is_summed(info, kind.begun) ||
                   (column_ != kNone && contains(info.axes(), column_))) {
          summed.push_back(slot);
        }
      }
      const Plan::Scope scope(plan);
      Geometry with_parts = block;
      for (const int slot : summed) with_parts.place_temporary(plan, slot, block.views[slot].dtype);
      plan_step(plan, with_parts, *step);
      for (const int slot : summed)
        plan_fold(plan, variant, slot, block.operand(slot), with_parts.operand(slot));
    }
  }

  void run_from(const RunState& state, size_t index, int64_t share, Turns& turns) const {
    if (index == cuts_.size()) return run_block(state, share, turns);
    const int64_t length = is_shared_out(index) ? tasks_.share_length : cuts_[index].blocks();
    const int64_t first = is_shared_out(index) ? share * length : 0;
    const int64_t end = std::min(first + length, cuts_[index].blocks());
    for (turns[index] = first; turns[index] < end; ++turns[index])
      run_from(state, index + 1, share, turns);
  }

  void run_block(const RunState& state, int64_t share, const Turns& turns) const {
    InlineVector<int64_t, 16> by_axis(axes_);
    Kind kind;
    int64_t first_column = 0;
    for (size_t index = 0; index < cuts_.size(); ++index) {
      const Cut& cut = cuts_[index];
      kind = with_turn(kind, index, turns[index]);
      if (cut.dim.index == 0) by_axis[cut.dim.axis] = turns[index] * cut.length;
      if (!cut.bands.empty()) first_column = by_axis[column_] = cut.bands[turns[index]].start;
    }
    InlineVector<char*, 64> buffers;
    for (const Part& part : parts_) {
      char*& buffer =
          buffers.push_back(part.address.buffer == kNone ? nullptr : state.at(part.address));
      if (buffer == nullptr) continue;
      buffer += first_column * part.column_step + share * part.share_step;
      for (size_t index = 0; index < part.steps.size(); ++index)
        buffer += turns[index] * cuts_[index].length * part.steps[index];
    }
    const Plan& plan = plans_.at(kind);
    buffers.resize(plan.buffer_count());
    plan.run(buffers, by_axis, state.kept);
  }

  std::vector<Cut> cuts_;
  Tasks tasks_;
  size_t axes_;
  int column_ = kNone;  ///< The axis along which bands lie.
  std::vector<Part> parts_;
  AxisSet summed_ = 0;
  std::map<Kind, Plan> plans_;
};

/// Gives the slot a row-major copy for each share, and says how many bytes apart those lie.
int64_t place_shares(Plan& plan, Geometry& geometry, int slot, int64_t shares) {
  const DType wide = compute_dtype(geometry.views[slot].dtype);
  const Dims dims = geometry.dims_of(geometry.call.variant->slots[slot].axes());
  Geometry::View& view = geometry.views[slot];
  view = {plan.add_temporary(shares * geometry.size(dims), wide), wide,
          Sizes(geometry.extents.size()), view.empty};
  int64_t elements = 1;
  for (const int dim : dims)
    view.strides[dim] = std::exchange(elements, elements * geometry.extents[dim]);
  return elements * static_cast<int64_t>(element_size(wide));
}

}  // namespace

void plan_blocks(Plan& plan, const Geometry& geometry, const StepList& steps, const Cuts& chosen) {
  const Variant& variant = *geometry.call.variant;
  std::vector<int> results;
  for (const Step* step : steps) {
    std::ranges::copy_if(step->writes, std::back_inserter(results),
                         [&](int slot) { return is_placed(geometry, slot); });
  }
  const Tasks tasks = choose_tasks(geometry, chosen, results);
  const bool has_bands =
      std::ranges::any_of(chosen.cuts, [](const Cut& cut) { return !cut.bands.empty(); });

  const Plan::Scope scope(plan);
  Geometry whole = geometry;
  std::map<int, int64_t> share_bytes;
  const auto share_of = [&](int slot, int64_t share) {
    const Operand first = whole.operand(slot);
    return Operand{first.address + share * share_bytes.at(slot), first.layout};
  };
  for (const int slot : results) {
    const Slot& info = variant.slots[slot];
    const DType dtype = geometry.views[slot].dtype;
    const bool is_shared =
        tasks.shares > 1 && !contains(info.axes(), chosen.cuts[tasks.cuts].dim.axis);
    const int64_t shares = is_shared ? tasks.shares : 1;
    // Sums over blocks must not be rounded to 16 bits on the way.
    if (is_shared || (is_summed(info, axes_of(chosen.cuts)) && compute_dtype(dtype) != dtype)) {
      const int64_t bytes = place_shares(plan, whole, slot, shares);
      share_bytes[slot] = is_shared ? bytes : 0;
    }
    if (!has_bands || !contains(info.axes(), steps[0]->mask.column)) continue;
    // No block reaches all columns, so none can begin their sums.
    for (int64_t share = 0; share < shares; ++share) {
      const Operand total = is_shared ? share_of(slot, share) : whole.operand(slot);
      plan_copy(plan, total, plan_constant(plan, 0, total.layout->dtype, total.layout->shape));
    }
  }
  PlanLog* log = PlanLog::current();
  if (log != nullptr) log->begin_blocks(geometry, chosen);
  plan.add(std::make_unique<Blocks>(whole, steps, results, chosen.cuts, tasks, share_bytes));
  if (log != nullptr) log->end_blocks();
  for (const auto& [slot, bytes] : share_bytes) {
    for (int64_t share = 1; share < tasks.shares && bytes != 0; ++share)
      plan_fold(plan, variant, slot, whole.operand(slot), share_of(slot, share));
    plan_copy(plan, geometry.operand(slot), whole.operand(slot));
  }
}

}  // namespace halograd::internal
