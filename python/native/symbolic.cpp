// Shapes and programs over symbols.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/native/arguments.h"
#include "runtime/call/execute.h"
#include "runtime/program/block_order.h"
#include "runtime/program/composite.h"
#include "runtime/program/reversal.h"
#include "runtime/shapes/symbolic.h"

namespace halograd::python {
namespace {

using internal::BoundCall;
using internal::ParameterKind;
using internal::Value;
using internal::Values;

nb::object value_of(const Sym& number);

nb::object value_of(const internal::Atom& atom) {
  if (atom.formula == nullptr) return nb::cast(atom.text);
  nb::list parts;
  parts.append(atom.formula->operation);
  for (const Sym& operand : atom.formula->operands) parts.append(value_of(operand));
  return nb::tuple(parts);
}

/// A number, the name of a symbol, or a tuple of an operation's name and its operands.
nb::object value_of(const Sym& number) {
  if (number.is_constant()) {
    if (number.is_bool()) return nb::cast(number.integer() != 0);
    return number.is_real() ? nb::cast(number.real()) : nb::cast(number.integer());
  }
  const auto fold = [](const char* operation, const nb::list& operands) {
    return operands.size() == 1 ? nb::object(operands[0])
                                : nb::make_tuple(operation) + nb::tuple(operands);
  };
  nb::list terms;
  for (const auto& [atoms, coefficient] : number.polynomial().terms) {
    nb::list factors;
    if (coefficient != 1 || atoms.empty()) factors.append(coefficient);
    for (const internal::Atom& atom : atoms) factors.append(value_of(atom));
    terms.append(fold("product", factors));
  }
  return fold("sum", terms);
}

nb::list values_of(const std::vector<Sym>& numbers) {
  nb::list values;
  for (const Sym& number : numbers) values.append(value_of(number));
  return values;
}

/// The shape of each output or None, and each condition on the symbols with its text.
nb::tuple shapes(const Host& host, const Op& op, const nb::list& values) {
  return host.guarded([&] {
    const BoundCall call(op.loaded(), Reader(host, op).spec_arguments(values));
    nb::list found;
    for (const std::optional<TensorSpec>& output : call.outputs)
      found.append(output ? nb::object(values_of(output->shape)) : nb::none());
    nb::list conditions;
    for (const internal::Constraint& constraint : call.constraints)
      conditions.append(nb::make_tuple(value_of(constraint.condition), constraint.text()));
    return nb::make_tuple(found, conditions);
  });
}

/// An id of -1 stands for none.
std::vector<int> ids_of(const Values& values) {
  std::vector<int> ids;
  for (const Value value : values) ids.push_back(value.id);
  return ids;
}

Values with_ids(const std::vector<int>& ids) {
  Values values;
  for (const int id : ids) values.push_back({id});
  return values;
}

/// An op's composite VJP, by the ids of its values.
class Program {
 public:
  Program(const Host& host, const Op& op, const nb::list& values, const nb::list& wanted,
          const std::vector<bool>& has_cotangent)
      : host_(host) {
    Reader reader(host, op);
    const BoundCall call(op.loaded(), reader.spec_arguments(values));
    tracer_ = internal::vjp_program(
        call, internal::wanted_gradients(call, reader.stop_gradients(wanted)), has_cotangent);
    const Trace& trace = tracer_.trace;
    for (const auto& [parameter, entry] : reader.places) {
      const auto id_in = [&, entry = entry](const Values& slot) {
        return entry && *entry < slot.size() ? slot[*entry].id : -1;
      };
      inputs.push_back(id_in(trace.inputs[parameter]));
      gradients.push_back(id_in(trace.results[parameter]));
    }
    for (const Values& slot : trace.outputs) outputs.push_back(slot.empty() ? -1 : slot[0].id);
    for (const Values& slot : trace.grad_outputs)
      cotangents.push_back(slot.empty() ? -1 : slot[0].id);
    for (size_t index = 0; index < call.arguments.size(); ++index) {
      const std::vector<Sym>& own = call.arguments[index].numbers;
      if (call.op.parameters[index].kind != ParameterKind::Tensor || own.empty()) continue;
      for (const Value input : trace.inputs[index]) {
        numbers.append(nb::make_tuple(input.id, value_of(own[0]),
                                      host.dtype_object(trace.values[input.id].dtype)));
      }
    }
  }

  /// Appends the reverse pass. Gives a new input for the cotangent of each of `results`, and the
  /// gradient of each of `sources`.
  nb::tuple pull_back(const std::vector<int>& results, const std::vector<int>& sources) {
    return host_.guarded([&] {
      Values seeds;
      for (const int id : results)
        seeds.push_back(id < 0 ? Value{} : tracer_.input(tracer_.spec({id})));
      // PyTorch then sees each VJP as one op, which runs its kernels. But such a call reads all
      // operands, and that of a sum of blocks would keep each block's share.
      const auto as_one_call = [](internal::Tracer& tracer, const Trace::Call& call,
                                  const Values& given, const SlotFlags& wanted) {
        if (tracer.has_blocks() && tracer.block() == internal::kNone)
          return internal::inlined_vjp(tracer, call, given, wanted);
        return tracer.vjp(call, given, wanted);
      };
      const Values found =
          internal::pull_back(tracer_, with_ids(results), seeds, with_ids(sources), as_one_call);
      return nb::make_tuple(ids_of(seeds), ids_of(found));
    });
  }

  /// Ends the program, and gives the number of its calls.
  size_t finish(const std::vector<int>& results) {
    tracer_.trace.results = {with_ids(results)};
    finished_ = internal::in_block_order(std::move(tracer_));
    released_ = internal::released_by_call(finished_);
    return finished_.calls.size();
  }

  /// As (kind, op, arguments, results, outputs, cotangents, values that are not read later).
  [[nodiscard]] nb::tuple call(size_t index) const {
    const Trace::Call& call = finished_.calls.at(index);
    nb::list arguments;
    for (const auto& argument : call.arguments) arguments.append(argument_of(argument));
    return nb::make_tuple(call.kind, call.op, arguments, ids_of(call.results), ids_of(call.outputs),
                          ids_of(call.cotangents), ids_of(released_[index]));
  }

  std::vector<int> inputs, gradients;    ///< For each tensor among the arguments.
  std::vector<int> outputs, cotangents;  ///< For each output.
  nb::list numbers;  ///< (id, number, dtype) where a number stands for an input.

 private:
  /// As (ids of tensors, numbers, dtype), or None if it is left out.
  [[nodiscard]] nb::object argument_of(const ArgumentOf<Value>& argument) const {
    if (!argument.given) return nb::none();
    return nb::make_tuple(ids_of(argument.tensors), values_of(argument.numbers),
                          argument.dtype ? host_.dtype_object(*argument.dtype) : nb::none());
  }

  const Host& host_;
  internal::Tracer tracer_;
  Trace finished_;
  std::vector<Values> released_;
};

}  // namespace

void bind_symbolic(nb::module_& module, nb::class_<Host>& host) {
  nb::enum_<Trace::Kind>(module, "CallKind")
      .value("OP", Trace::Kind::Op)
      .value("VJP", Trace::Kind::Vjp)
      .value("FULL", Trace::Kind::Full)
      .value("PERMUTE", Trace::Kind::Permute)
      .value("RESHAPE", Trace::Kind::Reshape)
      .value("EXPAND", Trace::Kind::Expand)
      .value("NARROW", Trace::Kind::Narrow)
      .value("CONVERT", Trace::Kind::Convert);
  nb::class_<Program>(module, "Program")
      .def("pull_back", &Program::pull_back)
      .def("finish", &Program::finish)
      .def("call", &Program::call)
      .def_ro("inputs", &Program::inputs)
      .def_ro("gradients", &Program::gradients)
      .def_ro("outputs", &Program::outputs)
      .def_ro("cotangents", &Program::cotangents)
      .def_ro("numbers", &Program::numbers);
  const auto trace_vjp = [](const Host& self, const Op& op, const nb::list& values,
                            const nb::list& wanted, const std::vector<bool>& has_cotangent) {
    return self.guarded([&] { return Program(self, op, values, wanted, has_cotangent); });
  };
  host.def("shapes", shapes).def("trace_vjp", trace_vjp, nb::keep_alive<0, 1>());
}

}  // namespace halograd::python
