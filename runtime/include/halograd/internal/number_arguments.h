// Which tensor arguments take a number too. Internal.
#pragma once

#include <algorithm>

#include "halograd/internal/descriptor.h"

namespace halograd::internal {

/// Whether the parameter is a tensor for which a number may stand.
inline bool takes_number(const OpDescriptor& op, size_t parameter) {
  const std::vector<Slot>& slots = op.variants[0].slots;
  const auto input = std::ranges::find(slots, static_cast<int>(parameter), &Slot::parameter);
  return input != slots.end() && !op.parameters[parameter].list && input->role == Role::Input &&
         input->type == ValueType::Real && (input->broadcasts || input->shape.empty());
}

}  // namespace halograd::internal
