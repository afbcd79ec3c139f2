#pragma once

#include <string>

#include "halograd/op.h"
#include "runtime/packs/registry.h"

namespace halograd::cli {

/// "-" for Source::None.
const char* source_name(internal::Source source);
/// As in "f16 bf16 f32 f64".
std::string dtypes_text(const Op& op);

/// What `halograd explain` prints.
std::string explanation(const internal::LoadedOp& op);

}  // namespace halograd::cli
