#include "runtime/tape/streamed_vjp.h"

#include "runtime/base/errors.h"
#include "runtime/program/block_order.h"
#include "runtime/program/composite.h"
#include "runtime/program/reversal.h"
#include "runtime/tape/tape.h"

namespace halograd::internal {
namespace {

class StreamedVjp {
 public:
  StreamedVjp(Tracer program, const VjpOperands& operands, Values gradients)
      : program_(std::move(program)), gradients_(std::move(gradients)) {
    keep(program_.trace.inputs, operands.inputs);
    keep(program_.trace.outputs, operands.outputs);
    keep(program_.trace.grad_outputs, operands.cotangents);
  }

  void operator()(const std::shared_ptr<TapeNode>& self, std::span<const Tensor> grads,
                  std::span<const bool> wanted, std::span<Tensor> found) const {
    Values sources;
    for (size_t index = 0; index < tensors.size(); ++index) {
      if (tensors[index].body().storage().version != versions_[index])
        fail(self->name, "its saved tensors", "one was changed in place after its gradient");
      sources.push_back(wanted[index] ? ids_[index] : Value{});
    }
    Tracer tracer = program_;
    Values seeds;
    Values given;
    Tensors seed_tensors;
    for (const Tensor& grad : grads) {
      seeds.push_back(grad.defined() ? tracer.input(spec_of(grad)) : Value{});
      if (!grad.defined()) continue;
      given.push_back(seeds.back());
      seed_tensors.push_back(grad);
    }
    Trace& trace = tracer.trace;
    trace.results = {pull_back(tracer, gradients_, seeds, sources, inlined_vjp)};
    trace.inputs = {ids_, given};
    trace.outputs = trace.grad_outputs = {};
    std::ranges::move(in_block_order(std::move(tracer)).run({tensors, seed_tensors}, {}, {})[0],
                      found.begin());
  }

  Tensors tensors;

 private:
  void keep(const std::vector<Values>& ids, const Slots& slots) {
    for (size_t slot = 0; slot < std::min(ids.size(), slots.size()); ++slot) {
      for (size_t entry = 0; entry < std::min(ids[slot].size(), slots[slot].size()); ++entry) {
        const Tensor& tensor = slots[slot][entry];
        if (!tensor.defined()) continue;
        ids_.push_back(ids[slot][entry]);
        tensors.push_back(tensor);
        versions_.push_back(tensor.body().storage().version);
      }
    }
  }

  Tracer program_;
  Values gradients_;
  Values ids_;
  std::vector<uint64_t> versions_;
};

}  // namespace

void record_streamed_vjp(std::string_view op, Tracer program, const VjpOperands& operands,
                         const Values& ids, std::span<Tensor> gradients) {
  StreamedVjp backward(std::move(program), operands, ids);
  const Tensors inputs = backward.tensors;
  const auto node = make_node(op, gradients.size(), std::move(backward));
  for (const Tensor& input : inputs) node->add_input(input);
  node->holds_tensors = true;
  for (size_t index = 0; index < gradients.size(); ++index) {
    if (gradients[index].defined())
      gradients[index] = attached(gradients[index], node, static_cast<int>(index));
  }
}

}  // namespace halograd::internal
