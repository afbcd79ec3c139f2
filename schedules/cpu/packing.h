// Copies one chunk of a contraction's operand into the order in which the register tile reads it.
#pragma once

#include <functional>

#include "schedules/lowering/lowering.h"

namespace halograd::internal {

/// An operand as a matrix, within the current chunk of the sum.
struct ChunkOperand {
  NodeId node;
  AxisSet own;     ///< The loops of its rows or columns.
  AxisSet summed;  ///< The loops of the terms.
  Expr length;     ///< The terms in a chunk.
  std::function<Point(const Expr& position, const Expr& term)> at;
  std::vector<Var> outer;  ///< What `at` depends on.
};

/// A Func of (lane, term, panel, outer...): `count` panels of `width` positions, from `first` on.
/// Positions past the end hold anything.
Func pack_panels(Lowering& lowering, const ChunkOperand& operand, const Expr& first,
                 const Expr& count, int width);

/// The same for a load that is dense along `own`. Each panel is computed by itself.
Func pack_bands(Lowering& lowering, const ChunkOperand& operand, const Expr& first, int width);

/// Where an element of an operand that is a load lies in memory.
Expr address_of(const Lowering& lowering, const ChunkOperand& operand, const Expr& position,
                const Expr& term);

/// Other types do not pay for the build time of more speed.
inline bool is_worth_speeding_up(const Lowering& lowering) {
  return lowering.real() == Halide::Float(32);
}

}  // namespace halograd::internal
