#include "runtime/plan/block_cuts.h"

#include <algorithm>
#include <set>
#include "runtime/plan/kernel_call.h"

namespace halograd::internal {
namespace {

/// Elements of a temporary that stays in cache.
constexpr int64_t kCachedBlock = 65536;
/// Of all temporaries together, if a fast contraction needs more than the cache holds.
constexpr int64_t kBlocksInMemory = int64_t{10} << 20;
/// Elements that a block may read again at no cost worth counting.
constexpr int64_t kLittle = 4096;
/// Of a fast contraction.
constexpr int64_t kFewestRows = 64;
/// A device runs one block at a time, so that must keep all of it busy.
constexpr int64_t kOnDevice = int64_t{1} << 25;

class CutChooser {
 public:
  CutChooser(const Geometry& geometry, const StepList& steps)
      : whole_(geometry), block_(geometry), mask_(steps[0]->mask) {
    for (const Step* step : steps) {
      for (const std::vector<int>* slots : {&step->reads, &step->writes}) {
        for (const int slot : *slots) (is_placed(geometry, slot) ? tensors_ : own_).insert(slot);
      }
      multiplies_ |= !step->forms.empty() && step->forms[0].pattern.ends_with("contraction");
    }
    for (const int axis : members(steps[0]->blocked)) {
      for (size_t dim = 0; dim < geometry.entry.extents(axis).size(); ++dim)
        dims_.push_back({axis, static_cast<int>(dim)});
    }
    const auto rank = [&](const DimRef& dim) {
      // A mask's rows go before its columns, and a cost that is small counts as none.
      const int64_t cost = repeated(dim.axis);
      return std::pair(dim.axis == mask_.column, cost < kLittle ? 0 : cost);
    };
    std::ranges::stable_sort(dims_, std::less(), rank);
  }

  Cuts choose() {
    const bool is_on_cpu = whole_.call.op.device == Device::Kind::Cpu;
    int64_t room = is_on_cpu ? kCachedBlock : kOnDevice;
    std::vector<Cut> cuts;
    for (const DimRef& dim : dims_) {
      const int index = block_.index_of(dim);
      const int64_t extent = block_.extents[index];
      if (largest() <= room || (dim.axis == mask_.column && has_bands_)) break;
      if (extent < 2 || !shrinks_largest(dim.axis)) continue;
      int64_t most = std::max(room / per_position(extent), fewest(dim.axis, extent));
      const int64_t memory = is_on_cpu ? kBlocksInMemory : 4 * kOnDevice;
      const int64_t affordable = std::max<int64_t>(memory / (total() / extent), 1);
      if (multiplies_ && most > kMostRowsInCache && fewest(dim.axis, extent) == most) {
        most = extent;
        room = memory;
      }
      const int64_t blocks = (extent - 1) / std::min(most, affordable) + 1;
      Cut cut{dim, extent, (extent - 1) / blocks + 1};
      if (dim.axis == mask_.row) narrow_to_bands(cut, is_on_cpu);
      block_.extents[index] = cut.length;
      if (cut.blocks() > 1) cuts.push_back(std::move(cut));
    }
    return {std::move(cuts), largest()};
  }

 private:
  static constexpr int64_t kMostRowsInCache = 256;

  [[nodiscard]] AxisSet axes_of(int slot) const { return whole_.call.variant->slots[slot].axes(); }
  [[nodiscard]] int64_t size(int slot) const { return block_.size(block_.dims_of(axes_of(slot))); }

  [[nodiscard]] int64_t largest() const {
    int64_t most = 0;
    for (const int slot : own_) most = std::max(most, size(slot));
    return most;
  }

  [[nodiscard]] int64_t per_position(int64_t extent) const {
    return std::max<int64_t>(largest() / extent, 1);
  }

  [[nodiscard]] int64_t total() const {
    int64_t sum = 0;
    for (const int slot : own_) sum += std::min(size(slot), kMostElementsInPieces);
    return std::max(sum, largest());
  }

  [[nodiscard]] bool shrinks_largest(int axis) const {
    return std::ranges::any_of(
        own_, [&](int slot) { return contains(axes_of(slot), axis) && size(slot) == largest(); });
  }

  /// What each block along the axis reads or adds to again.
  [[nodiscard]] int64_t repeated(int axis) const {
    int64_t sum = 0;
    for (const int slot : tensors_) sum += contains(axes_of(slot), axis) ? 0 : size(slot);
    return sum;
  }

  /// The positions that make that small beside a block's work. A contraction does more for each.
  [[nodiscard]] int64_t fewest(int axis, int64_t extent) const {
    constexpr int64_t kTimes = 16;
    const int64_t each = per_position(extent);
    if (!multiplies_) return std::max<int64_t>(kTimes * repeated(axis) / each, 1);
    if (repeated(axis) < kLittle) return 1;
    const int64_t rows = std::min(kFewestRows * repeated(axis) / each + 1, kFewestRows);
    return std::max(repeated(axis) / each / 2, rows);
  }

  /// Under a narrow band a block repeats little, and few rows waste few masked terms.
  void narrow_to_bands(Cut& cut, bool is_on_cpu) {
    constexpr int64_t kRowsOnDevice = 2048;
    const int column = block_.index_of({mask_.column, 0});
    const auto widest = [](const std::vector<Band>& bands) {
      return std::ranges::max(bands, {}, &Band::width).width;
    };
    const int64_t columns = block_.extents[column];
    const int64_t rows = is_on_cpu ? kFewestRows : kRowsOnDevice;
    if (cut.extent > rows) {
      const int64_t width = widest(find_bands(whole_, mask_, rows));
      if (2 * width <= columns && rows * width <= cut.length * columns) cut.length = rows;
    }
    std::vector<Band> bands = find_bands(whole_, mask_, cut.length);
    if (std::ranges::min(bands, {}, &Band::width).width == columns || cut.blocks() == 1) return;
    block_.extents[column] = widest(bands);
    cut.bands = std::move(bands);
    has_bands_ = true;
  }

  const Geometry& whole_;
  Geometry block_;
  Mask mask_;
  std::set<int> own_, tensors_;
  std::vector<DimRef> dims_;
  bool multiplies_ = false;
  bool has_bands_ = false;
};

}  // namespace

Cuts choose_cuts(const Geometry& geometry, const StepList& steps) {
  return CutChooser(geometry, steps).choose();
}

}  // namespace halograd::internal
