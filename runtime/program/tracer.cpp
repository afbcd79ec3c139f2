#include "runtime/program/tracer.h"

#include <algorithm>

namespace halograd::internal {

Value Tracer::input(TensorSpec spec) {
  trace.values.push_back(std::move(spec));
  blocks_.push_back(block_);
  return {static_cast<int>(trace.values.size()) - 1};
}

int Tracer::block_of(const Trace::Call& call) const {
  const auto made = std::ranges::find_if(call.results, [](Value value) { return value.id >= 0; });
  return made == call.results.end() ? kNone : block_of(*made);
}

SpecArguments Tracer::specs(const TraceArguments& arguments) const {
  return map_tensors<TensorSpec>(arguments, [&](Value value) { return spec(value); });
}

Values Tracer::call(const LoadedOp& op, TraceArguments arguments) {
  const BoundCall bound(op, specs(arguments));
  Values results;
  for (const std::optional<TensorSpec>& output : bound.outputs)
    results.push_back(output ? input(*output) : Value{});
  trace.calls.push_back({unambiguous_name(op), std::move(arguments), results});
  return results;
}

std::vector<Values> Tracer::vjp(const Trace::Call& call, const Values& cotangents,
                                const SlotFlags& wanted) {
  Trace::Call added{call.op, call.arguments, {}, Trace::Kind::Vjp, call.results, cotangents};
  std::vector<Values> gradients(call.arguments.size());
  for (size_t index = 0; index < gradients.size(); ++index) {
    for (const Value value : call.arguments[index].tensors) {
      const bool is_wanted = wanted[index][gradients[index].size()];
      added.results.push_back(
          gradients[index].emplace_back(is_wanted ? input(spec(value)) : Value{}));
    }
  }
  trace.calls.push_back(std::move(added));
  return gradients;
}

Value Tracer::add(Trace::Kind kind, TraceArguments arguments, TensorSpec result) {
  constexpr std::array kNames = {"",        "",       "full",   "permute",
                                 "reshape", "expand", "narrow", "_to_copy"};
  const Value value = input(std::move(result));
  trace.calls.push_back(
      {kNames.at(static_cast<size_t>(kind)), std::move(arguments), {value}, kind});
  return value;
}

Value Tracer::permute(Value value, const Sizes& dims) {
  if (std::is_sorted(dims.begin(), dims.end())) return value;
  TensorSpec result{spec(value).dtype};
  for (const int64_t dim : dims) result.shape.push_back(spec(value).shape[dim]);
  return add(Trace::Kind::Permute, {value, dims}, result);
}

Value Tracer::reshape(Value value, const std::vector<Sym>& shape) {
  return spec(value).shape == shape
             ? value
             : add(Trace::Kind::Reshape, {value, shape}, {spec(value).dtype, shape});
}

Value Tracer::expand(Value value, const std::vector<Sym>& shape) {
  return spec(value).shape == shape
             ? value
             : add(Trace::Kind::Expand, {value, shape}, {spec(value).dtype, shape});
}

Value Tracer::narrow(Value value, int dim, const Sym& start, const Sym& length) {
  TensorSpec result = spec(value);
  result.shape[dim] = length;
  return add(Trace::Kind::Narrow, {value, dim, std::vector{start}, std::vector{length}}, result);
}

Value Tracer::convert(Value value, DType dtype) {
  return spec(value).dtype == dtype
             ? value
             : add(Trace::Kind::Convert, {value, dtype}, {dtype, spec(value).shape});
}

Value Tracer::full(const TensorSpec& result, const Sym& number) {
  return add(Trace::Kind::Full, {result.shape, std::vector{number}, result.dtype}, result);
}

Value Tracer::sum_to(Value value, const TensorSpec& target) {
  // A symbolic extent counts as other than 1.
  const std::vector<Sym> shape = spec(value).shape;
  const size_t added = shape.size() - target.shape.size();
  Sizes dims;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (dim < added || (target.shape[dim - added] == Sym(1) && shape[dim] != Sym(1)))
      dims.push_back(static_cast<int64_t>(dim));
  }
  if (!dims.empty()) value = reshape(call("sum", {value, dims})[0], target.shape);
  return convert(value, target.dtype);
}

}  // namespace halograd::internal
