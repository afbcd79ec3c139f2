#include "runtime/plan/sorting.h"

#include <algorithm>

#include "runtime/base/thread_pool.h"
#include "runtime/plan/copy.h"

namespace halograd::internal {
namespace {

/// The slot with its dimensions in the order of their axes, and those of `last` last.
Operand in_lines(const Geometry& geometry, int slot, int last) {
  Dims dims = geometry.dims_of(axis_bit(last));
  const Dims outer = geometry.dims_of(geometry.call.variant->slots[slot].axes() & ~axis_bit(last));
  dims.insert(dims.end(), outer.begin(), outer.end());
  return geometry.operand(slot, dims);
}

Operand row_major_temporary(Plan& plan, const Operand& model, DType dtype) {
  const Sizes& shape = model.layout->shape;
  return plan.add_temporary(make_layout(dtype, shape, row_major_strides(shape)));
}

template <class Key>
void sort_line(const Key* keys, std::vector<std::pair<Key, int64_t>>& entries, bool descending,
               int64_t* positions, int64_t wanted) {
  using Entry = std::pair<Key, int64_t>;
  for (int64_t at = 0; at < std::ssize(entries); ++at) entries[at] = {keys[at], at};
  // NOLINTNEXTLINE(misc-redundant-expression): NaN is the largest key.
  const auto less = [](Key a, Key b) { return a < b || (b != b && a == a); };
  if (descending) {
    sort_leading(entries, wanted,
                 [&](const Entry& a, const Entry& b) { return less(b.first, a.first); });
  } else {
    sort_leading(entries, wanted,
                 [&](const Entry& a, const Entry& b) { return less(a.first, b.first); });
  }
  for (int64_t at = 0; at < wanted; ++at) positions[at] = entries[at].second;
}

struct SortLines final : Instruction {
  void run(const RunState& state) const override {
    if (keys.layout->dtype == DType::F32) sort_all<float>(state);
    if (keys.layout->dtype == DType::F64) sort_all<double>(state);
    if (keys.layout->dtype == DType::I64) sort_all<int64_t>(state);
  }

  template <class Key>
  void sort_all(const RunState& state) const {
    const auto* all = reinterpret_cast<const Key*>(state.at(keys.address));
    auto* found = reinterpret_cast<int64_t*>(state.at(positions.address));
    std::fill_n(found, positions.layout->numel, 0);
    constexpr int64_t kTaskKeys = 1024;
    const int64_t lines = positions.layout->numel / pitch;
    const int64_t each = 1 + kTaskKeys / (length + 1);
    parallel_for((lines + each - 1) / each, keys.layout->numel >= kFewestThreadedElements / 16,
                 [&](int64_t task) {
                   std::vector<std::pair<Key, int64_t>> entries(length);
                   for (int64_t line = task * each; line < std::min(lines, (task + 1) * each);
                        ++line)
                     sort_line(all + line * length, entries, descending, found + line * pitch,
                               std::min(pitch, length));
                 });
  }

  Operand keys;
  Operand positions;
  int64_t length = 0;
  int64_t pitch = 0;
  bool descending = false;
};

}  // namespace

void plan_sort(Plan& plan, const Geometry& geometry, const Step& step) {
  const Node& node = geometry.call.variant->nodes[step.sorts];
  const Operand source = in_lines(geometry, step.reads[0], members(node.over)[0]);
  const Operand result = in_lines(geometry, step.writes[0], node.as<ir::Sorted>().result_axis);
  const Plan::Scope scope(plan);
  auto sort = std::make_unique<SortLines>();
  sort->keys = row_major_temporary(plan, source, compute_dtype(geometry.call.dtype));
  const Operand positions = sort->positions = row_major_temporary(plan, result, DType::I64);
  sort->length = geometry.size(geometry.dims_of(node.over));
  sort->pitch = geometry.size(geometry.dims_of(axis_bit(node.as<ir::Sorted>().result_axis)));
  sort->descending = geometry.entry.evaluate(node.args[1]).integer() != 0;
  plan_copy(plan, sort->keys, source);
  plan.add(std::move(sort));
  plan_copy(plan, result, positions);
}

}  // namespace halograd::internal
