// How the tuner and an op's generator, which are two programs, agree on a kernel: by its number.
#pragma once

#include "ops/ir/serialize.h"
#include "ops/ir/shape_class.h"

namespace halograd::internal {

constexpr std::array<std::string_view, 4> kPassNames = {"check", "forward", "vjp", "jvp"};
constexpr std::array<std::string_view, kArithmetics> kArithmeticNames = {"f32", "f64", "i64"};

inline const char* arithmetic_name(Arithmetic arithmetic) {
  return kArithmeticNames.at(static_cast<size_t>(arithmetic)).data();
}

struct OpKernel {
  std::string_view pass;
  Kernel* kernel;
};

inline std::vector<OpKernel> kernels_of(OpDescriptor& op) {
  std::vector<OpKernel> kernels;
  for (Variant& variant : op.variants) {
    const std::array programs = {&variant.check, &variant.forward, &variant.vjp, &variant.jvp};
    for (size_t pass = 0; pass < programs.size(); ++pass) {
      for (Step& step : *programs[pass]) {
        for (std::vector<Kernel>* forms : {&step.forms, &step.repair, &step.alarm}) {
          for (Kernel& form : *forms) kernels.push_back({kPassNames[pass], &form});
        }
      }
    }
  }
  return kernels;
}

/// The same in all builds of one definition, whatever their dtypes and tables.
inline uint64_t definition_checksum(OpDescriptor op) {
  op.arithmetics.clear();
  for (const OpKernel& each : kernels_of(op)) each.kernel->entries.clear();
  // The runtime sets these for a user's op when it loads it.
  for (Variant& variant : op.variants) {
    for (Slot& slot : variant.slots) slot.may_be_wider = false;
  }
  return checksum(serialize(std::move(op)));
}

}  // namespace halograd::internal
