// What the Python package asks of the compiler, which runs as a program of its own.
#pragma once

#include "ops/ir/descriptor.h"

namespace halograd::internal {

struct OrderedKernel {
  int entry = kNone;
  int isa = 0;
  std::string symbol;  ///< Its object takes this name too.

  auto fields() { return std::tie(entry, isa, symbol); }
};

/// An op as a graph. Any steps that it has are found anew.
struct OrderedOp {
  std::string descriptor;
  bool has_vjp = false;
  bool takes_narrow_dtypes = false;
  std::vector<OrderedKernel> kernels;

  auto fields() { return std::tie(descriptor, has_vjp, takes_narrow_dtypes, kernels); }
};

struct CompilerOrder {
  std::string processors;
  std::vector<std::string> tables;
  std::string folder;  ///< For the results.
  std::vector<OrderedOp> ops;

  auto fields() { return std::tie(processors, tables, folder, ops); }
};

struct OfferedKernel {
  int entry = kNone;
  int isa = 0;
  std::string pattern;
  std::string identity;  ///< With one compiler, equal for kernels that have the same code.

  auto fields() { return std::tie(entry, isa, pattern, identity); }
};

/// An op that is partitioned, and the kernels that may be ordered for it.
struct Offer {
  std::string refusal;  ///< If there is one, there is nothing else.
  std::string descriptor;
  std::vector<OfferedKernel> kernels;

  auto fields() { return std::tie(refusal, descriptor, kernels); }
};

}  // namespace halograd::internal
