#include "runtime/api/text.h"

#include <algorithm>
#include <charconv>
#include <functional>

#include "runtime/base/errors.h"
#include "runtime/call/execute.h"

namespace halograd {
namespace internal {
namespace {

[[noreturn]] void refuse(const std::string& why) { throw Error(ErrorKind::InvalidArgument, why); }

std::string trimmed(const std::string& text) {
  const size_t first = text.find_first_not_of(" \t");
  return first == std::string::npos ? ""
                                    : text.substr(first, text.find_last_not_of(" \t") - first + 1);
}

/// The entries of "a,b", "[a, b]" or "(a, b)".
std::vector<std::string> entries_of(const std::string& list) {
  std::string text = trimmed(list);
  if ((text.starts_with('[') && text.ends_with(']')) ||
      (text.starts_with('(') && text.ends_with(')'))) {
    text = trimmed(text.substr(1, text.size() - 2));
  }
  std::vector<std::string> entries;
  for (size_t start = 0; start < text.size();) {
    const size_t comma = std::min(text.find(',', start), text.size());
    entries.push_back(trimmed(text.substr(start, comma - start)));
    start = comma + 1;
  }
  return entries;
}

template <class Number>
std::optional<Sym> number_in(const std::string& text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return {};
  return Sym(value);
}

Sym parse_integer(const std::string& text) {
  if (const auto number = number_in<int64_t>(text)) return *number;
  if (text == "true" || text == "True") return 1;
  if (text == "false" || text == "False") return 0;
  if (text == "?") return Sym::unknown();
  try {
    return Sym::symbol(text);
  } catch (const Error&) {
    refuse("'" + text + "' is not an integer, a name or ?");
  }
}

DType parse_dtype(const std::string& text) {
  for (const DType dtype : kAllDTypes) {
    if (text == dtype_name(dtype)) return dtype;
  }
  refuse("'" + text + "' is not one of the dtypes " + bracketed(kAllDTypes, dtype_name, ", "));
}

void parse_value(const Parameter& parameter, const std::string& text,
                 ArgumentOf<TensorSpec>& argument) {
  if (argument.given && !parameter.list) refuse("is given twice");
  if (text == "none" || text == "None") {
    if (std::count(parameter.words.begin(), parameter.words.end(), text) == 0) return;
  }
  argument.given = true;
  if (!parameter.words.empty()) {
    const auto word = std::find(parameter.words.begin(), parameter.words.end(), text);
    if (word == parameter.words.end()) {
      refuse("must be one of " + bracketed(parameter.words, std::identity(), ", "));
    }
    argument.numbers = {word - parameter.words.begin()};
  } else if (parameter.kind == ParameterKind::Tensor) {
    argument.tensors.push_back(TensorSpec::parse(text));
  } else if (parameter.kind == ParameterKind::DType) {
    argument.dtype = parse_dtype(text);
  } else if (parameter.kind == ParameterKind::Real) {
    const std::optional<Sym> number = number_in<double>(text);
    argument.numbers = {number ? *number : parse_integer(text)};
  } else {
    for (const std::string& entry : entries_of(text))
      argument.numbers.push_back(parse_integer(entry));
    if (parameter.kind == ParameterKind::Flag &&
        (argument.numbers.size() != 1 || !argument.numbers[0].is_constant())) {
      refuse("must be true or false, not '" + text + "'");
    }
  }
}

std::string parameter_text(const LoadedOp& op, size_t index) {
  const Parameter& parameter = op.parameters[index];
  constexpr std::array kTypes = {"Tensor", "int", "int[]", "float", "bool", "ScalarType"};
  const int slot = slot_of_parameter(op.variants[0], index);
  const bool mutated = slot != kNone && op.variants[0].slots[slot].role == Role::State;
  std::string text = (parameter.words.empty() ? kTypes.at(static_cast<size_t>(parameter.kind))
                                              : bracketed(parameter.words, std::identity(), "|")) +
                     (mutated ? "(!)" : "") + (parameter.list ? "[]" : "") +
                     (parameter.optional ? "? " : " ") + parameter.name;
  if (!parameter.has_default) return text;
  if (!parameter.words.empty()) {
    return text + "=" + parameter.words[static_cast<size_t>(parameter.default_value[0])];
  }
  const auto number = [](double value) { return Sym(value).text(); };
  if (parameter.kind == ParameterKind::Integers)
    return text + "=" + bracketed(parameter.default_value, number);
  if (parameter.kind == ParameterKind::Flag)
    return text + (parameter.default_value[0] != 0 ? "=True" : "=False");
  return text + "=" + number(parameter.default_value[0]);
}

}  // namespace

SpecArguments parse_arguments(const LoadedOp& op, const std::vector<std::string>& words) {
  const std::vector<std::string> names = Op(op).argument_names();
  SpecArguments arguments(names.size());
  for (const std::string& word : words) {
    const size_t equals = word.find('=');
    if (equals == std::string::npos) fail(op.name, word, "must have the form name=value");
    const std::string name = trimmed(word.substr(0, equals));
    const size_t index = std::find(names.begin(), names.end(), name) - names.begin();
    if (index == names.size()) {
      const std::string near = suggestions(name, names);
      fail(op.name, name, "is not an argument" + (near.empty() ? " of " + signature(op) : near));
    }
    try {
      parse_value(op.parameters[index], trimmed(word.substr(equals + 1)), arguments[index]);
    } catch (const Error& error) {
      fail(op.name, name, error.what());
    }
  }
  return arguments;
}

std::string outputs_text(const LoadedOp& op, const Inference& inference) {
  const std::vector<std::string> names = Op(op).output_names();
  std::string text;
  for (size_t output = 0; output < names.size(); ++output) {
    const std::optional<TensorSpec>& spec = inference.outputs[output];
    text += names[output] + ": " + (spec ? spec->text() : "none") + "\n";
  }
  return text;
}

std::string constraints_text(const Inference& inference) {
  std::string text;
  for (const std::string& constraint : inference.constraints) {
    const std::string line = "requires " + constraint + "\n";
    if (text.find(line) == std::string::npos) text += line;
  }
  return text;
}

std::string signature(const LoadedOp& op) {
  std::string text = op.name + "(";
  for (size_t index = 0; index < op.parameters.size(); ++index) {
    text += (index == 0 ? "" : ", ") + parameter_text(op, index);
  }
  const std::string outputs = bracketed(
      Op(op).output_names(), [](const std::string& name) { return "Tensor " + name; }, ", ");
  return text + ") -> (" + outputs.substr(1, outputs.size() - 2) + ")";
}

}  // namespace internal

TensorSpec TensorSpec::parse(const std::string& text) {
  const size_t open = text.find('[');
  if (open == std::string::npos || !text.ends_with(']')) {
    internal::refuse("'" + text + "' must be a dtype and a shape, as f32[N,3] is");
  }
  TensorSpec spec{internal::parse_dtype(internal::trimmed(text.substr(0, open)))};
  for (const std::string& extent : internal::entries_of(text.substr(open))) {
    spec.shape.push_back(internal::parse_integer(extent));
  }
  return spec;
}

}  // namespace halograd
