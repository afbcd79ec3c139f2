// PTX text as functions and statements, with no meaning attached yet.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace ptx {

/// Text that is no PTX, or that is outside the subset which is interpreted.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// One word, or the words of `{a, b}`, `(a, b)` or `[base + offset]`.
using Operand = std::vector<std::string>;

struct Statement {
  std::string guard;  ///< A predicate, perhaps after "!". Empty if it always runs.
  std::string opcode;
  std::vector<Operand> operands;
  int line = 0;
};

struct Variable {
  std::string name;
  std::string space;
  size_t bytes = 0;
  size_t alignment = 1;
  std::vector<uint8_t> initial;
};

struct Function {
  bool is_entry = false;
  std::vector<Variable> parameters;
  std::vector<Variable> results;
  std::vector<Variable> variables;
  std::set<std::string> registers;  ///< Of a numbered family such as %r<9>, the part "%r".
  std::vector<Statement> statements;
  std::map<std::string, size_t> labels;
  uint32_t most_threads = 1024;
};

struct Module {
  int target = 0;  ///< 80 for sm_80.
  std::vector<Variable> variables;
  std::map<std::string, Function> functions;
};

Module parse(std::string_view text);

bool is_number(const std::string& word);
/// The bits of an integer, or of a real that is written as 0f... or 0d...
uint64_t bits_of_number(const std::string& word);

}  // namespace ptx
