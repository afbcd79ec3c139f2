#include "schedules/partition/stored_buffers.h"

#include <algorithm>

namespace halograd::internal {
namespace {

bool is_read_under(const KernelGraph& form, NodeId root, int buffer) {
  return form.graph.any_of(root, [&](const Node& node) {
    return node.is<ir::Load>() && node.as<ir::Load>().slot == buffer;
  });
}

/// Such as a norm's weights, which another buffer has many times over.
bool is_minor(const KernelGraph& form, int buffer) {
  const auto reads_it = [&](NodeId id) {
    return is_read_under(form, form.graph[id].args[0], buffer);
  };
  if (std::ranges::any_of(form.nodes_of<ir::Gather>(), reads_it)) return false;
  const AxisSet own = form.loops_of(buffer);
  for (int other = 0; other < std::ssize(form.values); ++other) {
    if (own != form.loops_of(other) && is_subset(own, form.loops_of(other))) return true;
  }
  return own == 0;
}

bool is_worth_it(const KernelGraph& form, int buffer) {
  const bool is_written = form.kernel.buffers[buffer].written;
  switch (form.pattern) {
    case Pattern::Contraction:
      if (form.graph[contraction_of(form).a].is<ir::Gather>()) return false;
      return is_read_under(form, contraction_of(form).b, buffer) && !is_minor(form, buffer);
    case Pattern::Dots:
      return is_read_under(form, contraction_of(form).b, buffer);
    case Pattern::Scatter:
    case Pattern::Recurrence:
      // These keep unfinished results in their outputs.
      return !is_written && !is_minor(form, buffer);
    case Pattern::Elementwise:
    case Pattern::Window:
    case Pattern::RowFused:
    case Pattern::RowReduce:
    case Pattern::ColumnReduce:
    case Pattern::Scan:
      return !is_minor(form, buffer);
    default:
      return false;
  }
}

}  // namespace

void choose_stored_buffers(const Variant& variant, KernelGraph& form) {
  for (int index = 0; index < std::ssize(form.values); ++index) {
    Buffer& buffer = form.kernel.buffers[index];
    const Slot& slot = variant.slots[buffer.slot];
    if (slot.type != ValueType::Real || slot.role == Role::Temporary || buffer.holds_pairs)
      continue;
    if (buffer.written && form.kernel.updates) {
      // Integers wrap alike at any width, but a sum of 16-bit floats would round at each term.
      buffer.takes_narrow_integers = true;
      buffer.takes_16_bits = form.graph[form.values[index]].primitive() == Primitive::None;
    } else if (is_worth_it(form, index)) {
      buffer.takes_16_bits = slot.bytes == Bytes::No;
      buffer.takes_narrow_integers = true;
      buffer.takes_bytes = slot.converts && !buffer.written;
    }
  }
}

}  // namespace halograd::internal
