// Draws attributes and shapes from a descriptor.
#pragma once

#include <optional>

#include "cli/check/random.h"
#include "runtime/shapes/bound_call.h"

namespace halograd::check {

enum class Extents : uint8_t {
  Small,
  Unit,     ///< Few dimensions, many of size 1.
  Empty,    ///< One extent is 0.
  Tails,    ///< Just past a multiple of the vector widths.
  Edges,    ///< Next to multiples of vectors, tiles and blocks, as far as the effort allows.
  Vectors,  ///< Like Edges, but right on multiples of a device's vectors.
  Large,    ///< Enough elements for several tasks.
  Route,    ///< Like Edges, where the condition of a route holds.
};

/// About the most points that the reference evaluates for one node.
double reference_work(const internal::Variant& variant, const internal::Binding& entry);

/// Arguments for which the shapes fit together, with every tensor in f32. The op's requirements may
/// still refuse them. `effort` multiplies the work that the reference may have to do.
std::optional<SpecArguments> draw_shapes(const internal::LoadedOp& op,
                                         const internal::Variant& variant, Extents extents,
                                         double effort, Random& random,
                                         internal::NodeId route = internal::kNone);

}  // namespace halograd::check
