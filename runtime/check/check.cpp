#include "runtime/check/check.h"

#include <algorithm>
#include <array>
#include <span>

#include "runtime/check/properties.h"
#include "runtime/check/routes.h"

namespace halograd::check {
namespace {

using internal::LoadedOp;

/// The dtypes in which a check runs, of those that the op takes.
enum class Dtypes : uint8_t {
  All,
  Floating,
  OneOfEachKind,  ///< Each arithmetic, and a dtype that is converted to and from it.
  Mixable,        ///< Those that may stand beside others in a call.
  MixableFloating,
  F32,
  F64,
};

struct Check {
  const char* name;
  bool (*holds)(Sample&);
  Dtypes dtypes;
  size_t samples;  ///< At least one goes to each variant. For routes, as many go to each.
  Style style;
};

constexpr Style kPlain{};
constexpr Style kTied{.values = Values::Tied};
constexpr Style kUnit{.extents = Extents::Unit};
constexpr Style kEmpty{.extents = Extents::Empty};
constexpr Style kTails{.extents = Extents::Tails};
constexpr Style kStrided{.strided = true};
constexpr Style kStridedTails{.extents = Extents::Tails, .strided = true};
constexpr Style kLarge{.extents = Extents::Large};
constexpr Style kStridedLarge{.extents = Extents::Large, .strided = true};
constexpr Style kRoute{.extents = Extents::Route};
constexpr Style kStridedRoute{.extents = Extents::Route, .strided = true};
constexpr Style kNonFiniteRoute{.extents = Extents::Route, .values = Values::NonFinite};
constexpr Style kNonFinite{.values = Values::NonFinite};
constexpr Style kMixed{.mixed_dtypes = true};
constexpr Style kMixedUnit{.extents = Extents::Unit, .mixed_dtypes = true};
constexpr Style kStridedUnit{.extents = Extents::Unit, .strided = true};

constexpr std::array kChecks = {
    Check{"values", matches_reference, Dtypes::All, 6, kPlain},
    Check{"ties", matches_reference, Dtypes::Floating, 3, kTied},
    Check{"0-d and size 1", matches_reference, Dtypes::All, 6, kUnit},
    Check{"empty", matches_reference, Dtypes::All, 6, kEmpty},
    Check{"tails", matches_reference, Dtypes::All, 3, kTails},
    Check{"strides", matches_reference, Dtypes::All, 6, kStrided},
    Check{"strided tails", matches_reference, Dtypes::OneOfEachKind, 6, kStridedTails},
    Check{"large", matches_reference, Dtypes::F32, 1, kLarge},
    Check{"large and strided", matches_reference, Dtypes::OneOfEachKind, 1, kStridedLarge},
    Check{"routes", matches_reference, Dtypes::F32, 1, kRoute},
    Check{"strided routes", matches_reference, Dtypes::F32, 1, kStridedRoute},
    Check{"routes, NaN and infinity", matches_reference, Dtypes::F32, 1, kNonFiniteRoute},
    Check{"threads", is_same_on_any_threads, Dtypes::F32, 1, kLarge},
    Check{"NaN and infinity", matches_reference, Dtypes::Floating, 6, kNonFinite},
    Check{"mixed dtypes", matches_reference, Dtypes::Mixable, 6, kMixed},
    Check{"out form", writes_only_its_outputs, Dtypes::All, 3, kStridedTails},
    Check{"in place", works_in_place, Dtypes::OneOfEachKind, 4, kTails},
    Check{"strided in place", works_in_place, Dtypes::F32, 6, kStrided},
    Check{"inference", infers_real_shapes, Dtypes::All, 4, kPlain},
    Check{"inference, mixed dtypes", infers_real_shapes, Dtypes::Mixable, 2, kMixedUnit},
    Check{"bad arguments", refuses_bad_arguments, Dtypes::F32, 6, kPlain},
    Check{"disclaimed", refuses_what_it_disclaims, Dtypes::OneOfEachKind, 3, kPlain},
};

constexpr std::array kDerivativeChecks = {
    Check{"finite differences", vjp_matches_finite_differences, Dtypes::F64, 8, kPlain},
    Check{"second order", second_order_matches_finite_differences, Dtypes::F64, 6, kPlain},
    Check{"second order, 0-d and size 1", second_order_matches_finite_differences, Dtypes::F64, 4,
          kStridedUnit},
    Check{"inner product", jvp_is_transpose_of_vjp, Dtypes::Floating, 4, kPlain},
    Check{"composite VJP", composite_vjp_matches_kernels, Dtypes::Floating, 4, kStrided},
    Check{"composite VJP, ties", composite_vjp_matches_kernels, Dtypes::F64, 4, kTied},
    Check{"composite VJP, 0-d and size 1", composite_vjp_matches_kernels, Dtypes::F64, 6, kUnit},
    Check{"composite VJP, empty", composite_vjp_matches_kernels, Dtypes::F64, 6, kEmpty},
    Check{"composite VJP, mixed dtypes", composite_vjp_matches_kernels, Dtypes::MixableFloating, 4,
          kMixed},
    Check{"saved tensors", vjp_needs_only_what_it_names, Dtypes::F32, 12, kPlain},
};

bool is_mixable(const LoadedOp& op, DType dtype) {
  const std::vector<internal::Slot>& slots = op.variants[0].slots;
  const bool widens = std::any_of(slots.begin(), slots.end(),
                                  [](const internal::Slot& slot) { return slot.may_be_wider; });
  const bool converts = std::any_of(op.parameters.begin(), op.parameters.end(),
                                    [](const internal::Parameter& parameter) {
                                      return parameter.kind == internal::ParameterKind::DType;
                                    });
  return op.promotes || converts || (widens && (dtype == DType::F16 || dtype == DType::BF16));
}

bool runs_in(const Check& check, const LoadedOp& op, DType dtype) {
  switch (check.dtypes) {
    case Dtypes::All:
      return true;
    case Dtypes::Floating:
      return is_floating(dtype);
    case Dtypes::OneOfEachKind:
      return dtype == compute_dtype(dtype) || dtype == DType::BF16 || dtype == DType::I8;
    case Dtypes::Mixable:
      return is_mixable(op, dtype);
    case Dtypes::MixableFloating:
      return is_floating(dtype) && is_mixable(op, dtype);
    default:
      return dtype == (check.dtypes == Dtypes::F32 ? DType::F32 : DType::F64);
  }
}

using Variants = std::vector<const internal::Variant*>;

using Draws = std::vector<std::pair<const internal::Variant*, Style>>;

Draws draws_for(const Check& check, const Variants& variants) {
  Draws draws;
  if (check.style.extents != Extents::Route) {
    for (size_t index = 0; index < std::max(check.samples, variants.size()); ++index)
      draws.emplace_back(variants[index % variants.size()], check.style);
    return draws;
  }
  for (const internal::Variant* variant : variants) {
    for (const internal::NodeId route : routes_of(*variant)) {
      Style style = check.style;
      style.route = route;
      draws.insert(draws.end(), check.samples, {variant, style});
    }
  }
  return draws;
}

class Runner {
 public:
  Runner(const LoadedOp& op, uint64_t seed, const std::string& command)
      : op_(op),
        seed_(seed),
        repeat_(command + " " + op.name + " --seed " + std::to_string(seed)) {}

  void run(std::span<const Check> checks, const Variants& variants) {
    if (variants.empty()) return;
    for (const Check& check : checks) {
      const Draws draws = draws_for(check, variants);
      for (const DType dtype : Op(op_).dtypes()) {
        if (!draws.empty() && runs_in(check, op_, dtype))
          outcomes.push_back({check.name, dtype, failure(check, draws, dtype)});
      }
    }
  }

  std::vector<Outcome> outcomes;

 private:
  std::string failure(const Check& check, const Draws& draws, DType dtype) {
    // A stream of its own, so that the samples are the same whichever other ops are checked.
    Random random(seed_);
    for (const char* text : {op_.name.c_str(), check.name, dtype_name(dtype)}) random.absorb(text);
    try {
      for (const auto& [variant, style] : draws)
        pass_one_sample(check, *variant, style, dtype, random);
      return "";
    } catch (const std::exception& error) {
      return "FAILED " + op_.name + ", " + check.name + ", " + dtype_name(dtype) + ": " +
             error.what() + (arguments_.empty() ? "" : "\n  arguments: " + arguments_) +
             "\n  repeat with: " + repeat_ + "\n";
    }
  }

  void pass_one_sample(const Check& check, const internal::Variant& variant, const Style& style,
                       DType dtype, Random& random) {
    constexpr int kMostTries = 30;
    for (int tried = 0; tried < kMostTries; ++tried) {
      arguments_.clear();
      Sample sample(op_, variant, dtype, style, random);
      arguments_ = describe(op_, sample.arguments);
      if (check.holds(sample)) return;
    }
    throw Failure("too few of its samples are smooth and finite enough to tell");
  }

  const LoadedOp& op_;
  uint64_t seed_;
  std::string repeat_;
  std::string arguments_;  ///< Of the latest sample.
};

}  // namespace

std::vector<Outcome> check_op(const LoadedOp& op, uint64_t seed, const std::string& command) {
  Variants all;
  Variants differentiable;
  for (const internal::Variant& variant : op.variants) {
    all.push_back(&variant);
    if (!variant.slots_of(internal::Role::Gradient).empty()) differentiable.push_back(&variant);
  }
  Runner runner(op, seed, command);
  runner.run(kChecks, all);
  runner.run(kDerivativeChecks, differentiable);
  return std::move(runner.outcomes);
}

}  // namespace halograd::check
