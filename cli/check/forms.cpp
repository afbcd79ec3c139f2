#include "cli/check/forms.h"

#include <set>

#include "cli/calls/watched_op.h"
#include "cli/check/placement.h"

namespace halograd::check {
namespace {

using namespace internal;

struct Form {
  size_t number;  ///< As in kernels_of().
  NodeId route;
  std::string name;
};

/// Those of the op's twin, by variant.
std::vector<std::vector<Form>> forms_of(const LoadedOp& op, DType dtype) {
  std::vector<std::vector<Form>> forms;
  size_t number = 0;
  for (const Variant& variant : checked_twin(op).variants) {
    std::vector<Form>& own = forms.emplace_back();
    for (const Steps* program : {&variant.check, &variant.forward, &variant.vjp, &variant.jvp}) {
      for (const Step& step : *program) {
        for (size_t place = 0; place < step.forms.size(); ++place, ++number) {
          const Kernel& form = step.forms[place];
          if (form.entries[entry_index(arithmetic_of(dtype), ShapeClass::Any)] == kNone) continue;
          own.push_back({number, form.when,
                         "kernel " + std::to_string(place + 1) + " of " +
                             variant.slots[step.writes[0]].name + " (" + form.pattern + ")"});
        }
      }
    }
  }
  return forms;
}

/// Makes the calls of matches_reference(), with the same tensors, and leaves the draws to it.
void rehearse(Sample& sample, const Op& op) {
  const Random before = sample.random;
  const Arguments arguments = to_tensors(sample.arguments);
  const Slots outputs = as_slots(op(arguments));
  if (sample.is_differentiable()) {
    const Slots cotangents = as_slots(to_tensors(sample.draw_cotangents()));
    const Slots tangents = to_tensors(sample.draw_tangents());
    if (op.loaded().vjp != Source::Composite) (void)op.vjp(arguments, outputs, cotangents);
    if (sample.has_jvp() && op.loaded().jvp != Source::Composite)
      (void)op.jvp(arguments, outputs, tangents);
  }
  sample.random = before;
  // No kernel has written the verdicts.
  discard_report();
}

/// Small samples come first. Strides and extents decide among the plain forms.
Style style_of_draw(int draw, NodeId route, double effort) {
  constexpr int kSmallDraws = 8;
  Style style{.strided = draw % 4 != 0, .effort = effort};
  if (draw < kSmallDraws) return style;
  style.extents = route == kNone ? Extents::Edges : Extents::Route;
  style.route = route;
  if (route == kNone) style.effort *= draw;
  return style;
}

}  // namespace

bool has_forms(const LoadedOp& op, DType dtype) {
  return !std::ranges::all_of(forms_of(op, dtype), &std::vector<Form>::empty);
}

std::string reach_all_forms(const LoadedOp& op, DType dtype, double effort, Random& random,
                            const std::function<void(Sample&)>& check) {
  constexpr int kMostDraws = 150;
  std::set<size_t> reached;
  const tuner::WatchedOp idle(Op(checked_twin(op)), arithmetic_of(dtype),
                              [&](size_t number, void** /*arguments*/) {
                                reached.insert(number);
                                return 0;
                              });
  std::string missed;
  auto variant = op.variants.begin();
  for (std::vector<Form>& left : forms_of(op, dtype)) {
    for (int draw = 0; draw < kMostDraws && !left.empty(); ++draw) {
      const NodeId route = left[random.below(left.size())].route;
      Sample sample(op, *variant, dtype, style_of_draw(draw, route, effort), random);
      rehearse(sample, idle.op());
      if (std::erase_if(left, [&](const Form& form) { return reached.contains(form.number); }) > 0)
        check(sample);
    }
    for (const Form& form : left) missed += (missed.empty() ? "" : ", ") + form.name;
    ++variant;
  }
  return missed;
}

}  // namespace halograd::check
