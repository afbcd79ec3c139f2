#include "tests/gpu/ptx/syntax.h"

#include <algorithm>
#include <cctype>
#include <charconv>

namespace ptx {
namespace {

bool is_in_word(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
         std::string_view("_$%.-!").find(letter) != std::string_view::npos;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) { advance(); }

  Module module() {
    Module result;
    while (!token_.empty()) {
      if (accept(".version") || accept(".address_size")) {
        take();
      } else if (accept(".target")) {
        result.target = std::stoi(take().substr(std::string_view("sm_").size()));
      } else if (accept(".visible") || accept(".weak") || accept(".extern")) {
        continue;
      } else if (token_ == ".entry" || token_ == ".func") {
        function(result);
      } else {
        result.variables.push_back(variable());
        expect(";");
      }
    }
    return result;
  }

 private:
  void function(Module& into) {
    Function result{.is_entry = take() == ".entry"};
    result.results = parameters();
    const std::string name = take();
    result.parameters = parameters();
    accept(".noreturn");
    if (accept(";")) return;
    while (token_ != "{") limit(result);
    int depth = 0;
    do {
      if (accept("{")) {
        ++depth;
      } else if (accept("}")) {
        --depth;
      } else {
        body_item(result);
      }
    } while (depth > 0);
    into.functions[name] = std::move(result);
  }

  void limit(Function& into) {
    const std::string name = take();
    uint32_t product = 1;
    do product *= static_cast<uint32_t>(bits_of_number(take()));
    while (accept(","));
    if (name == ".maxntid") {
      into.most_threads = product;
    } else if (name != ".minnctapersm" && name != ".maxnreg") {
      refuse("the directive " + name + " is unknown");
    }
  }

  void body_item(Function& into) {
    if (accept(".pragma")) {
      while (take() != ";") continue;
    } else if (accept(".reg")) {
      while (!accept(";")) into.registers.insert(take());
    } else if (token_.starts_with('.')) {
      into.variables.push_back(variable());
      expect(";");
    } else {
      Statement statement{.line = line_};
      if (accept("@")) statement.guard = take();
      statement.opcode = take();
      if (accept(":")) {
        into.labels[statement.opcode] = into.statements.size();
        return;
      }
      for (; !accept(";"); accept(",")) statement.operands.push_back(operand());
      into.statements.push_back(std::move(statement));
    }
  }

  Operand operand() {
    for (const auto& [open, close] : {std::pair("{", "}"), {"(", ")"}, {"[", "]"}}) {
      if (!accept(open)) continue;
      Operand words;
      while (!accept(close)) {
        if (!accept(",") && !accept("+")) words.push_back(take());
      }
      return words;
    }
    return {take()};
  }

  std::vector<Variable> parameters() {
    std::vector<Variable> list;
    if (!accept("(")) return list;
    for (; !accept(")"); accept(",")) list.push_back(variable());
    return list;
  }

  Variable variable() {
    static const std::set<std::string> kSpaces{".param", ".local", ".shared", ".global", ".const"};
    if (!kSpaces.contains(token_)) refuse("'" + token_ + "' starts no declaration");
    Variable result{.space = take().substr(1)};
    size_t element = 0;
    bool is_pointer = false;  // Its `.align` is that of what it points to.
    while (token_.starts_with('.')) {
      const std::string word = take();
      if (word == ".align") {
        const size_t alignment = bits_of_number(take());
        if (!is_pointer) result.alignment = alignment;
      } else if (word == ".ptr" || kSpaces.contains(word)) {
        is_pointer = true;
      } else {
        element = bits_of_number(word.substr(2)) / 8;
      }
    }
    result.name = take();
    result.alignment = std::max(result.alignment, element);
    result.bytes = element;
    if (accept("[")) {
      result.bytes *= token_ == "]" ? 0 : bits_of_number(take());
      expect("]");
    }
    for (const std::string& word : accept("=") ? operand() : Operand()) {
      for (size_t byte = 0; byte < element; ++byte)
        result.initial.push_back(static_cast<uint8_t>(bits_of_number(word) >> (8 * byte)));
    }
    return result;
  }

  bool accept(std::string_view wanted) {
    if (token_ != wanted) return false;
    advance();
    return true;
  }

  void expect(const std::string& wanted) {
    if (!accept(wanted)) refuse("'" + token_ + "' stands where '" + wanted + "' should");
  }

  std::string take() {
    if (token_.empty()) refuse("the text ends too early");
    std::string taken = std::move(token_);
    advance();
    return taken;
  }

  void advance() {
    while (!text_.empty()) {
      if (text_.starts_with("//")) {
        text_.remove_prefix(std::min(text_.find('\n'), text_.size()));
      } else if (std::isspace(static_cast<unsigned char>(text_[0])) != 0) {
        line_ += text_[0] == '\n' ? 1 : 0;
        text_.remove_prefix(1);
      } else {
        break;
      }
    }
    const size_t word = std::ranges::find_if_not(text_, is_in_word) - text_.begin();
    token_ = text_.substr(0, std::max<size_t>(word, 1));
    text_.remove_prefix(token_.size());
  }

  [[noreturn]] void refuse(const std::string& why) const {
    throw Unsupported("line " + std::to_string(line_) + ": " + why);
  }

  std::string_view text_;
  std::string token_;
  int line_ = 1;
};

}  // namespace

Module parse(std::string_view text) { return Parser(text).module(); }

bool is_number(const std::string& word) {
  return word[0] == '-' || std::isdigit(static_cast<unsigned char>(word[0])) != 0;
}

uint64_t bits_of_number(const std::string& word) {
  std::string_view digits = word;
  const bool is_negative = digits.starts_with('-');
  if (is_negative) digits.remove_prefix(1);
  if (digits.ends_with('U')) digits.remove_suffix(1);
  const bool is_hex = digits.size() > 2 && digits[0] == '0' &&
                      std::string_view("xXfFdD").find(digits[1]) != std::string_view::npos;
  if (is_hex) digits.remove_prefix(2);
  uint64_t bits = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), bits, is_hex ? 16 : 10);
  if (error != std::errc() || end != digits.end()) throw Unsupported("'" + word + "' is no number");
  return is_negative ? -bits : bits;
}

}  // namespace ptx
