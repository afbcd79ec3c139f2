// From an opcode such as "add.rn.ftz.f32" to the function that runs it.
#pragma once

#include <vector>

#include "tests/gpu/ptx/values.h"

namespace ptx {

/// Each modifier must be taken by whoever honours it. One that is left over is an error.
struct Opcode {
  explicit Opcode(const std::string& text);

  bool take(const std::string& modifier) { return std::erase(modifiers, modifier) > 0; }
  /// `.rn` and its kin, or with the `suffix` "i" `.rni` and its kin.
  bool take_rounding(Instruction& into, const std::string& suffix = "");
  Space take_space();

  std::string name;
  std::vector<std::string> modifiers;
  std::vector<std::string> types;
};

/// Each of these gives nullptr for an opcode that is not its own, and else fills in `into`.
Handler integer_handler(Opcode& opcode);
Handler real_handler(Opcode& opcode, Instruction& into);
Handler comparison_handler(Opcode& opcode, Instruction& into);
Handler conversion_handler(Opcode& opcode, Instruction& into);
Handler memory_handler(Opcode& opcode, Instruction& into);
/// `mov` between a register and the list of its parts.
Handler packing_handler(const std::string& type, size_t parts, bool unpacks);

/// These call `choose` with a value of the C++ type for `type`, if it is of their kind.
template <class Choose>
Handler for_integer(const std::string& type, Choose choose) {
  if (type == "s16") return choose(int16_t{});
  if (type == "s32") return choose(int32_t{});
  if (type == "s64") return choose(int64_t{});
  if (type == "u16" || type == "b16") return choose(uint16_t{});
  if (type == "u32" || type == "b32") return choose(uint32_t{});
  if (type == "u64" || type == "b64") return choose(uint64_t{});
  return nullptr;
}

template <class Choose>
Handler for_integer_or_byte(const std::string& type, Choose choose) {
  if (type == "s8") return choose(int8_t{});
  if (type == "u8" || type == "b8") return choose(uint8_t{});
  return for_integer(type, choose);
}

template <class Choose>
Handler for_real(const std::string& type, Choose choose) {
  if (type == "f16") return choose(Half{});
  if (type == "bf16") return choose(Brain{});
  if (type == "f32") return choose(float{});
  if (type == "f64") return choose(double{});
  return nullptr;
}

template <class Choose>
Handler for_number(const std::string& type, Choose choose) {
  const Handler found = for_real(type, choose);
  return found != nullptr ? found : for_integer_or_byte(type, choose);
}

}  // namespace ptx
