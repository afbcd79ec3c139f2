// Integer attributes that no example suggests: zero, negative, huge, or too many.
#include <algorithm>

#include "cli/check/expect.h"
#include "cli/check/properties.h"
#include "cli/check/reference.h"

namespace halograd::check {
namespace {

using namespace internal;

constexpr double kMostWork = 5e3;

int64_t odd_number(Random& random) {
  if (random.one_in(2)) return random.between(-3, 12);
  const int64_t large = random.one_in(4) ? INT64_MAX - random.between(0, 1)
                                         : (int64_t{1} << random.pick<int>({15, 30, 31, 32, 62})) +
                                               random.between(-1, 1);
  return random.one_in(3) ? -large - 1 : large;
}

/// False if the op has no such attribute.
bool change_attribute(Sample& sample) {
  const LoadedOp& op = sample.op.loaded();
  std::vector<int> candidates;
  for (int index = 0; index < std::ssize(op.parameters); ++index) {
    const ParameterKind kind = op.parameters[index].kind;
    // Any seed is valid, and the reference's integers have only 53 bits.
    if (op.parameters[index].seed) continue;
    if ((kind == ParameterKind::Integer || kind == ParameterKind::Integers) &&
        !sample.arguments[index].numbers.empty() && std::ranges::count(op.selectors, index) == 0)
      candidates.push_back(index);
  }
  if (candidates.empty()) return false;
  Random& random = sample.random;
  const int index = random.pick(candidates);
  std::vector<Sym>& numbers = sample.arguments[index].numbers;
  if (op.parameters[index].kind == ParameterKind::Integers && random.one_in(4)) {
    numbers.resize(numbers.size() + (random.one_in(2) ? 1 : -1), Sym(random.between(0, 2)));
  } else {
    numbers[random.below(numbers.size())] = Sym(odd_number(random));
  }
  return true;
}

}  // namespace

Verdict try_odd_attribute(Sample& sample, const std::function<void()>& before_call) {
  if (!change_attribute(sample)) return Verdict::Untried;
  before_call();
  const auto run = [&] { sample.op(to_tensors(sample.arguments)); };
  try {
    const BoundCall call = sample.bind();
    for (const Binding& entry : call.entries) {
      if (reference_work(sample.variant, entry) > kMostWork) return Verdict::Untried;
    }
    run();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Internal) throw;
    return Verdict::Refused;
  }
  if (!Reference().indices_are_in_range(sample.op.loaded(), sample.arguments))
    throw Failure("an index out of range raises no error");
  try {
    matches_reference(sample);
  } catch (const Error& error) {
    // A derivative may be beyond a limit that the call itself is within.
    if (error.kind() != ErrorKind::Unsupported) throw;
    return Verdict::Refused;
  }
  return Verdict::Right;
}

}  // namespace halograd::check
