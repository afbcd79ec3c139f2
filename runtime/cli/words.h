// Takes a command line apart.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "halograd/device.h"

namespace halograd::cli {

using Words = std::vector<std::string>;

[[noreturn]] void refuse(const std::string& why);
/// Suggests the nearest of `options`.
[[noreturn]] void refuse_word(const std::string& verb, const std::string& word,
                              const Words& options);

/// `name` is for the message.
uint64_t whole_number(const std::string& name, const std::string& text);

/// Removes each "NAME VALUE" and "NAME=VALUE" from `words`, and gives the values.
Words take_option(Words& words, const std::string& name);
/// Gives `number` if the option is absent.
uint64_t take_number(Words& words, const std::string& name, uint64_t number);
/// That of --device, or else the CPU.
Device take_device(Words& words);

}  // namespace halograd::cli
