#include "runtime/cli/words.h"

#include <charconv>

#include "halograd/error.h"
#include "runtime/core/registry.h"

namespace halograd::cli {

void refuse(const std::string& why) { throw Error(ErrorKind::InvalidArgument, why); }

void refuse_word(const std::string& verb, const std::string& word, const Words& options) {
  refuse(verb + " does not take '" + word + "'" + internal::suggestions(word, options));
}

Words take_option(Words& words, const std::string& name) {
  Words values;
  Words rest;
  for (size_t at = 0; at < words.size(); ++at) {
    if (words[at].starts_with(name + "=")) {
      values.push_back(words[at].substr(name.size() + 1));
    } else if (words[at] != name) {
      rest.push_back(words[at]);
    } else if (++at < words.size()) {
      values.push_back(words[at]);
    } else {
      refuse(name + " needs a value");
    }
  }
  words = std::move(rest);
  return values;
}

uint64_t whole_number(const std::string& name, const std::string& text) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    refuse(name + " must be a whole number from 0 to 2^64 - 1, not '" + text + "'");
  }
  return number;
}

uint64_t take_number(Words& words, const std::string& name, uint64_t number) {
  for (const std::string& text : take_option(words, name)) number = whole_number(name, text);
  return number;
}

Device take_device(Words& words) {
  Device device;
  for (const std::string& name : take_option(words, "--device")) device = Device::parse(name);
  return device;
}

}  // namespace halograd::cli
