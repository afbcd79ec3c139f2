// What a VJP reads, for the gradients that are wanted.
#pragma once

#include "python/native/arguments.h"
#include "runtime/call/prepared_call.h"

namespace halograd::python {

struct Needs {
  /// `wanted` has a flag for each of the reader's places.
  Needs(internal::PreparedCall& prepared, const Reader& reader, nb::handle wanted,
        bool ask_composite);

  internal::Flags flags;   ///< For each of the call's tensors: whether its gradient is wanted.
  nb::list saved;          ///< For each place and then each output: whether its values are read.
  nb::list constant;       ///< For each output: whether nothing flows through it.
  std::string refusal;     ///< Why a wanted gradient does not exist.
  bool composite = false;  ///< Whether the VJP can be traced, and so differentiated.
};

}  // namespace halograd::python
