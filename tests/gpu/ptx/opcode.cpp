#include "tests/gpu/ptx/opcode.h"

#include <set>
#include <sstream>

namespace ptx {

Opcode::Opcode(const std::string& text) {
  static const std::set<std::string> kTypes{"pred", "b8",  "b16", "b32", "b64", "u8",
                                            "u16",  "u32", "u64", "s8",  "s16", "s32",
                                            "s64",  "f16", "f32", "f64", "bf16"};
  std::istringstream parts(text);
  std::getline(parts, name, '.');
  for (std::string part; std::getline(parts, part, '.');)
    (kTypes.contains(part) ? types : modifiers).push_back(part);
}

bool Opcode::take_rounding(Instruction& into, const std::string& suffix) {
  constexpr std::array kNames = {"rn", "rz", "rm", "rp"};
  for (size_t mode = 0; mode < kNames.size(); ++mode) {
    if (!take(kNames[mode] + suffix)) continue;
    into.rounding = static_cast<Rounding>(mode);
    return true;
  }
  return false;
}

Space Opcode::take_space() {
  if (take("global")) return Space::Global;
  if (take("shared")) return Space::Shared;
  if (take("local")) return Space::Local;
  if (take("param")) return Space::Parameter;
  return take("const") ? Space::Constant : Space::Generic;
}

}  // namespace ptx
