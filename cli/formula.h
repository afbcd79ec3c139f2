// A variant's graph as text.
#pragma once

#include <string>
#include <vector>

#include "ops/ir/descriptor.h"

namespace halograd::cli {

/// As in "weight[groups*Cout, Cin, KH, KW]".
std::string slot_text(const internal::Variant& variant, int slot);

/// An expression of sizes and attributes, on one line.
std::string scalar_text(const internal::OpDescriptor& op, const internal::Variant& variant,
                        internal::NodeId id);

/// An assignment for the size of each of `axes` that is computed.
std::vector<std::string> size_lines(const internal::OpDescriptor& op,
                                    const internal::Variant& variant, internal::AxisSet axes);

/// An assignment for each slot, after those of the reductions and shared values that they use.
std::vector<std::string> formula_lines(const internal::OpDescriptor& op,
                                       const internal::Variant& variant,
                                       const std::vector<int>& slots);

}  // namespace halograd::cli
