#include "schedules/partition/specialize.h"

#include <algorithm>

namespace halograd::internal {
namespace {

/// Says whether the form packs a frozen tensor.
bool keep_packed_operand(const Variant& variant, KernelGraph& form) {
  if (form.pattern != Pattern::Contraction && form.pattern != Pattern::Winograd &&
      form.pattern != Pattern::Depthwise)
    return false;
  const Contraction found = contraction_of(form);
  const bool is_swapped = is_window_gather(form.graph, found.b);
  const Node packed = form.graph[is_swapped ? found.a : found.b];
  if (!packed.is<ir::Load>()) return false;
  Buffer& buffer = form.kernel.buffers[packed.as<ir::Load>().slot];
  if (!variant.slots[buffer.slot].is_frozen) return false;
  // It is read once, so any strides will do, and none must need a copy.
  const AxisSet loops = form.loops_of(packed.as<ir::Load>().slot);
  buffer = {.slot = buffer.slot, .is_kept = true};
  for (const int loop : members(loops)) buffer.dims.push_back(axis_bit(loop));
  return true;
}

/// 0 unless the loop can be fixed.
int constant_extent(const Definition& definition, const Loop& loop) {
  double extent = loop.axes == 0 ? 0 : 1;
  for (const int axis : members(loop.axes)) {
    const AxisInfo& info = definition.variant.axes[axis];
    if (info.stretch == kNone || !definition.graph[info.extent].is<ir::Constant>()) return 0;
    extent *= definition.graph[info.extent].as<ir::Constant>().number;
  }
  return static_cast<int>(extent);
}

}  // namespace

void keep_frozen_operands(const Variant& variant, std::vector<KernelGraph>& forms) {
  bool keeps = false;
  for (KernelGraph& form : forms)
    keeps |= keep_packed_operand(variant, form) && form.kernel.when == kNone;
  std::erase_if(forms, [&](const KernelGraph& form) {
    return keeps && form.pattern == Pattern::Contraction && form.kernel.when == kNone &&
           std::ranges::none_of(form.kernel.buffers, &Buffer::is_kept);
  });
}

void fix_extents(const Definition& definition, std::vector<KernelGraph>& forms) {
  for (KernelGraph& form : forms) {
    for (Loop& loop : form.kernel.loops) {
      const bool is_whole = std::ranges::count(form.kernel.loops, loop.axes, &Loop::axes) == 1;
      if (is_whole && loop.fixed == 0 && form.pattern != Pattern::Dots)
        loop.fixed = constant_extent(definition, loop);
    }
  }
}

}  // namespace halograd::internal
