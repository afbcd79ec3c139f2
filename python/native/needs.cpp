#include "python/native/needs.h"

#include "runtime/call/execute.h"
#include "runtime/program/composite.h"

namespace halograd::python {

Needs::Needs(internal::PreparedCall& prepared, const Reader& reader, nb::handle wanted,
             bool ask_composite) {
  const internal::BoundCall& call = prepared.call;
  // For each of the reader's places, that of the prepared call, or kNone.
  internal::InlineVector<int, 16> positions;
  flags.resize(prepared.places.size());
  size_t next = 0;
  for (const auto& [parameter, entry] : reader.places) {
    while (next < flags.size() && prepared.places[next].parameter < parameter) ++next;
    const bool known = entry && next < flags.size() && prepared.places[next].parameter == parameter;
    const bool is_wanted = nb::cast<bool>(wanted[positions.size()]);
    if (known && prepared.places[next].differentiable) {
      flags[next] = is_wanted;
    } else if (is_wanted && refusal.empty()) {
      refusal = call.op.name + ": " + call.op.parameters[parameter].name +
                ": the op has no derivative with respect to it";
    }
    positions.push_back(known && prepared.places[next].slot != internal::kNone
                            ? static_cast<int>(next)
                            : internal::kNone);
    next += known ? 1 : 0;
  }
  // Without any derivative, a floating result must raise rather than pass for a constant.
  if (!prepared.has_derivative) refusal = call.op.name + ": the op has no derivative";

  const internal::Flags read = refusal.empty()
                                   ? internal::saved_tensors(prepared, flags)
                                   : internal::Flags(flags.size() + call.outputs.size());
  composite = refusal.empty() && ask_composite &&
              internal::has_composite_vjp(call, internal::by_slot(prepared, flags));
  for (const int position : positions) saved.append(position == internal::kNone || read[position]);
  for (size_t output = 0; output < call.outputs.size(); ++output) {
    saved.append(read[flags.size() + output]);
    constant.append(prepared.has_derivative &&
                    !call.variant->slots[call.output_slots[output]].differentiable);
  }
}

}  // namespace halograd::python
