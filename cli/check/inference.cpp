// Inferred against real shapes.
#include "cli/check/expect.h"
#include "cli/check/properties.h"
#include "cli/check/reference.h"
#include "cli/check/size_expression.h"
#include "runtime/call/execute.h"
#include "runtime/program/composite.h"

namespace halograd::check {
namespace {

using Symbols = std::map<std::string, double>;

enum class Naming : uint8_t { Numbers, ByExtent, ByDimension, SomeUnknown };

/// Extents of 0 and 1 stay numbers, since a symbol counts as neither.
SpecArguments with_symbols(SpecArguments specs, Naming naming, Symbols& symbols, Random& random) {
  for (ArgumentOf<TensorSpec>& argument : specs) {
    for (TensorSpec& spec : argument.tensors) {
      for (Sym& extent : spec.shape) {
        if (naming == Naming::Numbers || extent.integer() <= 1) continue;
        const std::string name =
            "s" + (naming == Naming::ByExtent ? extent.text() : std::to_string(symbols.size()));
        symbols[name] = extent.real();
        extent =
            naming == Naming::SomeUnknown && random.one_in(2) ? Sym::unknown() : Sym::symbol(name);
      }
    }
  }
  return specs;
}

void expect_shape(const std::string& what, const TensorSpec& inferred, const Array& real,
                  const Symbols& symbols, Naming naming) {
  bool matches = inferred.dtype == real.dtype && inferred.shape.size() == real.shape.size();
  for (size_t dim = 0; matches && dim < real.shape.size(); ++dim) {
    const std::string text = inferred.shape[dim].text();
    matches = text == "?" ? naming == Naming::SomeUnknown
                          : evaluate_text(text, symbols) == static_cast<double>(real.shape[dim]);
  }
  if (!matches)
    throw Failure(what + " is inferred as " + inferred.text() + ", but is " + real.spec().text());
}

void check_symbolic_trace(const Sample& sample, const SpecArguments& specs,
                          const Symbols& symbols) {
  if (!sample.is_differentiable()) return;
  const internal::BoundCall call = sample.bind();
  if (!internal::has_composite_vjp(call, internal::wanted_gradients(call, {}))) return;
  const Trace trace = sample.op.trace_vjp(specs);
  for (size_t parameter = 0; parameter < trace.results.size(); ++parameter) {
    for (size_t entry = 0; entry < trace.results[parameter].size(); ++entry) {
      if (trace.results[parameter][entry].id < 0) continue;
      expect_shape("the traced gradient of " + sample.op.argument_names()[parameter],
                   trace.values.at(trace.results[parameter][entry].id),
                   sample.arguments[parameter].tensors[entry], symbols, Naming::ByExtent);
    }
  }
}

}  // namespace

bool infers_real_shapes(Sample& sample) {
  const Op& op = sample.op;
  const Arrays real = to_arrays(op(to_tensors(sample.arguments)));
  // The reference refuses a shape that reaches past what the definition reads.
  Reference().forward(op.loaded(), sample.arguments);
  for (const Naming naming :
       {Naming::Numbers, Naming::ByExtent, Naming::ByDimension, Naming::SomeUnknown}) {
    Symbols symbols;
    const SpecArguments specs =
        with_symbols(to_specs(op.loaded(), sample.arguments), naming, symbols, sample.random);
    const Inference inference = op.infer(specs);
    for (size_t output = 0; output < real.size(); ++output) {
      const std::string name = op.output_names()[output];
      const std::optional<TensorSpec>& spec = inference.outputs.at(output);
      if (spec.has_value() != real[output].defined)
        throw Failure("inference and the call disagree on whether " + name + " exists");
      if (spec) expect_shape(name, *spec, real[output], symbols, naming);
    }
    for (const std::string& constraint : inference.constraints) {
      // It ends with the argument's name in brackets.
      if (evaluate_text(constraint.substr(0, constraint.rfind(" (")), symbols) == 0) {
        throw Failure("a valid call breaks the inferred constraint " + constraint);
      }
    }
    if (naming == Naming::ByExtent) check_symbolic_trace(sample, specs, symbols);
  }
  return true;
}

}  // namespace halograd::check
