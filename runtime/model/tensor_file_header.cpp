// The JSON of a safetensors header. An exported library can link no parser of another's.
#include <array>
#include <charconv>
#include <stdexcept>

#include "runtime/model/tensor_file.h"

namespace halograd::internal {
namespace {

class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : text_(text) {}

  TensorFileHeader parse() {
    TensorFileHeader header;
    members([&](const std::string& name) {
      if (name == "__metadata__") {
        if (!take("null"))
          members([&](const std::string& key) { header.metadata[key] = string(); });
      } else if (!header.tensors.emplace(name, tensor()).second) {
        throw std::invalid_argument("has the tensor " + name + " twice");
      }
    });
    if (take("") && at_ != text_.size()) expected("the end");
    return header;
  }

 private:
  [[noreturn]] void expected(const std::string& what) const {
    throw std::invalid_argument("needs " + what + " at byte " + std::to_string(at_));
  }

  bool take(std::string_view token) {
    at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size());
    if (!text_.substr(at_).starts_with(token)) return false;
    at_ += token.size();
    return true;
  }

  void require(const std::string& token) {
    if (!take(token)) expected(token);
  }

  template <class Read>
  void list(const char* open, const char* close, Read read) {
    require(open);
    if (take(close)) return;
    for (read(); take(",");) read();
    require(close);
  }

  template <class Read>
  void members(Read read) {
    list("{", "}", [&] {
      const std::string name = string();
      require(":");
      read(name);
    });
  }

  StoredTensor tensor() {
    StoredTensor found;
    members([&](const std::string& key) {
      if (key == "dtype") {
        found.dtype = string();
      } else if (key == "shape" || key == "data_offsets") {
        Sizes& sizes = key == "shape" ? found.shape : found.offsets;
        list("[", "]", [&] { sizes.push_back(size()); });
      } else {
        expected("dtype, shape or data_offsets");
      }
    });
    return found;
  }

  int64_t size() {
    take("");
    int64_t value = 0;
    const auto [end, error] = std::from_chars(text_.begin() + at_, text_.end(), value);
    if (error != std::errc() || value < 0) expected("a size");
    at_ = end - text_.begin();
    return value;
  }

  char letter() {
    if (at_ == text_.size()) expected("the end of a string");
    return text_[at_++];
  }

  uint32_t code_unit() {
    const std::string_view digits = text_.substr(at_, 4);
    uint32_t unit = 0;
    if (std::from_chars(digits.begin(), digits.end(), unit, 16).ptr - digits.begin() != 4)
      expected("four hexadecimal digits");
    at_ += 4;
    return unit;
  }

  void append_code_point(std::string& text) {
    uint32_t code = code_unit();
    if (code >> 10 == 0x36) {
      require("\\u");
      code = 0x10000 + ((code & 0x3FF) << 10 | (code_unit() & 0x3FF));
    }
    const int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    constexpr std::array<uint32_t, 4> kLeads = {0, 0xC0, 0xE0, 0xF0};
    text += static_cast<char>(kLeads.at(more) | code >> 6 * more);
    for (int left = more - 1; left >= 0; --left)
      text += static_cast<char>(0x80 | (code >> 6 * left & 0x3F));
  }

  std::string string() {
    require("\"");
    std::string text;
    for (char next = letter(); next != '"'; next = letter()) {
      if (next != '\\') {
        text += next;
      } else if (next = letter(); next == 'u') {
        append_code_point(text);
      } else {
        const size_t escape = std::string_view("\"\\/bfnrt").find(next);
        if (escape == std::string_view::npos) expected("an escape");
        text += "\"\\/\b\f\n\r\t"[escape];
      }
    }
    return text;
  }

  std::string_view text_;
  size_t at_ = 0;
};

}  // namespace

TensorFileHeader parse_header(std::string_view json) { return HeaderParser(json).parse(); }

std::string json_string(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string quoted = "\"";
  for (const char letter : text) {
    const auto code = static_cast<uint8_t>(letter);
    if (code < ' ' || letter == '"' || letter == '\\') {
      quoted += {'\\', 'u', '0', '0', kDigits[code / 16], kDigits[code % 16]};
    } else {
      quoted += letter;
    }
  }
  return quoted + '"';
}

}  // namespace halograd::internal
