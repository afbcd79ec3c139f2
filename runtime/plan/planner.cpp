#include "runtime/plan/planner.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "runtime/base/errors.h"
#include "runtime/device/devices.h"
#include "runtime/plan/form_choice.h"
#include "runtime/plan/frame.h"
#include "runtime/plan/moves.h"
#include "runtime/plan/pairs.h"
#include "runtime/plan/pieces.h"
#include "runtime/plan/plan_log.h"
#include "runtime/plan/sorting.h"

namespace halograd::internal {
namespace {

/// Copies that convert or rearrange should stay in the cache where cutting costs nothing, and
/// should never need many times the memory of the tensors.
bool stages_too_much(const Fit& fit, int halvings) {
  constexpr int kMostHalvings = 8;
  constexpr int64_t kInCache = int64_t{1} << 20;
  constexpr int64_t kInMemory = int64_t{1} << 28;
  const bool cuts_for_free =
      fit.kernel().in_place && fit.geometry().call.op.device == Device::Kind::Cpu;
  return halvings < kMostHalvings && fit.staged_bytes() > (cuts_for_free ? kInCache : kInMemory);
}

void plan_halves(Plan& plan, const Geometry& whole, const Step& step, int dim,
                 const std::function<void(const Geometry&)>& plan_half) {
  constexpr int64_t kWholeVectors = 64;
  const int64_t extent = whole.extents[dim];
  const int64_t middle = extent / 2 - (extent > 8 * kWholeVectors ? extent / 2 % kWholeVectors : 0);
  const Plan::Scope scope(plan);
  std::array halves{whole, whole};
  halves[0].narrow(dim, 0, middle);
  halves[1].narrow(dim, middle, extent - middle);
  std::vector<int> sums;
  for (const int slot : step.writes) {
    if (contains(whole.call.variant->slots[slot].axes(), whole.axis_of(dim))) continue;
    sums.push_back(slot);
    for (Geometry& half : halves)
      half.place_temporary(plan, slot, compute_dtype(whole.views[slot].dtype));
  }
  for (const Geometry& half : halves) plan_half(half);
  for (const int slot : sums) {
    plan_library_op(plan, "add", {halves[0].operand(slot), halves[1].operand(slot)},
                    whole.operand(slot));
  }
}

void plan_kernel(Plan& plan, const Geometry& geometry, const Step& step, int halvings) {
  constexpr int kMostHalvings = 16;
  Fit fit = choose_form(geometry, step);
  if (!fit.is_within_limits() || stages_too_much(fit, halvings)) {
    if (const int dim = dim_to_cut(geometry, step); dim != kNone) {
      if (halvings == kMostHalvings ||
          fit.touched() / std::ssize(fit.kernel().buffers) > kMostElementsInPieces)
        refuse_too_many_pieces(plan.op());
      return plan_halves(plan, geometry, step, dim, [&](const Geometry& half) {
        plan_kernel(plan, half, step, halvings + 1);
      });
    }
    fit.stage_long_strides();
  }
  fit.emit(plan, choose_entry(fit));
}

class RouteOrPlain final : public Instruction {
 public:
  RouteOrPlain(Code route, Code plain) : route_(std::move(route)), plain_(std::move(plain)) {}

  void run(const RunState& state) const override {
    try {
      for (const auto& instruction : route_) instruction->run(state);
    } catch (const Declined&) {
      for (const auto& instruction : plain_) instruction->run(state);
    }
  }

 private:
  Code route_;
  Code plain_;
};

void plan_route_or_kernel(Plan& plan, const Geometry& geometry, const Step& step) {
  constexpr int64_t kInCache = int64_t{1} << 22;
  const std::optional<Fit> route = choose_route(geometry, step);
  const bool outgrows =
      step.pieces != kNone && !plan.is_on_device() &&
      (route ? route->staged_bytes() : choose_form(geometry, step).staged_bytes()) > kInCache;
  if (const int dim = outgrows ? dim_of_pieces(geometry, step) : kNone; dim != kNone) {
    return plan_halves(plan, geometry, step, dim,
                       [&](const Geometry& half) { plan_route_or_kernel(plan, half, step); });
  }
  const bool takes_route =
      route && route->is_within_limits() && beats_plain_forms(*route, geometry, step);
  // Pairs save about as many products as Winograd's transforms, and need none.
  const bool twins_route = takes_route && route->kernel().pattern != "winograd";
  if (const auto paired =
          choose_paired_form(geometry, step, twins_route ? route->kernel().when : kNone))
    return paired->emit(plan, choose_entry(*paired));
  if (!takes_route) return plan_kernel(plan, geometry, step, 0);
  const size_t first = plan.length();
  route->emit(plan, choose_entry(*route));
  if (!route->kernel().may_decline) return;
  Code routed = plan.take_code(first);
  const PlanLog::Pause seldom_runs;
  plan_kernel(plan, geometry, step, 0);
  plan.add(std::make_unique<RouteOrPlain>(std::move(routed), plan.take_code(first)));
}

class RepairIfAlarmed final : public Instruction {
 public:
  RepairIfAlarmed(Address alarm, DType dtype, Code repair)
      : alarm_(alarm), dtype_(dtype), repair_(std::move(repair)) {}

  void run(const RunState& state) const override {
    const char* alarm = state.at(alarm_);
    if (!std::isnan(dtype_ == DType::F32 ? *reinterpret_cast<const float*>(alarm)
                                         : *reinterpret_cast<const double*>(alarm))) {
      return;
    }
    for (const auto& instruction : repair_) instruction->run(state);
  }

 private:
  Address alarm_;
  DType dtype_;
  Code repair_;
};

void plan_repair(Plan& plan, Geometry geometry, const Step& step) {
  const PlanLog::Pause seldom_runs;
  const Step repair{.reads = step.writes, .writes = step.writes, .forms = step.repair};
  if (step.alarm.empty()) return plan_kernel(plan, geometry, repair, 0);
  const Plan::Scope scope(plan);
  const int alarm = step.alarm[0].buffers.back().slot;
  const DType dtype = compute_dtype(geometry.call.dtype);
  geometry.place_temporary(plan, alarm, dtype);
  plan_kernel(plan, geometry, {.writes = {alarm}, .forms = step.alarm}, 0);
  const size_t first = plan.length();
  plan_kernel(plan, geometry, repair, 0);
  plan.add(std::make_unique<RepairIfAlarmed>(geometry.views[alarm].address, dtype,
                                             plan.take_code(first)));
}

/// The caller has seen to it that the two tensors are the same, or lie apart.
class CopyUnlessInPlace final : public Instruction {
 public:
  CopyUnlessInPlace(Address to, Address from, Code copy)
      : to_(to), from_(from), copy_(std::move(copy)) {}

  void run(const RunState& state) const override {
    if (state.at(to_) == state.at(from_)) return;
    for (const auto& instruction : copy_) instruction->run(state);
  }

 private:
  Address to_, from_;
  Code copy_;
};

void plan_base(Plan& plan, const Geometry& geometry, const Step& step) {
  const Operand to = geometry.operand(step.writes[0]);
  const Operand from = geometry.operand(step.base);
  const size_t first = plan.length();
  plan_copy(plan, to, from);
  plan.add(std::make_unique<CopyUnlessInPlace>(to.address, from.address, plan.take_code(first)));
}

}  // namespace

void plan_step(Plan& plan, const Geometry& geometry, const Step& step) {
  if (step.sorts != kNone && plan.is_on_device()) {
    fail(plan.op(), geometry.call.op.parameters[0].name,
         std::string("is on ") + kind_name(plan.device()) + ", but only the CPU sorts",
         ErrorKind::Unsupported);
  }
  KernelSurvey::note_step(geometry, step);
  if (std::ranges::all_of(step.writes, [&](int slot) { return geometry.views[slot].empty; }))
    return;
  if (step.sorts != kNone) return plan_sort(plan, geometry, step);
  if (step.base != kNone) plan_base(plan, geometry, step);
  if (!step.forms.empty()) {
    if (plan_as_copies(plan, geometry, step)) return;
    plan_route_or_kernel(plan, geometry, step);
    if (!step.repair.empty() && is_floating(geometry.call.dtype)) plan_repair(plan, geometry, step);
    return;
  }
  const Dims dims = geometry.dims_of(geometry.call.variant->slots[step.writes[0]].axes());
  plan_copy(plan, geometry.operand(step.writes[0], dims), geometry.operand(step.reads[0], dims));
}

}  // namespace halograd::internal
