#pragma once

#include <string>
#include <string_view>

#include "halograd/error.h"

namespace halograd::internal {

[[noreturn]] inline void fail(std::string_view op, std::string_view argument,
                              const std::string& why, ErrorKind kind = ErrorKind::InvalidArgument) {
  throw Error(kind, std::string(op) + ": " + std::string(argument) + ": " + why);
}

/// As in "[2,3]". `show` gives the text of one entry.
template <class Range, class Show>
std::string bracketed(const Range& entries, Show show, std::string_view separator = ",") {
  std::string text;
  for (const auto& entry : entries) text.append(text.empty() ? "" : separator).append(show(entry));
  return "[" + text + "]";
}

}  // namespace halograd::internal
