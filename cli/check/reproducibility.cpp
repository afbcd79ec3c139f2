// The same call gives the same bits.
#include <algorithm>
#include <bit>

#include "cli/check/expect.h"
#include "cli/check/properties.h"
#include "cli/check/scoped_thread_count.h"

namespace halograd::check {
namespace {

using Results = std::vector<std::pair<std::string, Tensor>>;

struct Seeds {
  explicit Seeds(Sample& sample) {
    if (!sample.is_differentiable()) return;
    cotangents = as_slots(to_tensors(sample.draw_cotangents()));
    tangents = to_tensors(sample.draw_tangents());
  }

  Slots cotangents;
  Slots tangents;
};

Results run_all(const Sample& sample, const Seeds& seeds) {
  Results results;
  const auto keep = [&](const std::string& what, const std::vector<std::string>& names,
                        const Slots& slots) {
    for (size_t slot = 0; slot < slots.size(); ++slot) {
      for (const Tensor& tensor : slots[slot]) results.emplace_back(what + names[slot], tensor);
    }
  };
  const Op& op = sample.op;
  const Arguments arguments = to_tensors(sample.arguments);
  const Slots outputs = as_slots(op(arguments));
  keep("the output ", op.output_names(), outputs);
  Slots states(arguments.size());
  for (size_t parameter = 0; parameter < arguments.size(); ++parameter) {
    const internal::Slot* slot = sample.slot_of(parameter);
    if (slot != nullptr && slot->role == internal::Role::State)
      states[parameter] = arguments[parameter].tensors;
  }
  keep("the state ", op.argument_names(), states);
  if (!sample.is_differentiable()) return results;
  keep("the gradient of ", op.argument_names(), op.vjp(arguments, outputs, seeds.cotangents));
  if (sample.has_jvp())
    keep("the tangent of ", op.output_names(), op.jvp(arguments, outputs, seeds.tangents));
  return results;
}

bool same_bits(const Tensor& a, const Tensor& b) {
  const auto bits = [](const Cell& cell) { return std::bit_cast<uint64_t>(cell.value); };
  return std::ranges::equal(to_array(a).cells, to_array(b).cells, {}, bits, bits);
}

void expect_same_bits(const Results& found, const Results& expected, const std::string& when) {
  for (size_t at = 0; at < expected.size(); ++at) {
    if (!same_bits(found.at(at).second, expected[at].second))
      throw Failure(expected[at].first + " has other bits " + when);
  }
}

}  // namespace

bool is_same_on_any_threads(Sample& sample) {
  const Seeds seeds(sample);
  const auto run_on = [&](int threads) {
    const ScopedThreadCount count(threads);
    return run_all(sample, seeds);
  };
  const Results expected = run_on(1);
  for (const int threads : {2, static_cast<int>(sample.random.between(3, 12))}) {
    expect_same_bits(run_on(threads), expected,
                     "on " + std::to_string(threads) + " threads than on one");
  }
  return true;
}

bool is_same_each_time(Sample& sample) {
  const Seeds seeds(sample);
  const Results expected = run_all(sample, seeds);
  expect_same_bits(run_all(sample, seeds), expected, "the second time");
  return true;
}

}  // namespace halograd::check
