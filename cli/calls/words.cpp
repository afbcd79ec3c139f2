#include "cli/calls/words.h"

#include <charconv>

#include "halograd/error.h"
#include "runtime/packs/registry.h"

namespace halograd::cli {

void refuse(const std::string& why) { throw Error(ErrorKind::InvalidArgument, why); }

void refuse_word(const std::string& verb, const std::string& word, const Words& options) {
  refuse(verb + " does not take '" + word + "'" + internal::suggestions(word, options));
}

uint64_t whole_number(const std::string& name, const std::string& text) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    refuse(name + " must be a whole number from 0 to 2^64 - 1, not '" + text + "'");
  }
  return number;
}

}  // namespace halograd::cli
