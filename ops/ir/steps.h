// An op's kernels, and how to call them. See descriptor.h before changing a struct.
#pragma once

#include <algorithm>
#include <string>

#include "ops/ir/node.h"

namespace halograd::internal {

/// A kernel's loop. The planner merges the dimensions of `axes` into the loops that name them.
struct Loop {
  AxisSet axes = 0;
  bool ordered = false;  ///< Its coordinate is used, so dimensions merge in row-major order only.
  int fixed = 0;         ///< Unless it is 0, the only extent that the kernel takes.

  auto fields() { return std::tie(axes, ordered, fixed); }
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
/// Those that weave lines into one take this many at most, and need this length.
constexpr int kMostWoven = 4;
constexpr int kWovenRun = 32;

struct Buffer {
  int slot = kNone;
  std::vector<AxisSet> dims;  ///< For each dimension, the loops that it spans.
  InnerStride inner_stride = InnerStride::Any;
  bool written = false;
  bool takes_16_bits = false;          ///< The f32 kernel converts f16 and bf16 itself.
  bool takes_bytes = false;            ///< And u8 and i8.
  bool takes_narrow_integers = false;  ///< The i64 kernel converts all integers, and bool.
  bool holds_pairs = false;            ///< Each f32 is the bits of two bf16. See Kernel::paired.
  /// The kernel packs it once, into memory that its context keeps. See Slot::is_frozen.
  bool is_kept = false;

  auto fields() {
    return std::tie(slot, dims, inner_stride, written, takes_16_bits, takes_bytes,
                    takes_narrow_integers, holds_pairs, is_kept);
  }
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
  int lookups = 0;  ///< About how many times it reads or writes an element by itself, for each one.
  bool updates = false;      ///< It changes some elements of its result. See Step::base.
  bool aligns = false;       ///< The route needs each of `strided_axes` to have its loop's shape.
  bool is_optional = false;  ///< The route gives way to a plain form that needs fewer copies.
  /// If set, it is the twin of another form, and each term of its sum is a pair of neighbours along
  /// one of these axes. Only some processors have it.
  AxisSet paired = 0;

  auto fields() {
    return std::tie(pattern, loops, scalars, buffers, lead, in_place, entries, when, may_decline,
                    strided_axes, lookups, updates, aligns, is_optional, paired);
  }
};

/// Where `condition`, of positions along two axes, is `masked`, terms add nothing to any result.
struct Mask {
  int row = kNone;
  int column = kNone;
  NodeId condition = kNone;
  bool masked = true;

  auto fields() { return std::tie(row, column, condition, masked); }
};

/// Computes some slots. The planner picks the form that fits the tensors' strides.
struct Step {
  std::vector<int> reads;
  std::vector<int> writes;
  std::vector<Kernel> forms;  ///< Empty if the step only copies or sorts what it reads.
  NodeId sorts = kNone;       ///< A Sorted node.
  /// The steps of a phase run together, on one block of these axes at a time. So the temporaries
  /// that only they read stay small.
  AxisSet blocked = 0;
  /// An axis along which all forms may run in pieces, so that their copies stay in cache.
  int pieces = kNone;
  Mask mask;  ///< Of a blocked phase.
  /// A masked contraction multiplies its masked terms by zero, which gives NaN beside an infinity.
  /// These forms then compute each NaN of the result again, without those terms.
  std::vector<Kernel> repair;
  /// If there are any, their one result is NaN whenever the repair is needed.
  std::vector<Kernel> alarm;
  int phase = 0;
  /// Phases that agree in this take the same blocks. A temporary that each computes then has the
  /// same bits in all, which a comparison with its extreme needs.
  int blocks_of = 0;
  /// If set, the result starts as this slot, which may be its very memory, and the forms update it.
  int base = kNone;

  auto fields() {
    return std::tie(reads, writes, forms, sorts, blocked, pieces, mask, repair, alarm, phase,
                    blocks_of, base);
  }
};
using Steps = std::vector<Step>;

/// The steps of `program` that the `wanted` slots need, in order, if the `known` ones are at hand.
inline std::vector<const Step*> needed_steps(const Steps& program, std::vector<int> wanted,
                                             const std::vector<int>& known = {}) {
  std::vector<const Step*> steps;
  for (auto step = program.rbegin(); step != program.rend(); ++step) {
    // Several phases may each compute a temporary.
    const auto is_written = [&](int slot) { return std::ranges::count(step->writes, slot) != 0; };
    if (std::erase_if(wanted, is_written) == 0) continue;
    std::ranges::copy_if(step->reads, std::back_inserter(wanted), [&](int slot) {
      return !is_written(slot) && std::ranges::count(known, slot) == 0;
    });
    steps.insert(steps.begin(), &*step);
  }
  return steps;
}

/// A temporary that the forward pass can keep for the VJP, which else computes it again.
struct Residual {
  int slot = kNone;
  NodeId when = kNone;  ///< Whether that is worth its memory. Always, if kNone.

  auto fields() { return std::tie(slot, when); }
};

}  // namespace halograd::internal
