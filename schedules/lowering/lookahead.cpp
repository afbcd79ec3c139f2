#include "schedules/lowering/lookahead.h"

#include <algorithm>

#include "schedules/lowering/stages.h"
#include "schedules/passes/prefetch.h"

namespace halograd::internal {
namespace {

constexpr int kLineBytes = 64;

std::vector<Prefetch> of_buffers(const KernelGraph& kernel, bool written, AxisSet loops,
                                 const std::map<int, Expr>& ahead) {
  std::vector<Prefetch> found;
  for (int index = 0; index < std::ssize(kernel.values); ++index) {
    const Buffer& buffer = kernel.kernel.buffers[index];
    if (buffer.written == written && kernel.loops_of(index) == loops &&
        buffer.inner_stride != InnerStride::Any &&
        kernel.buffer_types[index] != ValueType::Boolean) {
      found.push_back({index, ahead});
    }
  }
  return found;
}

}  // namespace

int near_ahead(const Lowering& lowering) {
  constexpr int kBytes = 4096;
  return kBytes / lowering.real().bytes();
}

std::vector<Prefetch> of_inputs(const KernelGraph& kernel, AxisSet loops,
                                const std::map<int, Expr>& ahead) {
  return of_buffers(kernel, false, loops, ahead);
}

std::vector<Prefetch> of_outputs(const KernelGraph& kernel, AxisSet loops,
                                 const std::map<int, Expr>& ahead) {
  return of_buffers(kernel, true, loops, ahead);
}

Expr with_prefetches(const Lowering& lowering, const std::vector<Prefetch>& prefetches,
                     const Point& point, int width, Expr value) {
  for (const auto& [index, ahead] : prefetches) {
    const bool is_real = lowering.kernel().buffer_types[index] == ValueType::Real;
    const int bytes = is_real ? lowering.real().bytes() : Halide::Int(64).bytes();
    Point there{point.at};
    for (const auto& [loop, distance] : ahead) there.at[loop] += distance;
    const Expr address = lowering.address(index, lowering.position(index, there));
    for (int offset = 0; offset < width * bytes; offset += kLineBytes)
      value = after_prefetch(address + offset, value);
  }
  return value;
}

Func define_output(Lowering& lowering, const std::vector<int>& group,
                   const std::vector<Prefetch>& prefetches, int width) {
  const AxisSet loops = lowering.kernel().loops_of(group[0]);
  Point point = Lowering::point(loops);
  // Halide takes a guarded tail lane by lane if it prefetches, so a Func of its own does that.
  const std::vector<Var> args = Lowering::vars(loops);
  Point start = point;
  start.at[0] = args[0] * width;
  Func requests("requests");
  requests(args) = with_prefetches(lowering, prefetches, start, width, 0);
  std::vector<Expr> at = as_exprs(args);
  at[0] /= width;
  for (const int buffer : group) lowering.value(lowering.kernel().values[buffer], point);
  Expr& first = point.memo[lowering.kernel().values[group[0]]];
  using Halide::Internal::Call;
  first = Call::make(first.type(), Call::return_second, {requests(at), first}, Call::PureIntrinsic);

  Func output = lowering.define_output(group, args, point);
  requests.compute_at(output, vector_loop());
  for (const Var& arg : args) requests.bound_extent(arg, 1);
  return output;
}

}  // namespace halograd::internal
