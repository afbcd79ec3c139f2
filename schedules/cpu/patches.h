// The windows of an image as a matrix that is never built. The image is copied once with its
// padding, and an element's address is an offset for its row plus an offset for its column.
#pragma once

#include <memory>

#include "schedules/lowering/lowering.h"

namespace halograd::internal {

/// Element `flat` of a dense Func that is computed whole, whatever its number of dimensions.
Expr read_flat(const Func& func, const Expr& flat);

/// A dense copy of a node with zeros or another fill around it, computed up front.
class PaddedImage {
 public:
  /// The stretch of a loop that the copy holds, which may reach outside the node.
  struct Span {
    Expr first;
    Expr length;
  };

  PaddedImage(Lowering& lowering, NodeId image, const std::map<int, Span>& spans, const Expr& fill);

  /// How far apart the elements along a loop lie.
  [[nodiscard]] Expr stride(int loop) const { return strides_.at(loop); }
  /// Offset 0 is at the first element of each span.
  [[nodiscard]] Expr at(const Expr& offset) const { return read_flat(copy_, offset); }

 private:
  Func copy_{"padded"};
  std::map<int, Expr> strides_;
};

/// The values of a gather through windows.
class Patches {
 public:
  /// Each of `groups` is a set of loops that at() takes a flat position for.
  Patches(Lowering& lowering, NodeId gather, const std::vector<AxisSet>& groups);

  [[nodiscard]] Expr at(const std::vector<Expr>& positions) const;

 private:
  std::unique_ptr<PaddedImage> image_;
  Expr origin_ = 0;
  std::vector<Func> offsets_;
};

}  // namespace halograd::internal
