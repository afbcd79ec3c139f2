// A route is a form that runs only if a condition on sizes and attributes holds. Plain draws seldom
// meet one, so some samples aim for it.
#pragma once

#include "runtime/shapes/binding.h"

namespace halograd::check {

/// The distinct conditions of the variant's routes.
std::vector<internal::NodeId> routes_of(const internal::Variant& variant);

/// How many of the op's requirements, and of the parts of the route's condition, do not hold.
int distance_to_route(const internal::Variant& variant, const internal::Binding& entry,
                      internal::NodeId route);

/// Whether some step of the call may run Winograd's algorithm.
bool may_take_winograd(const internal::Variant& variant, const internal::Binding& entry);

}  // namespace halograd::check
