#include "runtime/call/residuals.h"

#include <algorithm>

#include "runtime/base/errors.h"
#include "runtime/call/execute.h"
#include "runtime/tensor/strided.h"

namespace halograd::internal {
namespace {

bool is_worth_keeping(const BoundCall& call, const Residual& residual) {
  try {
    return residual.when == kNone || call.entries[0].evaluate(residual.when).integer() != 0;
  } catch (const std::overflow_error&) {
    return false;
  }
}

}  // namespace

std::vector<SharedLayout> residual_layouts(const PreparedCall& prepared,
                                           std::span<const bool> wanted) {
  const BoundCall& call = prepared.call;
  const Variant& variant = *call.variant;
  std::vector<int> gradients;
  for (size_t index = 0; index < wanted.size(); ++index) {
    if (wanted[index])
      gradients.push_back(variant.derived(Role::Gradient, prepared.places[index].slot));
  }
  std::vector<int> kept;
  for (const Residual& residual : variant.residuals) {
    if (is_worth_keeping(call, residual)) kept.push_back(residual.slot);
  }
  const std::vector<const Step*> steps = needed_steps(variant.vjp, gradients, kept);
  Plan unused(call.op.name, 0);
  const Frame frame(unused, call, call.entries[0], prepared.operands());
  std::vector<SharedLayout> layouts;
  for (const Residual& residual : variant.residuals) {
    const int slot = residual.slot;
    const auto reads = [&](const Step* step) { return std::ranges::count(step->reads, slot) != 0; };
    const bool keeps = std::ranges::count(kept, slot) != 0 && std::ranges::any_of(steps, reads);
    layouts.push_back(keeps ? frame.layout(slot, frame.full_shape(slot)) : nullptr);
  }
  return layouts;
}

Tensors new_residuals(PreparedCall& prepared, Device device, std::span<const bool> wanted) {
  if (prepared.call.variant->residuals.empty() || !prepared.has_derivative) return {};
  struct Layouts : std::vector<SharedLayout> {};
  const auto find = [&] { return Layouts{residual_layouts(prepared, wanted)}; };
  uint64_t key = 0;
  for (size_t index = 0; index < std::min<size_t>(wanted.size(), 64); ++index)
    key |= static_cast<uint64_t>(wanted[index]) << index;
  const auto layouts = prepared.remembered(key, find);
  Tensors residuals;
  for (const SharedLayout& layout : *layouts)
    residuals.push_back(layout == nullptr ? Tensor()
                                          : new_tensor(prepared.call.op.name, layout, device));
  return residuals;
}

void check_residuals(const PreparedCall& prepared, Device device,
                     std::span<const Tensor> residuals) {
  if (residuals.empty()) return;
  const BoundCall& call = prepared.call;
  bool fits = residuals.size() == call.variant->residuals.size();
  for (size_t index = 0; index < residuals.size() && fits; ++index) {
    const Tensor& tensor = residuals[index];
    const Slot& slot = call.variant->slots[call.variant->residuals[index].slot];
    fits = !tensor.defined() || (can_serve_on(tensor, device) &&
                                 tensor.dtype() == call.dtype_of(slot, call.entries[0]) &&
                                 tensor.shape() == to_sizes(call.entries[0].shape(slot)));
  }
  if (!fits) fail(call.op.name, "its residuals", "are not those that its forward pass has saved");
}

}  // namespace halograd::internal
