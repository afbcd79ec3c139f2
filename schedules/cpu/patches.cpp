#include "schedules/cpu/patches.h"

#include <bit>

#include "schedules/lowering/stages.h"

namespace halograd::internal {
namespace {

/// The image's loops in the order that its copy stores them: channels first.
std::vector<int> stored_order(const Lowering& lowering, NodeId image, AxisSet padded) {
  const Graph& graph = lowering.graph();
  AxisSet channels = 0;
  for (const NodeId id : graph.reachable({image})) {
    if (!graph[id].is<ir::Load>()) continue;
    const Buffer& buffer = lowering.kernel().kernel.buffers[graph[id].as<ir::Load>().slot];
    if (buffer.inner_stride == InnerStride::Unit) channels = buffer.dims[0];
  }
  const AxisSet loops = graph[image].axes;
  channels &= loops & ~padded;
  return joined(joined(members(channels), members(padded)), members(loops & ~channels & ~padded));
}

}  // namespace

Expr read_flat(const Func& func, const Expr& flat) {
  std::vector<Expr> at(func.dimensions(), 0);
  at[0] = unsafe_promise_clamped(flat, 0, 0);
  return func(at);
}

PaddedImage::PaddedImage(Lowering& lowering, NodeId image, const std::map<int, Span>& spans,
                         const Expr& fill) {
  AxisSet padded = 0;
  for (const auto& [loop, span] : spans) padded |= axis_bit(loop);
  std::map<int, Expr> positions;
  std::vector<Var> args;
  std::vector<Expr> extents;
  Expr stride = 1;
  Expr elements = Halide::cast<int64_t>(1);
  for (const int loop : stored_order(lowering, image, padded)) {
    args.push_back(Lowering::var(loop));
    extents.push_back(contains(padded, loop) ? spans.at(loop).length : lowering.extent(loop));
    if (contains(padded, loop)) positions[loop] = args.back() + spans.at(loop).first;
    strides_[loop] = stride;
    stride *= extents.back();
    elements *= Halide::cast<int64_t>(extents.back());
  }
  lowering.require(elements <= Halide::Int(32).max());

  copy_(args) =
      lowering.gather(image, positions, fill, Lowering::point(lowering.graph()[image].axes));
  copy_.compute_root();
  for (size_t dim = 0; dim < args.size(); ++dim) copy_.bound(args[dim], 0, extents[dim]);
  if (args.size() > 2) fuse_into_tasks(copy_, {args.begin() + 2, args.end()}, Var("task"));
  copy_.never_partition_all();
  const int lanes = lowering.knobs().lanes;
  copy_.specialize(extents[0] >= lanes)
      .vectorize(args[0], lanes, Halide::TailStrategy::ShiftInwards);
  // Few channels go a pixel after another, and the middle of each row needs no tests.
  if (args.size() > 2) copy_.reorder(args[1], args[0]).partition(args[1], Halide::Partition::Auto);
}

Patches::Patches(Lowering& lowering, NodeId gather, const std::vector<AxisSet>& groups) {
  struct Mover {
    int loop;
    int moves;
    Expr step;
  };
  const Graph& graph = lowering.graph();
  const Node node = graph[gather];
  Point point;
  std::map<int, PaddedImage::Span> spans;
  std::map<int, Expr> lowest;
  std::vector<Mover> movers;
  for (const auto& [loop, index] : indices_of(node)) {
    const std::vector<NodeId> window = graph[index].args;
    Expr length = 1;
    lowest[loop] = 0;
    for (const auto& [coordinate, factor] :
         {std::pair(window[0], window[2]), {window[1], window[4]}}) {
      const Mover& mover = movers.emplace_back(
          Mover{std::countr_zero(graph[coordinate].axes), loop, lowering.index(factor, point)});
      const Expr reach = mover.step * max(lowering.extent(mover.loop) - 1, 0);
      lowest[loop] += min(reach, 0);
      length += max(reach, -reach);
    }
    spans[loop] = {lowest[loop] - lowering.index(window[3], point), length};
  }
  image_ = std::make_unique<PaddedImage>(lowering, node.args[0], spans,
                                         lowering.value(gather_fill(node), point));
  const PaddedImage& image = *image_;
  for (const auto& [loop, first] : lowest) origin_ -= first * image.stride(loop);
  origin_ = lowering.once(origin_);
  for (const int loop : members(graph[node.args[0]].axes & ~node.over)) {
    movers.push_back({loop, loop, 1});
  }

  for (const AxisSet loops : groups) {
    Expr offset = 0;
    for (const Mover& mover : movers) {
      if (!contains(loops, mover.loop)) continue;
      offset += Lowering::var(mover.loop) * mover.step * image.stride(mover.moves);
    }
    Func& table = offsets_.emplace_back("offsets");
    if (loops == 0) continue;
    table(Lowering::vars(loops)) = offset;
    lowering.compute_whole(table, loops);
    table.vectorize(table.args()[0], lowering.knobs().lanes, Halide::TailStrategy::GuardWithIf)
        .never_partition_all();
  }
}

Expr Patches::at(const std::vector<Expr>& positions) const {
  Expr offset = origin_;
  for (size_t group = 0; group < offsets_.size(); ++group) {
    if (offsets_[group].defined()) offset += read_flat(offsets_[group], positions[group]);
  }
  return image_->at(offset);
}

}  // namespace halograd::internal
