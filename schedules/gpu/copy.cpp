#include "schedules/gpu/copy.h"

#include "schedules/gpu/grid.h"

namespace halograd::internal::gpu {
namespace {

constexpr int kCopyThreads = 256;

/// For a >= 0 and b > 0, which spares the GPU the handling of signs.
std::pair<Expr, Expr> quotient_and_rest(const Expr& a, const Expr& b) {
  using Halide::cast;
  const Expr quotient = cast<int32_t>(div_round_to_zero(cast<uint32_t>(a), cast<uint32_t>(b)));
  return {quotient, a - quotient * b};
}

/// The destination, with the source's extents.
Func declare_copy(Halide::ImageParam& source, Halide::Type type) {
  Func copy("copy");
  copy(std::vector<Var>(3)) = Halide::undef(type);
  for (int dim = 0; dim < 3; ++dim) {
    source.dim(dim).set_min(0).set_stride(Expr());
    copy.output_buffer().dim(dim).set_bounds(0, source.dim(dim).extent()).set_stride(Expr());
  }
  return copy;
}

/// What lies beyond the end repeats the last element.
std::vector<Expr> clamped(const Halide::ImageParam& source, std::vector<Expr> position) {
  for (int dim = 0; dim < 3; ++dim) {
    const Expr last = source.dim(dim).extent() - 1;
    position[dim] = promise_clamped(min(position[dim], last), 0, last);
  }
  return position;
}

}  // namespace

Func converted_copy(Halide::ImageParam source, const std::function<Expr(const Expr&)>& convert) {
  const Expr quads = ceil_div(source.width(), kQuad);
  const Expr count = quads * source.height() * source.channels();
  Grid grid(ceil_div(count, kCopyThreads), kCopyThreads);
  const auto [row, quad] = quotient_and_rest(grid.item(), quads);
  const auto [z, y] = quotient_and_rest(row, source.height());
  const std::vector<Expr> position = clamped(source, {quad * kQuad + lane(), y, z});
  const Expr value = convert(source(position));
  Func copy = declare_copy(source, value.type());
  grid.write(copy, {position, {value}, grid.item() < count, kQuad});
  return copy;
}

Func transposed_copy(Halide::ImageParam source) {
  constexpr int kSquareSide = 32;
  constexpr int kRows = kCopyThreads / kSquareSide;
  const Expr across = ceil_div(source.width(), kSquareSide);
  const Expr down = ceil_div(source.height(), kSquareSide);
  Grid grid(across * down * source.channels(), kCopyThreads);
  const auto [beyond, square_x] = quotient_and_rest(block(), across);
  const auto [z, square_y] = quotient_and_rest(beyond, down);
  const Expr left = square_x * kSquareSide;
  const Expr top = square_y * kSquareSide;

  const Var x("x");
  const Var y("y");
  Func square("square");
  square(y, x, block()) = source(clamped(source, {left + x, top + y, z}));
  const Var rows("rows");
  // The padding spreads a column over all banks.
  square.compute_at(grid.each_block())
      .store_in(Halide::MemoryType::GPUShared)
      .bound(x, 0, kSquareSide)
      .bound(y, 0, kSquareSide)
      .bound_storage(y, kSquareSide + 1)
      .split(x, rows, x, kRows)
      .fuse(y, x, thread())
      .reorder(rows, thread())
      .unroll(rows)
      .gpu_threads(thread());

  const Expr column = thread() % kSquareSide;
  const Expr row = turn() * kRows + thread() / kSquareSide;
  Func copy = declare_copy(source, source.type());
  grid.write(copy, {clamped(source, {left + column, top + row, z}),
                    {square(row, column, block())},
                    left + column < source.width() && top + row < source.height(),
                    1,
                    kSquareSide / kRows});
  return copy;
}

}  // namespace halograd::internal::gpu
