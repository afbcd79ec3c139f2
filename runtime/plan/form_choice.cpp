#include "runtime/plan/form_choice.h"

#include <algorithm>

#include "ops/ir/shape_class.h"
#include "runtime/base/errors.h"

namespace halograd::internal {
namespace {

/// Lower is better. A short innermost loop leaves most of each vector unused, and lookups go lane
/// by lane.
double cost(const Fit& fit) {
  constexpr double kVector = 16;
  constexpr double kCostOfCopy = 2;
  constexpr double kCostOfLookup = 2;
  const auto inner = static_cast<double>(std::max<int64_t>(fit.extent(0), 1));
  const double lookups = fit.geometry().call.op.device == Device::Kind::Cpu
                             ? kCostOfLookup * (fit.kernel().lookups - 1)
                             : 0;
  const bool takes_gaps = fit.kernel().aligns || fit.kernel().updates;
  const int64_t with_gaps = takes_gaps ? fit.touched_with_gaps() : 0;
  return kCostOfCopy * static_cast<double>(fit.copied() + with_gaps) +
         static_cast<double>(fit.touched()) * std::max({1.0, kVector / inner, lookups});
}

thread_local KernelSurvey* survey = nullptr;

int general_entry(const Kernel& form, const BoundCall& call) {
  return form.entries[entry_index(arithmetic_of(call.dtype), ShapeClass::Any)];
}

bool is_built(int entry, const BoundCall& call) {
  return entry != kNone && (survey != nullptr || call.op.file->kernels[entry] != nullptr);
}

bool is_candidate(const Kernel& form, const BoundCall& call) {
  return form.paired == 0 && is_built(general_entry(form, call), call);
}

bool has_its_extents(const Kernel& route, const Geometry& geometry) {
  const auto is_aligned = [&](const StridedAxis& pair) {
    return std::ranges::equal(geometry.extents_of(pair.axis), geometry.extents_of(pair.looped));
  };
  const auto fits = [&](const Loop& loop) {
    return loop.fixed == 0 || geometry.size(geometry.dims_of(loop.axes)) == loop.fixed;
  };
  return std::ranges::all_of(route.loops, fits) &&
         (!route.aligns || std::ranges::all_of(route.strided_axes, is_aligned));
}

void keep_cheaper(std::optional<Fit>& best, Fit fit) {
  if (!best || cost(fit) < cost(*best)) best = std::move(fit);
}

}  // namespace

Fit choose_form(const Geometry& geometry, const Step& step) {
  std::optional<Fit> best;
  for (const Kernel& form : std::span(step.forms).subspan(1)) {
    if (form.when == kNone && is_candidate(form, geometry.call))
      keep_cheaper(best, {geometry, form});
  }
  Fit first(geometry, step.forms[0]);
  const bool loses =
      best && (cost(*best) < cost(first) || !is_candidate(step.forms[0], geometry.call));
  return std::move(loses ? *best : first);
}

std::optional<Fit> choose_route(const Geometry& geometry, const Step& step) {
  std::optional<Fit> best;
  for (const Kernel& form : step.forms) {
    if (form.when != kNone && is_candidate(form, geometry.call) &&
        geometry.entry.evaluate(form.when).integer() != 0 && has_its_extents(form, geometry)) {
      keep_cheaper(best, {geometry, form});
    }
  }
  return best;
}

bool beats_plain_forms(const Fit& route, const Geometry& geometry, const Step& step) {
  if (route.kernel().is_optional) return route.copied() <= route.touched() / 4;
  return geometry.call.op.device == Device::Kind::Cpu ||
         cost(route) <= cost(choose_form(geometry, step));
}

hg_kernel choose_entry(const Fit& fit) {
  const BoundCall& call = fit.geometry().call;
  const int general = general_entry(fit.kernel(), call);
  int entry = entry_for(fit.kernel(), arithmetic_of(call.dtype),
                        [&](int loop) { return fit.extent(loop); });
  if (!is_built(entry, call)) entry = general;
  if (!is_built(entry, call)) {
    fail(call.op.name, call.op.parameters[0].name,
         std::string("this build has no kernel for ") + dtype_name(call.dtype),
         ErrorKind::Unsupported);
  }
  if (survey != nullptr) survey->entries.insert({{&call.op, general}, {&call.op, entry}});
  return call.op.file->kernels[entry];
}

KernelSurvey::KernelSurvey(bool for_any_size) : for_any_size_(for_any_size) { survey = this; }
KernelSurvey::~KernelSurvey() { survey = nullptr; }

void KernelSurvey::note_step(const Geometry& geometry, const Step& step) {
  if (survey == nullptr || !survey->for_any_size_ || step.forms.empty()) return;
  choose_entry(choose_form(geometry, step));
}

}  // namespace halograd::internal
