// Turns an op's definition into its descriptor and the list of kernels to compile.
#pragma once

#include "ops/dsl/record.h"
#include "ops/ir/orders.h"
#include "schedules/partition/partition.h"

namespace halograd::internal {

/// In the form of a compiler's message.
std::string error_in(const std::string& op, const std::string& location, const std::string& why);

/// The op, and then its rule ops. Errors name the op and its place in the source.
std::vector<PlannedOp> plan_op(const OpSource& op, const std::vector<Arithmetic>& arithmetics,
                               bool for_gpu = false);

/// An op that is a graph already, with its derivatives if it needs any.
PlannedOp plan_op(const OrderedOp& ordered);

}  // namespace halograd::internal
