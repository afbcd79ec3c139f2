// Loads a library of op definitions, plans each, and checks its derivatives with no kernels.
// Prints a line for each op: its name, then "passed", "refused" or "FAILED", then the reason.
#include <dlfcn.h>

#include <iostream>

#include "cli/check/check.h"
#include "cli/check/properties.h"
#include "generators/plan_op.h"
#include "generators/process/children.h"

namespace halograd::check {
namespace {

using namespace internal;

constexpr int kSeconds = 60;

std::string verdict(const OpSource& registered) {
  OpDescriptor descriptor;
  try {
    descriptor = plan_op(registered, {Arithmetic::F64})[0].descriptor;
  } catch (const DefinitionError& error) {
    return std::string("refused ") + error.what();
  }
  const LoadedOp op(std::move(descriptor), nullptr, {.name = "programs"});
  constexpr int kWanted = 3;
  constexpr int kMostSamples = 30;
  Random random(kDefaultSeed);
  int told = 0;
  for (int drawn = 0; drawn < kMostSamples && told < kWanted; ++drawn) {
    Sample sample(op, op.variants[0], DType::F64, {}, random);
    try {
      told += graphs_match_finite_differences(sample) ? 1 : 0;
    } catch (const Failure& failure) {
      throw Failure(failure.what() + (", for " + describe(op, sample.arguments)));
    }
  }
  if (told == 0) throw Failure("none of its samples is smooth and finite enough to tell");
  return "passed";
}

}  // namespace
}  // namespace halograd::check

int main(int argc, char** argv) {
  using namespace halograd;
  if (argc != 2 || dlopen(argv[1], RTLD_NOW) == nullptr) {
    std::cerr << (argc != 2 ? "usage: check_graphs LIBRARY" : dlerror()) << '\n';
    return 2;
  }
  for (const internal::OpSource& op : internal::registered_ops()) {
    const process::Outcome outcome = process::run_in_child([&] {
      process::allow_seconds(check::kSeconds);
      return check::verdict(op);
    });
    const bool failed = !outcome.failure.empty();
    std::cout << op.name << ' ' << (failed ? "FAILED " + outcome.failure : outcome.output) << '\n';
  }
}
