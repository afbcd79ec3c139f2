// An op's kernels, and how to call them. See descriptor.h before changing a struct.
#pragma once

#include <string>

#include "ops/ir/node.h"

namespace halograd::internal {

/// A kernel's loop. The planner merges the dimensions of `axes` into the loops that name them.
struct Loop {
  AxisSet axes = 0;
  bool ordered = false;  ///< Its coordinate is used, so dimensions merge in row-major order only.

  auto fields() { return std::tie(axes, ordered); }
};

/// A device's kernels take any stride. There this only tells which is fast.
enum class InnerStride : uint8_t {
  Any,
  Unit,
  UnitOrSplat,  ///< 1, or 0 with each value repeated kSplatLength times in memory.
};
constexpr int kSplatLength = 64;
/// The kernels that transpose need this many elements along both dimensions.
constexpr int kTransposedSide = 16;

struct Buffer {
  int slot = kNone;
  std::vector<AxisSet> dims;  ///< For each dimension, the loops that it spans.
  InnerStride inner_stride = InnerStride::Any;
  bool written = false;
  bool takes_16_bits = false;  ///< The f32 kernel converts f16 and bf16 itself.

  auto fields() { return std::tie(slot, dims, inner_stride, written, takes_16_bits); }
};

/// The types that kernels compute in.
enum class Arithmetic : uint8_t { F32, F64, I64 };
constexpr int kArithmetics = 3;

/// The kernel reaches `axis` through the loop of another, `step` positions at a time.
struct StridedAxis {
  int axis = kNone;
  int looped = kNone;
  NodeId step = kNone;

  auto fields() { return std::tie(axis, looped, step); }
};

/// What a kernel returns if it met a value that is not finite, and only a plain form may go on.
constexpr int kDeclined = 1;

/// One way to run a step. Its arguments: a context, each loop's extent, `scalars`, `buffers`.
struct Kernel {
  std::string pattern;
  std::vector<Loop> loops;  ///< Innermost first.
  std::vector<NodeId> scalars;
  std::vector<Buffer> buffers;  ///< Those that are read come first.
  int lead = 0;                 ///< The buffer whose strides order the dimensions.
  bool in_place = false;        ///< An output may be the very memory of an input.
  std::vector<int> entries = std::vector<int>(kArithmetics, kNone);
  /// Makes the form a route: it is valid only if this holds, and then goes before the plain forms.
  NodeId when = kNone;
  bool may_decline = false;
  std::vector<StridedAxis> strided_axes;

  auto fields() {
    return std::tie(pattern, loops, scalars, buffers, lead, in_place, entries, when, may_decline,
                    strided_axes);
  }
};

/// Terms whose position along the axis `column` is beyond that along `row` add nothing to a result.
struct Triangle {
  int row = kNone;
  int column = kNone;
  NodeId when = kNone;  ///< Always, if kNone.

  auto fields() { return std::tie(row, column, when); }
};

/// Computes some slots. The planner picks the form that fits the tensors' strides.
struct Step {
  std::vector<int> reads;
  std::vector<int> writes;
  std::vector<Kernel> forms;  ///< Empty if the step only copies or sorts what it reads.
  NodeId sorts = kNone;       ///< A Sorted node.
  /// The program runs on one block of these axes at a time, so that its temporaries stay small.
  AxisSet blocked = 0;
  /// An axis along which all forms may run in pieces, so that their copies stay in cache.
  int pieces = kNone;
  Triangle triangle;  ///< Of a blocked program.
  /// A masked contraction multiplies its masked terms by zero, which gives NaN beside an infinity.
  /// These forms then compute each NaN of the result again, without those terms.
  std::vector<Kernel> repair;
  /// If there are any, their one result is NaN whenever the repair is needed.
  std::vector<Kernel> alarm;

  auto fields() {
    return std::tie(reads, writes, forms, sorts, blocked, pieces, triangle, repair, alarm);
  }
};
using Steps = std::vector<Step>;

}  // namespace halograd::internal
