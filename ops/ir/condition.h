#pragma once

#include "ops/ir/graph.h"

namespace halograd::internal {

/// A conjunction of conditions on sizes and attributes.
class Condition {
 public:
  explicit Condition(Graph& graph) : graph_(&graph), id_(graph.constant(1, ValueType::Boolean)) {}

  [[nodiscard]] NodeId id() const { return id_; }

  [[nodiscard]] Condition with(NodeId truth) const {
    Condition both = *this;
    both.id_ = graph_->map(Primitive::And, {id_, truth});
    return both;
  }
  [[nodiscard]] Condition is(NodeId value, int number) const {
    return value == kNone ? *this : with(graph_->map(Primitive::Equal, {value, integer(number)}));
  }
  [[nodiscard]] Condition at_least(NodeId value, int number) const {
    return with(graph_->map(Primitive::LessEqual, {integer(number), value}));
  }
  [[nodiscard]] Condition below(NodeId value, int number) const {
    return with(graph_->map(Primitive::Less, {value, integer(number)}));
  }
  [[nodiscard]] Condition unless(const Condition& other) const {
    return with(graph_->map(Primitive::Not, {other.id_}));
  }
  [[nodiscard]] NodeId integer(int number) const {
    return graph_->constant(number, ValueType::Integer);
  }

 private:
  Graph* graph_;
  NodeId id_;
};

}  // namespace halograd::internal
