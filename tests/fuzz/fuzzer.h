#pragma once

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <string_view>

/// Each fuzzer defines it. It may throw only what its parser must not.
void try_input(std::string_view input);

inline void require(bool holds, std::string_view what) {
  if (holds) return;
  std::cerr << "this does not hold: " << what << '\n';
  std::abort();
}

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer names it.
extern "C" [[gnu::used]] inline int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try_input({reinterpret_cast<const char*>(data), size});
  return 0;
}
