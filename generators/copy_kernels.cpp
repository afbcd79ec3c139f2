#include "generators/copy_kernels.h"

#include <fstream>

#include "generators/device_kernels.h"
#include "generators/kernel_store.h"
#include "generators/kernel_target.h"
#include "halograd/dtype.h"
#include "ops/ir/descriptor.h"
#include "schedules/cpu/transposed_square.h"
#include "schedules/gpu/copy.h"
#include "schedules/passes/passes.h"
#include "schedules/passes/prefetch.h"
#include "schedules/passes/storage_casts.h"
#include "schedules/schedule.h"

namespace halograd::internal {
namespace {

using Halide::TailStrategy;

/// Other pairs pass through the type in which one side is computed.
bool is_direct(DType from, DType to) {
  const auto computed = [](DType dtype) { return compute_dtype(dtype) == dtype; };
  return compute_dtype(from) == to || compute_dtype(to) == from ||
         (computed(from) && (computed(to) || to == DType::Bool));
}

void compile(const Func& copy, const Halide::ImageParam& source, const std::string& symbol,
             const Halide::Target& target, const std::string& stem) {
  Halide::Pipeline pipeline(copy);
  trust_planner(pipeline, target, {}, false);
  if (target.has_gpu_feature()) {
    const DeviceKernel kernel{"copy"};
    prepare_for_device(pipeline, kernel, target);
    return compile_for_device(pipeline, symbol + target.to_string(), kernel, stem,
                              [&] { return pipeline.compile_to_module({source}, symbol, target); });
  }
  compile_or_reuse(pipeline, symbol + target.to_string(), stem, [&] {
    pipeline.compile_to_object(stem + ".o", {source}, symbol, target);
    std::ofstream(stem + ".txt") << "copy\n";
  });
}

/// The destination is dense along loop 0 and the source along loop 1. The squares at the edges
/// overlap.
void compile_transposition(DType dtype, const std::string& symbol, const Halide::Target& target,
                           const std::string& stem) {
  // A task has a few squares along the shorter dimension, and long runs along the other.
  constexpr int kFew = 4;
  constexpr int kRun = 16;
  const int side = element_size(dtype) == 8 ? kTransposedSide / 2 : kTransposedSide;
  Halide::ImageParam source(storage_type_of(dtype), 3, "source");
  if (target.has_gpu_feature())
    return compile(gpu::transposed_copy(source), source, symbol, target, stem);
  const Var lane("lane"), line("line"), x("x"), y("y"), z("z");  // NOLINT
  Func copy("copy");
  copy(x, y, z) = Halide::undef(source.type());
  for (int dim = 0; dim < 3; ++dim) {
    source.dim(dim).set_min(0).set_stride(dim == 1 ? Expr(1) : Expr());
    copy.output_buffer().dim(dim).set_min(0);
  }
  const auto extent = [&](int dim) { return copy.output_buffer().dim(dim).extent(); };
  const Expr is_wide = extent(0) > extent(1);
  const Expr shorter = ceil_div(min(extent(0), extent(1)), side);
  const Expr longer = ceil_div(max(extent(0), extent(1)), side);
  const Expr slabs = max(1, ceil_div(shorter, kFew));
  const Expr runs = max(1, ceil_div(longer, kRun));
  const auto square_at = [&](const Expr& along, const Expr& across, const Expr& task) {
    return std::pair(task % slabs * kFew + across, task / slabs % runs * kRun + along);
  };
  const auto corner_at = [&](const Expr& along, const Expr& across, const Expr& task) {
    const auto [in_shorter, in_longer] = square_at(along, across, task);
    return std::array{min(select(is_wide, in_longer, in_shorter) * side, extent(0) - side),
                      min(select(is_wide, in_shorter, in_longer) * side, extent(1) - side),
                      task / slabs / runs};
  };
  Func square("square");
  const std::array from = corner_at(x, y, z);
  square(lane, line, x, y, z) = source(from[0] + line, from[1] + lane, from[2]);
  TransposedSquare transposed_square(square, side);

  Halide::RDom r({{0, side}, {0, side}, {0, kRun}, {0, kFew}, {0, slabs * runs * extent(2)}});
  const auto& [column, row, along, across, task] = std::tuple(r[0], r[1], r[2], r[3], r[4]);
  r.where(square_at(along, across, task).first < shorter);
  r.where(square_at(along, across, task).second < longer);
  const std::array to = corner_at(along, across, task);
  // A square touches more lines than the processor can follow.
  constexpr int kAhead = 2;
  const Expr left = to[0] + select(is_wide, kAhead * side, 0);
  const Expr top = to[1] + select(is_wide, 0, kAhead * side);
  copy(to[0] + column, to[1] + row, to[2]) = after_prefetch(
      address_in(source.parameter(), {left + row, top, to[2]}),
      after_prefetch(address_in(copy.output_buffer().parameter(), {left, top + row, to[2]}),
                     transposed_square.at(column, row, {along, across, task})));
  const Halide::RVar rows("rows");
  const Halide::RVar in_turn("in_turn");
  copy.update()
      .allow_race_conditions()
      .split(row, rows, in_turn, 4)
      .vectorize(column)
      .unroll(in_turn)
      .parallel(task)
      .never_partition_all();
  transposed_square.compute_at(Halide::LoopLevel(copy, along));
  compile(copy, source, symbol, target, stem);
}

/// Weaves the few lines along loop 1 into one, as the planes of an image into its pixels.
void compile_weaving(DType dtype, const std::string& symbol, const Halide::Target& target,
                     const std::string& stem) {
  constexpr int kTaskLength = 8192;
  const Var x("x"), y("y"), z("z"), lane("lane"), slab("slab"), row("row"), task("task");  // NOLINT
  Halide::ImageParam source(storage_type_of(dtype), 3, "source");
  Func copy("copy");
  copy(x, y, z) = source(x, y, z);
  Halide::OutputImageParam destination = copy.output_buffer();
  for (int dim = 0; dim < 3; ++dim) {
    source.dim(dim).set_min(0).set_stride(dim == 0 ? Expr(1) : Expr());
    destination.dim(dim).set_min(0).set_stride(dim == 1 ? Expr(1) : Expr());
  }
  const Expr length = max(1, destination.dim(0).extent());
  copy.split(x, x, lane, kWovenRun, TailStrategy::ShiftInwards)
      .split(x, slab, x, min(ceil_div(length, kWovenRun), kTaskLength / kWovenRun),
             TailStrategy::GuardWithIf)
      .split(z, z, row, clamp(kTaskLength / length, 1, max(1, destination.dim(2).extent())),
             TailStrategy::GuardWithIf)
      .reorder(lane, y, x, row, slab, z)
      .fuse(slab, z, task)
      .parallel(task)
      .never_partition_all();
  for (int lines = 2; lines <= kMostWoven; ++lines) {
    const Var line("line");
    copy.specialize(destination.dim(0).stride() == lines && destination.dim(1).extent() == lines)
        .split(y, y, line, lines, TailStrategy::GuardWithIf)
        .vectorize(lane)
        .unroll(line);
  }
  compile(copy, source, symbol, target, stem);
}

/// Loop 0 is the destination's densest, and loop 1 the source's if that is another.
void compile_copy(DType from, DType to, const std::string& symbol, const Halide::Target& target,
                  const std::string& stem) {
  constexpr int kTile = 16;
  constexpr int kTaskElements = 16384;
  const Var x("x"), y("y"), z("z"), lane("lane"), row("row"), slab("slab"), task("task");  // NOLINT
  Halide::ImageParam source(storage_type_of(from), 3, "source");
  if (target.has_gpu_feature()) {
    const auto converted = [&](const Expr& element) {
      return cast_stored(element, from, to, target);
    };
    return compile(gpu::converted_copy(source, converted), source, symbol, target, stem);
  }
  Func copy("copy");
  copy(x, y, z) = cast_stored(source(x, y, z), from, to, target);
  Halide::OutputImageParam destination = copy.output_buffer();
  for (int dim = 0; dim < 3; ++dim) {
    source.dim(dim).set_min(0).set_stride(Expr());
    destination.dim(dim).set_min(0).set_stride(Expr());
  }

  const Expr width = max(1, destination.dim(0).extent());
  const Expr with_all_rows = kTaskElements / kTile / max(1, destination.dim(1).extent());
  const Expr tiles = clamp(ceil_div(width, kTile), 1,
                           select(source.dim(0).stride() <= 1 && destination.dim(0).stride() <= 1,
                                  kTaskElements / kTile, max(4, with_all_rows)));
  const Expr rows = max(1, min(kTaskElements / kTile / tiles, destination.dim(1).extent()));
  copy.split(x, x, lane, kTile, TailStrategy::GuardWithIf)
      .split(x, slab, x, tiles, TailStrategy::GuardWithIf)
      .split(y, y, row, rows, TailStrategy::GuardWithIf)
      .reorder(lane, x, row, slab, y, z)
      .fuse(slab, y, task)
      .fuse(task, z, task)
      .parallel(task)
      .never_partition_all();
  const Expr dense = destination.dim(0).stride() == 1 && width >= kTile;
  copy.specialize(dense && source.dim(0).stride() == 1).vectorize(lane);
  if (from == to) {
    for (const int stride : {-1, 0, 2, 3, 4})
      copy.specialize(dense && source.dim(0).stride() == stride).vectorize(lane);
    copy.specialize(dense).vectorize(lane);
  }

  compile(copy, source, symbol, target, stem);
}

/// The integer type as wide as `dtype`, whose copy kernel serves it too.
DType same_size_integer(DType dtype) {
  for (const DType integer : {DType::U8, DType::I16, DType::I32}) {
    if (element_size(integer) == element_size(dtype)) return integer;
  }
  return DType::I64;
}

}  // namespace

std::vector<std::string> add_copy_kernels(KernelCache& cache, const std::string& target) {
  std::vector<std::string> symbols;
  for (const DType source : kAllDTypes) {
    for (const DType destination : kAllDTypes) {
      symbols.emplace_back();
      if (source != destination && !is_direct(source, destination)) continue;
      const DType from = source == destination ? same_size_integer(source) : source;
      const DType to = source == destination ? from : destination;
      const std::string name = std::string("copy_") + dtype_name(from) + "_" + dtype_name(to);
      symbols.back() =
          cache.add(name, name + target, [=](const std::string& symbol, const std::string& stem) {
            compile_copy(from, to, symbol, kernel_target(target), stem);
          });
    }
  }
  const auto add_by_size = [&](const std::string& job, auto compile_for) {
    for (const DType dtype : kAllDTypes) {
      const DType moved = same_size_integer(dtype);
      const std::string name = job + dtype_name(moved);
      symbols.push_back(
          cache.add(name, name + target, [=](const std::string& symbol, const std::string& stem) {
            compile_for(moved, symbol, kernel_target(target), stem);
          }));
    }
  };
  add_by_size("transpose_", compile_transposition);
  if (!Halide::Target(target).has_gpu_feature()) add_by_size("weave_", compile_weaving);
  return symbols;
}

}  // namespace halograd::internal
