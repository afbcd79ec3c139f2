// Calls that the signature alone shows to be wrong.
#pragma once

#include "cli/check/sample.h"

namespace halograd::check {

struct BadCall {
  std::string fault;
  ArrayArguments arguments;
  bool is_reported_later = false;  ///< A device finds the fault, and its kernels run even so.
};

/// Each differs from the sample by one fault.
std::vector<BadCall> bad_calls(const Sample& sample);

/// Changes the dtype, the rank or an extent of one array that is defined, and describes it. Gives
/// nothing if there is none.
std::string spoil_one(Arrays& arrays, Random& random);

}  // namespace halograd::check
