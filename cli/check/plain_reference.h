// The reference for an op in plain Halide, which has no graph to evaluate: its own f64 kernels,
// which are unscheduled, on dense tensors.
#pragma once

#include "cli/check/array.h"

namespace halograd::check {

bool uses_plain_halide(const internal::BoundCall& call);

Arrays plain_forward(const internal::BoundCall& call, const ArrayArguments& arguments);
ArraySlots plain_vjp(const internal::BoundCall& call, const ArrayArguments& arguments,
                     const Arrays& cotangents);
Arrays plain_jvp(const internal::BoundCall& call, const ArrayArguments& arguments,
                 const ArraySlots& tangents);

}  // namespace halograd::check
