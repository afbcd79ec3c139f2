// Derivatives against central differences of the real kernels, in f64.
#include <cmath>

#include "cli/check/expect.h"
#include "cli/check/properties.h"
#include "cli/check/reference.h"
#include "halograd/autograd.h"
#include "runtime/call/execute.h"
#include "runtime/program/composite.h"

namespace halograd::check {
namespace {

/// About the cube root of f64's epsilon, where truncation and rounding errors balance.
constexpr double kStep = 0x1p-17;

/// The point at which a scalar function is differentiated.
struct Point {
  ArrayArguments arguments;
  Arrays cotangents;
};

struct Variable {
  std::string name;
  Array* array;  ///< Inside a Point.
};

/// Evaluates the function at the Point as it stands. The reference bounds its error.
using Objective = std::function<Cell(Reference&)>;

std::vector<Variable> differentiable_arguments(const Sample& sample, Point& point) {
  const SlotFlags wanted = internal::wanted_gradients(sample.bind(), {});
  std::vector<Variable> variables;
  for (size_t parameter = 0; parameter < wanted.size(); ++parameter) {
    for (size_t entry = 0; entry < wanted[parameter].size(); ++entry) {
      if (!wanted[parameter][entry]) continue;
      variables.push_back(
          {sample.slot_of(parameter)->name, &point.arguments[parameter].tensors[entry]});
    }
  }
  return variables;
}

/// The slope along `direction`. Nothing if a kink or a pole lies within two steps.
std::optional<Cell> slope_along(const Objective& objective, Array& variable,
                                const Array& direction) {
  const Array center = variable;
  // The elements of an expanded tensor could not move apart.
  variable = Array(center.dtype, center.shape);
  std::vector<Cell> values;
  std::vector<uint64_t> branches;
  for (const double steps : {-2, -1, 1, 2}) {
    for (size_t at = 0; at < center.cells.size(); ++at) {
      variable.cells[at].value = center.cells[at].value + steps * kStep * direction.cells[at].value;
      variable.cells[at].error = epsilon(DType::F64) * std::abs(variable.cells[at].value);
    }
    Reference reference;
    values.push_back(objective(reference));
    branches.push_back(reference.branches());
  }
  variable = center;
  double rounding = 0;
  for (size_t at = 0; at < values.size(); ++at) {
    if (!std::isfinite(values[at].value + values[at].error) || branches[at] != branches[0])
      return {};
    rounding = std::max(rounding, values[at].error);
  }
  const double near = (values[2].value - values[1].value) / (2 * kStep);
  const double far = (values[3].value - values[0].value) / (4 * kStep);
  // Richardson's extrapolation, whose truncation error is far less than the gap between the two.
  return Cell{near + (near - far) / 3, std::abs(near - far) + 1.5 * rounding / kStep};
}

bool matches_slopes(Sample& sample, const std::string& what, const Objective& objective,
                    const std::vector<Variable>& variables, const Arrays& gradients) {
  for (size_t index = 0; index < variables.size(); ++index) {
    const auto& [name, array] = variables[index];
    const Array direction = sample.draw_like(array->spec());
    const std::optional<Cell> slope = slope_along(objective, *array, direction);
    if (!slope) return false;
    const Cell claimed = inner_product({gradients.at(index)}, {direction});
    if (std::abs(claimed.value - slope->value) <= slope->error + claimed.error) continue;
    throw Failure(std::string(what).append(" along ").append(name) + " is " +
                  number_text(claimed.value) + ", but finite differences give " +
                  number_text(slope->value) + " within " + number_text(slope->error));
  }
  return !variables.empty() && !flattened({gradients}).empty();
}

Arrays kernel_gradients(const Op& op, const Point& point) {
  const Tensors outputs = op(to_tensors(point.arguments));
  return flattened(to_arrays(op.vjp(to_tensors(point.arguments), as_slots(outputs),
                                    as_slots(to_tensors(point.cotangents)))));
}

/// The gradient of <weights, vjp>, for the differentiable arguments and then the cotangents. The
/// tape does not follow the argument number `frozen` among those, which is left out.
Arrays second_gradients(const Sample& sample, const Point& point, Arrays weights,
                        int64_t frozen = -1) {
  const SlotFlags wanted = internal::wanted_gradients(sample.bind(), {});
  Arguments arguments = to_tensors(point.arguments);
  Tensors leaves;
  int64_t seen = 0;
  if (frozen >= 0) weights.erase(weights.begin() + frozen);
  for (size_t parameter = 0; parameter < wanted.size(); ++parameter) {
    for (size_t entry = 0; entry < wanted[parameter].size(); ++entry) {
      Tensor& tensor = arguments[parameter].tensors[entry];
      if (wanted[parameter][entry] && seen++ != frozen)
        leaves.push_back(tensor = tensor.with_grad());
    }
  }
  const Tensors outputs = sample.op(arguments);
  Tensors roots;
  GradOptions first{.create_graph = true, .allow_unused = true};
  for (size_t output = 0; output < outputs.size(); ++output) {
    if (!point.cotangents[output].defined) continue;
    roots.push_back(outputs[output]);
    first.grad_outputs.push_back(to_tensor(point.cotangents[output]).with_grad());
  }
  const Tensors gradients = grad(roots, leaves, first);

  leaves.insert(leaves.end(), first.grad_outputs.begin(), first.grad_outputs.end());
  roots.clear();
  GradOptions second{.create_graph = true, .allow_unused = true};
  for (size_t index = 0; index < gradients.size(); ++index) {
    if (!gradients[index].requires_grad()) continue;
    roots.push_back(gradients[index]);
    second.grad_outputs.push_back(to_tensor(weights[index]));
  }
  if (!roots.empty()) return to_arrays(grad(roots, leaves, second));
  Arrays zeros;
  for (const Tensor& leaf : leaves) zeros.emplace_back(leaf.dtype(), leaf.shape());
  return zeros;
}

}  // namespace

bool vjp_matches_finite_differences(Sample& sample) {
  const Op& op = sample.op;
  Point point{sample.arguments, sample.draw_cotangents()};
  if (flattened({point.cotangents}).empty()) return false;
  const Objective weighted_outputs = [&](Reference& reference) {
    return inner_product(point.cotangents,
                         with_errors(to_arrays(op(to_tensors(point.arguments))),
                                     reference.forward(op.loaded(), point.arguments).outputs));
  };
  return matches_slopes(sample, "the VJP's slope", weighted_outputs,
                        differentiable_arguments(sample, point), kernel_gradients(op, point));
}

bool graphs_match_finite_differences(Sample& sample) {
  const internal::LoadedOp& op = sample.op.loaded();
  Point point{sample.arguments, sample.draw_cotangents()};
  const Objective weighted_outputs = [&](Reference& reference) {
    return inner_product(point.cotangents, reference.forward(op, point.arguments).outputs);
  };
  const Arrays outputs = Reference().forward(op, point.arguments).outputs;
  const Arrays gradients =
      flattened(Reference().vjp(op, point.arguments, outputs, point.cotangents));
  const ArraySlots tangents = sample.draw_tangents();
  return matches_slopes(sample, "the VJP's slope", weighted_outputs,
                        differentiable_arguments(sample, point), gradients) &&
         are_transposes(inner_product(gradients, flattened(tangents)),
                        inner_product(point.cotangents,
                                      Reference().jvp(op, point.arguments, outputs, tangents)));
}

bool second_order_matches_finite_differences(Sample& sample) {
  const Op& op = sample.op;
  Point point{sample.arguments, sample.draw_cotangents()};
  if (flattened({point.cotangents}).empty()) return false;
  Arrays weights = flattened(sample.draw_tangents());
  const internal::BoundCall call = sample.bind();
  if (!internal::has_composite_vjp(call, internal::wanted_gradients(call, {}))) {
    expect_error("a second derivative without a composite VJP",
                 [&] { second_gradients(sample, point, weights); });
    return true;
  }

  std::vector<Variable> variables = differentiable_arguments(sample, point);
  // With an argument frozen the tape saves less, which the second order must not miss.
  const int64_t frozen = variables.size() > 1 && sample.random.one_in(2)
                             ? sample.random.between(0, std::ssize(variables) - 1)
                             : -1;
  if (frozen >= 0) {
    variables.erase(variables.begin() + frozen);
    std::fill(weights[frozen].cells.begin(), weights[frozen].cells.end(), Cell{});
  }
  for (size_t output = 0; output < point.cotangents.size(); ++output) {
    if (point.cotangents[output].defined)
      variables.push_back(
          {"the gradient of " + op.output_names()[output], &point.cotangents[output]});
  }
  const Objective weighted_gradients = [&](Reference& reference) {
    const Arrays outputs = reference.forward(op.loaded(), point.arguments).outputs;
    const ArraySlots bounds =
        reference.vjp(op.loaded(), point.arguments, outputs, point.cotangents);
    return inner_product(weights, with_errors(kernel_gradients(op, point), flattened(bounds)));
  };
  return matches_slopes(sample, "the second derivative", weighted_gradients, variables,
                        second_gradients(sample, point, weights, frozen));
}

}  // namespace halograd::check
