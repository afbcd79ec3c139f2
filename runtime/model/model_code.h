// An exported model as plain data.
#pragma once

#include "halograd/tensor.h"
#include "runtime/compiled/program_code.h"

namespace halograd::internal {

/// A row-major tensor that lasts from one call to the next.
struct StateCode {
  enum class Kind : uint8_t {
    Weight,   ///< A file must have it.
    Resumed,  ///< A file has all of this kind or none, as a published one has no optimizer's state.
    Own,      ///< No file has it.
  };
  Kind kind = Kind::Weight;
  std::vector<std::string> names;  ///< Tied weights have several.
  DType dtype = DType::F32;
  Sizes shape;
  std::string initial;  ///< Its bytes, unless those are zeros or come from a file.

  auto fields() { return std::tie(kind, names, dtype, shape, initial); }
};

struct PortCode {
  enum class Kind : uint8_t { Input, Output, State };
  Kind kind = Kind::State;
  int index = kNone;

  auto fields() { return std::tie(kind, index); }
};

/// The extent of an input's dimension is `scale` times the symbol, plus `offset`.
struct SymbolCode {
  int input = kNone;
  int dim = kNone;
  int64_t scale = 1;
  int64_t offset = 0;

  auto fields() { return std::tie(input, dim, scale, offset); }
};

struct GuardCode {
  int formula = kNone;
  std::string text;

  auto fields() { return std::tie(formula, text); }
};

/// A program, and the sizes for which its trace holds.
struct TraceCode {
  ProgramCode program;
  std::vector<PortCode> ports;
  std::vector<SymbolCode> symbols;
  std::vector<GuardCode> guards;
  std::vector<int> written_inputs;
  std::vector<int> repacked;  ///< The ports that its kernels keep packed for one run alone.

  auto fields() { return std::tie(program, ports, symbols, guards, written_inputs, repacked); }
};

struct ModelCode {
  std::string name;
  std::vector<std::string> ops;
  std::vector<StateCode> states;
  std::vector<std::string> input_names;
  /// These run when the model opens, and compute what depends on frozen weights alone.
  std::vector<TraceCode> prologues;
  /// Of each list, the first that fits the inputs runs. The last is the most general.
  std::vector<TraceCode> runs, steps;
  std::vector<int> learning_rates;  ///< The state for each group of parameters.
  int seed = kNone;

  auto fields() {
    return std::tie(name, ops, states, input_names, prologues, runs, steps, learning_rates, seed);
  }
};

}  // namespace halograd::internal
