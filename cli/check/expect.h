// Assertions for the checks. Each throws a Failure that starts with `what`.
#pragma once

#include <functional>

#include "cli/check/array.h"

namespace halograd::check {

std::string number_text(double value);

/// `found` may be off by the errors of both. NaN and infinities must match.
void expect_close(const std::string& what, const Array& found, const Array& expected);
/// By output.
void expect_close(const std::string& what, const Op& op, const Arrays& found,
                  const Arrays& expected);
/// By argument.
void expect_close(const std::string& what, const Op& op, const ArraySlots& found,
                  const ArraySlots& expected);
/// The tensor arguments after a call.
void expect_arguments(const Op& op, const Arguments& found, const ArrayArguments& expected);

/// Gives the error that `action` throws.
Error expect_error(const std::string& what, const std::function<void()>& action);

}  // namespace halograd::check
