// What the command and its files of calls say about a wrong word.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace halograd::cli {

using Words = std::vector<std::string>;

[[noreturn]] void refuse(const std::string& why);
/// Suggests the nearest of `options`.
[[noreturn]] void refuse_word(const std::string& verb, const std::string& word,
                              const Words& options);

/// `name` is for the message.
uint64_t whole_number(const std::string& name, const std::string& text);

}  // namespace halograd::cli
