// The axes of images of one to three dimensions.
#pragma once

#include "halograd/dsl.h"

namespace halograd::dsl {

/// The last `dims` of D, H and W, each behind `prefix`.
inline Axes image_axes(Op& op, int dims, const std::string& prefix) {
  Axes axes;
  for (const char letter : std::string("DHW").substr(3 - dims))
    axes.push_back(op.axis(prefix + letter));
  return axes;
}

inline Shape behind(Shape first, const Axes& rest) {
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

}  // namespace halograd::dsl
