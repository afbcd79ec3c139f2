#pragma once

#include <map>
#include <string>

namespace halograd::check {

/// The value of an expression that Sym::text() wrote, given that of each symbol in it.
double evaluate_text(const std::string& text, const std::map<std::string, double>& symbols);

}  // namespace halograd::check
