#include "cli/check/routes.h"

#include <set>

namespace halograd::check {

using namespace internal;

namespace {

int false_parts(const Variant& variant, const Binding& entry, NodeId condition) {
  const Node& node = variant.nodes[condition];
  if (!node.is<ir::Map>() || node.primitive() != Primitive::And)
    return entry.evaluate(condition).integer() == 0 ? 1 : 0;
  return false_parts(variant, entry, node.args[0]) + false_parts(variant, entry, node.args[1]);
}

}  // namespace

std::vector<NodeId> routes_of(const Variant& variant) {
  std::set<NodeId> conditions;
  for (const Steps* program : {&variant.forward, &variant.vjp, &variant.jvp}) {
    for (const Step& step : *program) {
      for (const Kernel& form : step.forms) conditions.insert(form.when);
    }
  }
  conditions.erase(kNone);
  return {conditions.begin(), conditions.end()};
}

bool may_take_winograd(const Variant& variant, const Binding& entry) {
  for (const Steps* program : {&variant.forward, &variant.vjp, &variant.jvp}) {
    for (const Step& step : *program) {
      for (const Kernel& form : step.forms) {
        if (form.pattern == "winograd" && entry.evaluate(form.when).integer() != 0) return true;
      }
    }
  }
  return false;
}

int distance_to_route(const Variant& variant, const Binding& entry, NodeId route) {
  int distance = false_parts(variant, entry, route);
  for (const Requirement& requirement : variant.requirements)
    distance += false_parts(variant, entry, requirement.condition);
  return distance;
}

}  // namespace halograd::check
