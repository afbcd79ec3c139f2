#include "runtime/plan/blocks.h"

#include <algorithm>
#include <map>

#include "runtime/base/inline_vector.h"
#include "runtime/base/thread_pool.h"
#include "runtime/plan/copy.h"
#include "runtime/plan/frame.h"
#include "runtime/plan/planner.h"

namespace halograd::internal {
namespace {

using StepList = std::vector<const Step*>;

/// Elements of a block's largest temporary, unless that leaves too few rows for a fast contraction.
constexpr int64_t kBlockElements = 65536;
constexpr int64_t kFewestRows = 64;
/// A device runs one block at a time, so that must keep all of it busy.
constexpr int64_t kBlockElementsOnDevice = int64_t{1} << 25;
/// Each width of a triangle's blocks needs a plan of its own.
constexpr int64_t kMostWidths = 16;

/// A dimension that is cut into blocks of `length`.
struct Cut {
  DimRef dim;
  int64_t extent;
  int64_t length;
  /// If these are a triangle's rows, the dimension of its columns.
  int columns = kNone;

  [[nodiscard]] int64_t blocks() const { return (extent + length - 1) / length; }
  /// A triangle's last rows go first and take all columns, so they begin every sum.
  [[nodiscard]] int64_t start_of(int64_t turn) const {
    return (columns == kNone ? turn : blocks() - 1 - turn) * length;
  }
  /// The columns that a triangle's rows need, or 0 for all.
  [[nodiscard]] int64_t width_at(int64_t start) const {
    if (columns == kNone || start == start_of(0)) return 0;
    const int64_t step = (blocks() + kMostWidths - 1) / kMostWidths * length;
    return (start / step + 1) * step;
  }
};

void mark_triangle(std::vector<Cut>& cuts, const Geometry& geometry, const Triangle& triangle) {
  if (std::ranges::any_of(cuts, [&](const Cut& cut) { return cut.dim.axis == triangle.column; })) {
    return;
  }
  for (Cut& cut : cuts) {
    if (cut.dim.axis == triangle.row &&
        (triangle.when == kNone || geometry.entry.evaluate(triangle.when).integer() != 0)) {
      cut.columns = geometry.index_of({triangle.column, 0});
    }
  }
}

/// Outermost first. Outer dimensions are cut down to 1 before an inner one is cut at all.
std::vector<Cut> choose_cuts(const Geometry& geometry, const StepList& steps) {
  const Binding& entry = geometry.entry;
  int64_t elements = 0;
  for (const Step* step : steps) {
    for (const int slot : step->writes) {
      const Slot& info = geometry.call.variant->slots[slot];
      if (info.role != Role::Temporary) continue;
      elements = std::max(elements, geometry.size(geometry.dims_of(info.axes())));
    }
  }
  std::vector<DimRef> dims;
  for (const int axis : members(steps[0]->blocked)) {
    for (size_t dim = 0; dim < entry.extents(axis).size(); ++dim) {
      dims.push_back({axis, static_cast<int>(dim)});
    }
  }
  const int64_t room =
      geometry.call.op.device == Device::Kind::Cpu ? kBlockElements : kBlockElementsOnDevice;
  std::vector<Cut> cuts;
  for (size_t dim = 0; dim < dims.size() && elements > room; ++dim) {
    const int64_t extent = entry.extent(dims[dim]).integer();
    const int64_t inner = elements / extent;
    const int64_t most = std::max(room / inner, dim + 1 == dims.size() ? kFewestRows : 1);
    const int64_t blocks = (extent + most - 1) / most;
    if (blocks > 1) cuts.push_back({dims[dim], extent, (extent + blocks - 1) / blocks});
    elements = inner;
  }
  mark_triangle(cuts, geometry, steps[0]->triangle);
  return cuts;
}

/// Whether blocks add up to the slot, because it lacks one of the axes.
bool is_summed(const Slot& slot, AxisSet cut_axes) { return !is_subset(cut_axes, slot.axes()); }

AxisSet axes_of(std::span<const Cut> cuts) {
  AxisSet axes = 0;
  for (const Cut& cut : cuts) axes |= axis_bit(cut.dim.axis);
  return axes;
}

class Blocks final : public Instruction {
 public:
  Blocks(const Geometry& whole, const StepList& steps, const std::vector<int>& results,
         std::vector<Cut> cuts)
      : cuts_(std::move(cuts)), axes_(whole.call.variant->axes.size()) {
    for (const Geometry::View& view : whole.views) {
      Part& part = parts_.emplace_back(Part{view.address});
      for (size_t cut = 0; cut < cuts_.size() && !view.strides.empty(); ++cut) {
        part.steps.push_back(view.strides[whole.index_of(cuts_[cut].dim)] *
                             static_cast<int64_t>(element_size(view.dtype)));
      }
    }
    // The outer cuts that every result has give independent tasks.
    for (size_t cut = 0; cut < cuts_.size(); ++cut) {
      blocks_ *= cuts_[cut].blocks();
      const AxisSet so_far = axes_of({cuts_.data(), cut + 1});
      const auto summed = [&](int slot) {
        return is_summed(whole.call.variant->slots[slot], so_far);
      };
      if (whole.call.op.device == Device::Kind::Cpu && std::ranges::none_of(results, summed))
        tasks_ = blocks_;
    }
    for (const int slot : results) summed_ |= ~whole.call.variant->slots[slot].axes();
    std::vector<int64_t> starts;
    plan_each_kind(whole, steps, starts);
  }

  void run(const RunState& state) const override {
    const int64_t each = blocks_ / tasks_;
    parallel_for(tasks_, tasks_ >= thread_count(), [&](int64_t task) {
      for (int64_t block = 0; block < each; ++block) run_block(state, task * each + block);
    });
  }

 private:
  /// A slot's whole tensor, and how many bytes apart its positions lie along each cut.
  struct Part {
    Address address;
    Sizes steps;
  };
  /// All that a block's plan depends on.
  struct Kind {
    uint64_t short_cuts = 0;  ///< A bit for each cut along which the block is short.
    AxisSet begun = 0;        ///< The axes along which sums have begun.
    int64_t width = 0;        ///< As in Cut::width_at.

    bool operator<(const Kind& other) const {
      return std::tie(short_cuts, begun, width) <
             std::tie(other.short_cuts, other.begun, other.width);
    }
  };

  [[nodiscard]] Kind kind_of(std::span<const int64_t> starts) const {
    Kind kind;
    for (size_t index = 0; index < cuts_.size(); ++index) {
      const Cut& cut = cuts_[index];
      if (starts[index] + cut.length > cut.extent) kind.short_cuts |= uint64_t{1} << index;
      if (starts[index] != cut.start_of(0)) kind.begun |= axis_bit(cut.dim.axis) & summed_;
      kind.width = std::max(kind.width, cut.width_at(starts[index]));
    }
    return kind;
  }

  /// Along a cut, every block is like the first, the second or the last, except in a triangle.
  void plan_each_kind(const Geometry& whole, const StepList& steps, std::vector<int64_t>& starts) {
    if (starts.size() == cuts_.size()) {
      const Kind kind = kind_of(starts);
      const auto [found, is_new] =
          plans_.try_emplace(kind, whole.call.op.name, parts_.size(), &whole.call);
      if (is_new) plan_block(found->second, whole, steps, kind);
      return;
    }
    const Cut& cut = cuts_[starts.size()];
    for (int64_t turn = 0; turn < cut.blocks(); ++turn) {
      if (turn > 1 && cut.columns == kNone) turn = cut.blocks() - 1;
      starts.push_back(cut.start_of(turn));
      plan_each_kind(whole, steps, starts);
      starts.pop_back();
    }
  }

  /// The plan's buffers are the block's parts, by slot.
  void plan_block(Plan& plan, Geometry block, const StepList& steps, const Kind& kind) const {
    const std::vector<Slot>& slots = block.call.variant->slots;
    for (size_t index = 0; index < cuts_.size(); ++index) {
      const Cut& cut = cuts_[index];
      const bool is_short = (kind.short_cuts >> index & 1) != 0;
      block.narrow(block.index_of(cut.dim), 0, is_short ? cut.extent % cut.length : cut.length);
      if (cut.columns != kNone && kind.width != 0) {
        block.narrow(cut.columns, 0, std::min(kind.width, block.extents[cut.columns]));
      }
    }
    for (int slot = 0; slot < std::ssize(slots); ++slot) block.views[slot].address = {slot};
    for (const Step* step : steps) {
      std::vector<std::pair<int, Operand>> totals;
      for (const int slot : step->writes) {
        if (slots[slot].role == Role::Temporary) {
          block.place_temporary(plan, slot, block.call.dtype_of(slots[slot], block.entry));
        } else if (is_summed(slots[slot], kind.begun)) {
          totals.emplace_back(slot, block.operand(slot));
          block.place_temporary(plan, slot, block.views[slot].dtype);
        }
      }
      plan_step(plan, block, *step);
      for (const auto& [slot, total] : totals)
        plan_library_op(plan, "add", {total, block.operand(slot)}, total);
    }
  }

  void run_block(const RunState& state, int64_t number) const {
    InlineVector<int64_t, 16> starts(cuts_.size());
    InlineVector<int64_t, 16> by_axis(axes_);
    for (size_t index = cuts_.size(); index-- > 0; number /= cuts_[index].blocks()) {
      const Cut& cut = cuts_[index];
      starts[index] = cut.start_of(number % cut.blocks());
      if (cut.dim.index == 0) by_axis[cut.dim.axis] = starts[index];
    }
    InlineVector<char*, 64> buffers;
    for (const Part& part : parts_) {
      char*& buffer =
          buffers.push_back(part.address.buffer == kNone ? nullptr : state.at(part.address));
      if (buffer == nullptr) continue;
      for (size_t index = 0; index < part.steps.size(); ++index)
        buffer += starts[index] * part.steps[index];
    }
    const Plan& plan = plans_.at(kind_of(starts));
    buffers.resize(plan.buffer_count());
    plan.run(buffers, by_axis);
  }

  std::vector<Cut> cuts_;
  size_t axes_;
  std::vector<Part> parts_;
  AxisSet summed_ = 0;
  int64_t blocks_ = 1;
  int64_t tasks_ = 1;
  std::map<Kind, Plan> plans_;
};

}  // namespace

void plan_blocks(Plan& plan, const Geometry& geometry, const StepList& steps) {
  const std::vector<Slot>& slots = geometry.call.variant->slots;
  const std::vector<Cut> cuts = choose_cuts(geometry, steps);
  const Plan::Scope scope(plan);
  Geometry whole = geometry;
  std::vector<int> results;
  std::vector<int> widened;
  for (const Step* step : steps) {
    for (const int slot : step->writes) {
      if (slots[slot].role == Role::Temporary) continue;
      results.push_back(slot);
      // Sums over blocks must not be rounded to 16 bits on the way.
      const DType wide = compute_dtype(geometry.views[slot].dtype);
      if (!is_summed(slots[slot], axes_of(cuts)) || wide == geometry.views[slot].dtype) continue;
      whole.place_temporary(plan, slot, wide);
      widened.push_back(slot);
    }
  }
  plan.add(std::make_unique<Blocks>(whole, steps, results, cuts));
  for (const int slot : widened) plan_copy(plan, geometry.operand(slot), whole.operand(slot));
}

}  // namespace halograd::internal
