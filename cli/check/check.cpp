#include "cli/check/check.h"

#include <algorithm>
#include <array>
#include <set>
#include <span>

#include "cli/check/forms.h"
#include "cli/check/placement.h"
#include "cli/check/properties.h"
#include "cli/check/routes.h"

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
  Computed,  ///< Those that have kernels of their own.
  F32,
  F64,
};

enum class Place : uint8_t { Anywhere, Cpu, Device };

struct Check {
  const char* name;
  bool (*holds)(Sample&);
  Dtypes dtypes;
  size_t samples;  ///< At least one goes to each variant. For routes, as many go to each.
  Style style;
  Place place = Place::Anywhere;
};

constexpr Style kPlain{};
constexpr Style kTied{.values = Filling::Tied};
constexpr Style kUnit{.extents = Extents::Unit};
constexpr Style kEmpty{.extents = Extents::Empty};
constexpr Style kTails{.extents = Extents::Tails};
constexpr Style kStrided{.strided = true};
constexpr Style kStridedTails{.extents = Extents::Tails, .strided = true};
constexpr Style kLarge{.extents = Extents::Large};
constexpr Style kStridedLarge{.extents = Extents::Large, .strided = true};
constexpr Style kRoute{.extents = Extents::Route};
constexpr Style kStridedRoute{.extents = Extents::Route, .strided = true};
constexpr Style kNonFiniteRoute{.extents = Extents::Route, .values = Filling::NonFinite};
constexpr Style kNonFinite{.values = Filling::NonFinite};
constexpr Style kMixed{.mixed_dtypes = true};
constexpr Style kMixedUnit{.extents = Extents::Unit, .mixed_dtypes = true};
constexpr Style kStridedUnit{.extents = Extents::Unit, .strided = true};
constexpr Style kEdges{.extents = Extents::Edges, .effort = 300};
constexpr Style kVectors{.extents = Extents::Vectors, .effort = 30};
constexpr Style kUnaligned{.extents = Extents::Vectors, .unaligned = true, .effort = 30};

/// It draws its own samples.
constexpr std::string_view kForms = "forms";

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
    Check{"forms", matches_reference, Dtypes::Computed, 1, kPlain, Place::Device},
    Check{"block edges", matches_reference, Dtypes::F32, 3, kEdges, Place::Device},
    Check{"whole vectors", matches_reference, Dtypes::OneOfEachKind, 3, kVectors, Place::Device},
    Check{"unaligned", matches_reference, Dtypes::OneOfEachKind, 2, kUnaligned, Place::Device},
    Check{"threads", is_same_on_any_threads, Dtypes::F32, 1, kLarge, Place::Cpu},
    Check{"same bits", is_same_each_time, Dtypes::F32, 1, kLarge, Place::Device},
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

/// Among the steps that run on the device: the op's own, and those of the ops that its rules call.
bool has_step(const LoadedOp& op, bool (*holds)(const internal::Step&)) {
  std::set<const LoadedOp*> seen;
  std::vector<const LoadedOp*> pending{&op};
  while (!pending.empty()) {
    const LoadedOp& next = *pending.back();
    pending.pop_back();
    if (!seen.insert(&next).second) continue;
    for (const internal::Variant& variant : checked_twin(next).variants) {
      for (const internal::Steps* program : {&variant.forward, &variant.vjp, &variant.jvp}) {
        if (std::ranges::any_of(*program, holds)) return true;
      }
      if (next.vjp != internal::Source::Composite) continue;
      for (const internal::RuleCall& call : variant.calls)
        pending.push_back(&find_callee(next, call.op));
    }
  }
  return false;
}

bool sorts(const internal::Step& step) { return step.sorts != internal::kNone; }

bool scatters(const internal::Step& step) {
  return std::ranges::count(step.forms, "scatter", &internal::Kernel::pattern) != 0;
}

bool runs_on(const Check& check, Device device) {
  return check.place == Place::Anywhere || (check.place == Place::Cpu) == (device == Device());
}

/// A route's samples are by far the dearest, and "forms" takes each route too.
bool is_covered_by_forms(const Check& check) {
  return checks_a_device() && check.style.extents == Extents::Route &&
         check.style.values != Filling::NonFinite;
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
    case Dtypes::Computed:
      return dtype == compute_dtype(dtype) && has_forms(op, dtype);
    default:
      return dtype == (check.dtypes == Dtypes::F32 ? DType::F32 : DType::F64);
  }
}

using Variants = std::vector<const internal::Variant*>;

using Draws = std::vector<std::pair<const internal::Variant*, Style>>;

class Runner {
 public:
  Runner(const LoadedOp& op, const CheckOptions& options) : op_(op), options_(options) {}

  void run(std::span<const Check> checks, const Variants& variants) {
    if (variants.empty()) return;
    for (const Check& check : checks) {
      if (!runs_on(check, options_.device) || !is_chosen(options_.checks, check.name)) continue;
      if (options_.small && options_.checks.empty() && is_covered_by_forms(check)) continue;
      // Atomic adds come in any order.
      if (check.holds == is_same_each_time && has_step(op_, scatters)) continue;
      const Draws draws = draws_for(check, variants);
      for (const DType dtype : Op(op_).dtypes()) {
        if (!draws.empty() && is_chosen(options_.dtypes, dtype) && runs_in(check, op_, dtype))
          outcomes.push_back(outcome_of(check, draws, dtype));
      }
    }
  }

  std::vector<Outcome> outcomes;

 private:
  template <class Choices, class Choice>
  static bool is_chosen(const Choices& chosen, const Choice& choice) {
    return chosen.empty() || std::ranges::count(chosen, choice) != 0;
  }

  [[nodiscard]] double effort() const { return options_.small ? 0.1 : 1; }

  [[nodiscard]] Draws draws_for(const Check& check, const Variants& variants) const {
    const size_t samples = options_.small ? 1 : check.samples;
    Style style = check.style;
    style.effort *= effort();
    Draws draws;
    if (style.extents != Extents::Route) {
      for (size_t index = 0; index < std::max(samples, variants.size()); ++index)
        draws.emplace_back(variants[index % variants.size()], style);
      return draws;
    }
    for (const internal::Variant* variant : variants) {
      const internal::Variant& twin = checked_twin(op_).variants[variant - op_.variants.data()];
      for (const internal::NodeId route : routes_of(twin)) {
        style.route = route;
        draws.insert(draws.end(), samples, {variant, style});
      }
    }
    return draws;
  }

  Outcome outcome_of(const Check& check, const Draws& draws, DType dtype) {
    // A stream of its own, so that the samples are the same whichever other ops are checked.
    Random random(options_.seed);
    for (const char* text : {op_.name.c_str(), check.name, dtype_name(dtype)}) random.absorb(text);
    Outcome outcome{check.name, dtype};
    try {
      for (const auto& [variant, style] : draws) {
        try {
          if (check.name == kForms) {
            outcome.skipped = pass_all_forms(dtype, random);
            break;
          }
          pass_one_sample(check, *variant, style, dtype, random);
        } catch (const Error& error) {
          if (!is_refused_sort(error)) throw;
          outcome.skipped = error.what();
        }
      }
    } catch (const std::exception& error) {
      outcome.skipped.clear();
      outcome.failure = "FAILED " + op_.name + ", " + check.name + ", " + dtype_name(dtype) + ": " +
                        error.what() + (arguments_.empty() ? "" : "\n  arguments: " + arguments_) +
                        "\n  repeat with: " + repeat_line(check, dtype) + "\n";
      // It may have left a report behind, which the next check must not get.
      discard_report();
    }
    return outcome;
  }

  /// Any other refusal of a valid sample is a failure.
  [[nodiscard]] bool is_refused_sort(const Error& error) const {
    return checks_a_device() && error.kind() == ErrorKind::Unsupported && has_step(op_, sorts);
  }

  [[nodiscard]] std::string repeat_line(const Check& check, DType dtype) const {
    std::string line = options_.command + " " + op_.name + " --seed " +
                       std::to_string(options_.seed) + (options_.small ? " --small" : "");
    if (!checks_a_device()) return line;
    // There a whole op takes long.
    return line + " --device " + options_.device.name() + " --only '" + check.name + "' --dtype " +
           dtype_name(dtype);
  }

  bool holds(bool (*property)(Sample&), Sample& sample) {
    arguments_ = describe(op_, sample.arguments);
    const bool tells = property(sample);
    synchronize(options_.device);
    arguments_.clear();
    return tells;
  }

  void pass_one_sample(const Check& check, const internal::Variant& variant, const Style& style,
                       DType dtype, Random& random) {
    constexpr int kMostTries = 30;
    for (int tried = 0; tried < kMostTries; ++tried) {
      arguments_.clear();
      Sample sample(op_, variant, dtype, style, random);
      if (holds(check.holds, sample)) return;
    }
    throw Failure("too few of its samples are smooth and finite enough to tell");
  }

  /// Gives what it had to leave out.
  std::string pass_all_forms(DType dtype, Random& random) {
    arguments_.clear();
    const std::string missed = reach_all_forms(
        op_, dtype, effort(), random, [&](Sample& sample) { holds(matches_reference, sample); });
    return missed.empty() ? "" : "no sample reaches " + missed;
  }

  const LoadedOp& op_;
  const CheckOptions& options_;
  std::string arguments_;  ///< Of the sample that is being checked.
};

}  // namespace

std::vector<std::string> check_names(Device device) {
  std::vector<std::string> names;
  for (const std::span<const Check> checks :
       {std::span<const Check>(kChecks), {kDerivativeChecks}}) {
    for (const Check& check : checks) {
      if (runs_on(check, device)) names.emplace_back(check.name);
    }
  }
  return names;
}

std::vector<Outcome> check_op(const LoadedOp& op, const CheckOptions& options) {
  const UseDevice placed(options.device);
  Variants all;
  Variants differentiable;
  for (const internal::Variant& variant : op.variants) {
    all.push_back(&variant);
    if (!variant.slots_of(internal::Role::Gradient).empty()) differentiable.push_back(&variant);
  }
  Runner runner(op, options);
  runner.run(kChecks, all);
  runner.run(kDerivativeChecks, differentiable);
  return std::move(runner.outcomes);
}

}  // namespace halograd::check
