// The compiler as one call. It takes any definitions, whoever made them.
#pragma once

#include "generators/emit.h"
#include "generators/targets.h"
#include "ops/dsl/record.h"

namespace halograd::internal {

struct Compiled {
  /// Each op is followed by its rule ops. Their kernels' entries count through each of `kernels`.
  std::vector<OpDescriptor> ops;
  KernelTables kernels;
  std::vector<std::filesystem::path> objects;     ///< They define those symbols.
  std::map<std::string, std::string> loop_nests;  ///< By symbol.
  std::string warnings;
};

/// Records, differentiates, partitions, schedules and compiles. It compiles only the kernels that
/// the target's folder lacks, each in a child process. Its errors name the op.
Compiled compile(const std::vector<OpSource>& definitions, const CompileTarget& target);

}  // namespace halograd::internal
