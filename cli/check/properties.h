// What must hold for every op. Each throws a Failure if it does not hold for the sample, and gives
// false if the sample cannot tell.
#pragma once

#include <functional>

#include "cli/check/sample.h"

namespace halograd::check {

// kernels.cpp
bool matches_reference(Sample& sample);
bool writes_only_its_outputs(Sample& sample);
bool works_in_place(Sample& sample);

// derivatives.cpp
bool jvp_is_transpose_of_vjp(Sample& sample);
bool composite_vjp_matches_kernels(Sample& sample);
bool vjp_needs_only_what_it_names(Sample& sample);

// finite_differences.cpp
bool vjp_matches_finite_differences(Sample& sample);
/// Both derivatives, with the reference in place of all kernels.
bool graphs_match_finite_differences(Sample& sample);
bool second_order_matches_finite_differences(Sample& sample);

// inference.cpp
bool infers_real_shapes(Sample& sample);

// odd_attributes.cpp
/// With an integer attribute far from its examples, the call is either refused or right.
enum class Verdict : uint8_t { Untried, Refused, Right };
Verdict try_odd_attribute(Sample& sample, const std::function<void()>& before_call);

// reproducibility.cpp
bool is_same_on_any_threads(Sample& sample);
bool is_same_each_time(Sample& sample);

// refusals.cpp
bool refuses_bad_arguments(Sample& sample);
bool refuses_one_bad_call(Sample& sample);
bool refuses_what_it_disclaims(Sample& sample);

/// The sum of the products of all elements, with the error that follows from theirs.
Cell inner_product(const Arrays& a, const Arrays& b);
/// Compares <vjp(g), v> with <g, jvp(v)>, as a property does.
bool are_transposes(const Cell& reverse, const Cell& forward);
/// `found`, with the errors of `bounds`.
Arrays with_errors(Arrays found, const Arrays& bounds);
Arrays flattened(const ArraySlots& slots);

}  // namespace halograd::check
