#include "schedules/gpu/grid.h"

namespace halograd::internal::gpu {
namespace {

using Halide::cast;
using Halide::MemoryType;

void spread(const Lowering& lowering, Halide::Stage stage, const std::vector<Var>& pure) {
  if (pure.empty()) {
    stage.gpu_single_thread();
    return;
  }
  const Var item("item");
  stage.rename(pure[0], item);
  for (size_t outer = 1; outer < pure.size(); ++outer) stage.fuse(item, pure[outer], item);
  stage.gpu_tile(item, block(), thread(), lowering.knobs().block_threads,
                 Halide::TailStrategy::GuardWithIf);
}

}  // namespace

std::pair<Expr, Expr> divide(Lowering& lowering, const Expr& a, const Expr& b) {
  const Expr shift = lowering.once(63 - count_leading_zeros(max(b, 1) - 1));
  // Rounded up, this has 32 bits, and its error times `a` never reaches the next integer.
  const Expr reciprocal = lowering.once(
      cast<uint32_t>((Expr(uint64_t{1}) << cast<uint64_t>(shift)) / cast<uint64_t>(max(b, 1)) + 1));
  const Expr product = cast<uint64_t>(cast<uint32_t>(a)) * cast<uint64_t>(reciprocal);
  const Expr quotient = select(b == 1, a, cast<int32_t>(product >> cast<uint64_t>(shift)));
  return {quotient, a - quotient * b};
}

Buffers buffers_of(const Lowering& lowering) {
  const KernelGraph& kernel = lowering.kernel();
  std::set<int> shifted;
  for (const NodeId id : kernel.nodes_of<ir::Gather>()) {
    const Node gather = kernel.graph[id];
    AxisSet moving = gather.over;
    for (const auto& [loop, index] : indices_of(gather)) moving |= kernel.graph[index].axes;
    if (!contains(moving, 0)) continue;
    for (const NodeId source : kernel.graph.reachable({gather.args[0]})) {
      if (kernel.graph[source].is<ir::Load>())
        shifted.insert(kernel.graph[source].as<ir::Load>().slot);
    }
  }
  Buffers buffers;
  for (const auto& [index, name] : lowering.buffer_names()) {
    const Buffer& buffer = kernel.kernel.buffers[index];
    if (buffer.takes_16_bits) buffers.of_any_format.insert(name);
    if (buffer.dims.empty() || !contains(buffer.dims[0], 0) || shifted.contains(index)) continue;
    buffers.in_quads.insert(name);
    buffers.inner_extent = lowering.extent(0);
  }
  return buffers;
}

int vector_lanes(const Lowering& lowering) { return lowering.real().bits() == 32 ? kQuad : 1; }

Items::Items(Lowering& lowering, AxisSet loops, int lanes)
    : lowering_(&lowering), loops_(loops), lanes_(contains(loops, 0) ? lanes : 1) {
  Expr count = 1;
  Expr estimate = Expr(1.0);
  for (const int loop : members(loops)) {
    extents_.push_back(lowering.once(ceil_div(lowering.extent(loop), loop == 0 ? lanes_ : 1)));
    count *= extents_.back();
    estimate *= cast<double>(lowering.extent(loop));
  }
  for (size_t index = 1; index < extents_.size(); ++index) {
    Expr beyond = 1;
    for (size_t outer = index; outer < extents_.size(); ++outer) beyond *= extents_[outer];
    has_more_.push_back(lowering.once(min(beyond - 1, 1)));
  }
  // Loops that no one tensor has may multiply to more than the planner has checked.
  if (extents_.size() > 1) lowering.require(estimate <= Expr(0x1p31 - 0x1p20));
  count_ = lowering.once(count);
}

std::pair<Expr, Expr> Items::take_apart(const Expr& item, size_t index) const {
  if (index + 1 == extents_.size()) return {0, item};
  const Expr quotient = divide(*lowering_, item, extents_[index]).first * has_more_[index];
  return {quotient, item - quotient * extents_[index]};
}

void Items::place(Point& point, const Expr& item) const {
  Expr rest = min(item, count_ - 1);
  const std::vector<int> loops = members(loops_);
  for (size_t index = 0; index < loops.size(); ++index) {
    Expr position;
    std::tie(rest, position) = take_apart(rest, index);
    const Expr last = lowering_->extent(loops[index]) - 1;
    if (index == 0 && lanes_ > 1) position = min(position * lanes_ + lane(), last);
    point.at[loops[index]] = promise_clamped(position, 0, last);
  }
}

Point Items::at(const Expr& item) const {
  Point point;
  place(point, item);
  return point;
}

Expr Items::has(const Expr& item) const {
  if (lanes_ == 1) return item < count_;
  const Expr first = take_apart(min(item, count_ - 1), 0).second;
  const Expr length = lowering_->extent(0);
  return item < count_ &&
         (lowering_->once(length % lanes_) == 0 || first * lanes_ + lane() < length);
}

Grid::Grid(Lowering& lowering, const Items& items)
    : Grid(lowering.once(ceil_div(items.count(), lowering.knobs().block_threads)),
           lowering.knobs().block_threads) {}

Func Grid::shared(const std::vector<Expr>& values, int lanes) const {
  Func shared("shared");
  shared(lane(), thread(), block()) = Halide::Tuple(values);
  // With threads innermost, those of a warp meet in no bank.
  shared.compute_at(each_block_)
      .store_in(MemoryType::GPUShared)
      .reorder_storage(thread(), lane())
      .bound(lane(), 0, lanes)
      .bound(thread(), 0, threads_)
      .unroll(lane())
      .gpu_threads(thread());
  return shared;
}

void Grid::write(Func target, const Writes& writes) {
  // Outputs may share memory with inputs, so all values are computed before any is stored.
  Func results("results");
  results(lane(), turn(), thread(), block()) = Halide::Tuple(writes.values);

  Halide::RDom r({{0, writes.lanes}, {0, writes.turns}, {0, threads_}, {0, blocks_}}, "grid");
  const std::map<std::string, Expr> rvars = {{lane().name(), r[0]},
                                             {turn().name(), r[1]},
                                             {thread().name(), r[2]},
                                             {block().name(), r[3]}};
  // As a pure call it guards the reads too, which might race with another thread's store in place.
  r.where(marker(Halide::Bool(), kOpaque, strict(substitute(rvars, writes.condition)), true));
  std::vector<Expr> position;
  position.reserve(writes.position.size());
  for (const Expr& each : writes.position) position.push_back(substitute(rvars, each));
  target(position) = Halide::Tuple(parts(results(r[0], r[1], r[2], r[3])));

  const int index = target.num_update_definitions() - 1;
  Halide::Stage update = target.update(index);
  update.allow_race_conditions().gpu_blocks(r[3]).gpu_threads(r[2]);
  if (writes.lanes > 1) update.vectorize(r[0]);
  if (writes.reads_first) {
    const Halide::RVar all("all");
    update.split(r[1], all, r[1], writes.turns);
    keep_in_registers(results, Halide::LoopLevel(target, all), writes.lanes);
    results.bound(turn(), 0, writes.turns).unroll(turn());
  } else {
    keep_in_registers(results, Halide::LoopLevel(target, r[1]), writes.lanes);
  }
  if (is_const(writes.turns)) update.unroll(r[1]);
  if (first_write_) {
    update.compute_with(*first_write_);
    return;
  }
  first_write_.emplace(target, r[2], index + 1);
  each_block_.set(Halide::LoopLevel(target, r[3]));
  each_thread_.set(Halide::LoopLevel(target, r[2]));
}

void keep_in_registers(Func func, const Halide::LoopLevel& level, int lanes) {
  func.compute_at(level).store_in(MemoryType::Register).bound(lane(), 0, lanes);
  if (lanes > 1) func.vectorize(lane());
  for (int index = 0; index < func.num_update_definitions(); ++index) {
    std::vector<Halide::VarOrRVar> order{lane()};
    for (const Halide::RVar& term : func.rvars(index)) order.emplace_back(term);
    if (order.size() > 1) func.update(index).reorder(order);
    if (lanes > 1) func.update(index).vectorize(lane());
  }
}

Func device_array(const std::vector<Expr>& extents, const std::vector<Expr>& like) {
  const std::vector<Var> args(extents.size());
  std::vector<Expr> nothing;
  nothing.reserve(like.size());
  for (const Expr& value : like) nothing.push_back(Halide::undef(value.type()));
  Func array("array");
  array(args) = Halide::Tuple(nothing);
  array.compute_root();
  for (size_t dim = 0; dim < args.size(); ++dim) array.bound(args[dim], 0, extents[dim]);
  return array;
}

std::vector<Expr> extents_of(const Lowering& lowering, AxisSet loops) {
  std::vector<Expr> extents;
  for (const int loop : members(loops)) extents.push_back(lowering.extent(loop));
  return extents;
}

std::vector<std::vector<int>> unwritten_groups(const Lowering& lowering) {
  std::vector<std::vector<int>> groups = lowering.kernel().output_groups();
  std::erase_if(groups, [&](const std::vector<int>& group) { return lowering.has_output(group); });
  return groups;
}

void write_output(Lowering& lowering, const std::vector<int>& group,
                  const std::function<void(const Grid&, const Point&, int lanes)>& prepare) {
  const Items items(lowering, lowering.kernel().loops_of(group[0]), vector_lanes(lowering));
  const int threads = lowering.knobs().block_threads;
  const int turns = prepare || items.lanes() == 1 ? 1 : lowering.knobs().item_vectors;
  Grid grid(lowering.once(ceil_div(items.count(), threads * turns)), threads);
  const Expr first = block() * (threads * turns) + thread();
  // Beyond the end a thread repeats its own first item, which no other thread writes.
  const Expr later = first + turn() * threads;
  Point point = items.at(turns == 1 ? first : select(later < items.count(), later, first));
  if (prepare) prepare(grid, point, items.lanes());
  grid.write(lowering.declare_output(group),
             {lowering.position(group[0], point), lowering.results(group, point),
              first < items.count(), items.lanes(), turns, turns > 1});
}

void write_stage(Lowering& lowering, const Stage& stage, Grid& grid, const Writes& writes) {
  const Func array = device_array(extents_of(lowering, stage.axes), writes.values);
  grid.write(array, writes);
  lowering.provide(stage.nodes, array);
}

void place_stages(Lowering& lowering, const std::function<void(const Stage&)>& reduce) {
  for (const Stage& stage : find_stages(lowering.kernel())) {
    if (stage.kind == Stage::Kind::Reduce) reduce(stage);
    if (stage.kind != Stage::Kind::Adjoint) continue;
    for (const NodeId id : stage.nodes) provide_adjoint(lowering, id, spread_pure_vars);
  }
}

void spread_pure_vars(const Lowering& lowering, Func func) {
  const std::vector<Var> args = func.args();
  func.compute_root();
  spread(lowering, func, args);
  for (int index = 0; index < func.num_update_definitions(); ++index) {
    std::vector<Var> pure;
    for (size_t dim = 0; dim < args.size(); ++dim) {
      if (is_pure_arg(func, index, dim)) pure.push_back(args[dim]);
    }
    spread(lowering, func.update(index), pure);
  }
}

}  // namespace halograd::internal::gpu
