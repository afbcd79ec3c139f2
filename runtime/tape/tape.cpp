#include "runtime/tape/tape.h"

#include <algorithm>

#include "halograd/autograd.h"
#include "runtime/base/errors.h"

namespace halograd {
namespace internal {
namespace {

thread_local bool paused = false;
thread_local bool composite = false;

Tensor add_gradients(const Tensor& a, const Tensor& b) {
  static const Op add(find_library_op("add"));
  Tensor sum;
  add.call({a, b}, &sum, 1);
  return sum;
}

/// The backward pass from some outputs to some inputs.
class Sweep {
 public:
  Sweep(const Tensors& outputs, const Tensors& inputs) {
    find_nodes(outputs);
    for (const Tensor& input : inputs) {
      if (State* state = find(input.body().node)) state->is_target = true;
    }
    for (size_t index = states_.size(); index-- > 0;) {
      State& state = states_[index];
      state.first_grad = grads_.size();
      state.first_wanted = wanted_.size();
      grads_.resize(grads_.size() + state.node->output_count);
      for (const TapeNode::Edge& edge : state.node->inputs) {
        const State* earlier = find(edge.node);
        state.leads_to_target |= wanted_.push_back(
            earlier != nullptr && (earlier->is_target || earlier->leads_to_target));
      }
    }
  }

  void add(const std::shared_ptr<TapeNode>& node, int output, Tensor gradient) {
    const State* state = find(node);
    if (state == nullptr || !gradient.defined()) return;
    Tensor& total = grads_[state->first_grad + output];
    total = total.defined() ? add_gradients(total, gradient) : std::move(gradient);
  }

  void run(bool retain) {
    for (const State& state : states_) {
      TapeNode& node = *state.node;
      const std::span<Tensor> grads(&grads_[state.first_grad], node.output_count);
      if (state.leads_to_target && std::ranges::any_of(grads, &Tensor::defined)) {
        if (!node.backward) {
          fail(node.name, "its saved tensors",
               "an earlier grad() freed them; pass it retain_graph");
        }
        const std::span<const bool> wanted(&wanted_[state.first_wanted], node.inputs.size());
        FewTensors gradients(wanted.size());
        node.backward(state.node, grads, wanted, gradients);
        if (node.holds_tensors && !retain) node.backward = nullptr;
        for (size_t input = 0; input < wanted.size(); ++input) {
          if (wanted[input])
            add(node.inputs[input].node, node.inputs[input].output, std::move(gradients[input]));
        }
      }
      if (!state.is_target) std::ranges::fill(grads, Tensor());
    }
  }

  [[nodiscard]] bool reaches(const Tensor& input) { return find(input.body().node) != nullptr; }

  /// Undefined if it is zero.
  Tensor gradient(const Tensor& input) {
    const State* state = find(input.body().node);
    return state == nullptr ? Tensor() : grads_[state->first_grad + input.body().node_output];
  }

 private:
  struct State {
    std::shared_ptr<TapeNode> node;
    size_t first_grad = 0;
    size_t first_wanted = 0;
    bool is_target = false;
    bool leads_to_target = false;
  };

  /// The latest pending node comes next, so all paths to a node have met by its turn.
  void find_nodes(const Tensors& outputs) {
    using Pending = const std::shared_ptr<TapeNode>*;
    const auto earlier = [](Pending a, Pending b) { return (*a)->sequence < (*b)->sequence; };
    InlineVector<Pending, 16> pending;
    const auto visit = [&](const std::shared_ptr<TapeNode>& node) {
      if (node == nullptr) return;
      pending.push_back(&node);
      std::push_heap(pending.begin(), pending.end(), earlier);
    };
    for (const Tensor& output : outputs) visit(output.body().node);
    while (!pending.empty()) {
      const std::shared_ptr<TapeNode>& node = *pending[0];
      std::pop_heap(pending.begin(), pending.end(), earlier);
      pending.pop_back();
      if (!states_.empty() && states_[states_.size() - 1].node == node) continue;
      states_.push_back({node});
      for (const TapeNode::Edge& edge : node->inputs) visit(edge.node);
    }
  }

  State* find(const std::shared_ptr<TapeNode>& node) {
    if (node == nullptr) return nullptr;
    State* found =
        std::ranges::lower_bound(states_, node->sequence, std::greater(),
                                 [](const State& state) { return state.node->sequence; });
    return found != states_.end() && found->node == node ? found : nullptr;
  }

  InlineVector<State, 8> states_;  ///< The latest first.
  InlineVector<Tensor, 16> grads_;
  Flags wanted_;
};

std::string indexed(const char* name, size_t index) {
  return name + ("[" + std::to_string(index) + "]");
}

Tensor seed_for(const Tensor& output, const GradOptions& options, size_t index) {
  if (index >= options.grad_outputs.size() || !options.grad_outputs[index].defined()) {
    if (output.numel() != 1)
      fail("grad", indexed("grad_outputs", index), "is needed for an output of several elements");
    return Tensor::full(output.shape(), 1, output.dtype(), output.device());
  }
  const Tensor& seed = options.grad_outputs[index];
  if (seed.dtype() != output.dtype() || seed.shape() != output.shape()) {
    fail("grad", indexed("grad_outputs", index),
         "must be " + spec_of(output).text() + ", not " + spec_of(seed).text());
  }
  if (seed.device() != output.device())
    refuse_device("grad", indexed("grad_outputs", index), seed, "its output", output.device());
  return options.create_graph ? seed : seed.detach();
}

/// A copy of a gradient that repeats its elements, in the order of its input.
Tensor spread_out(const Tensor& gradient, const Tensor& input) {
  Tensor dense =
      new_tensor("grad", dense_like(layout_of(input), gradient.dtype()), gradient.device());
  dense.copy_from(gradient);
  return dense;
}

/// A gradient may be constant, as that of a sum is. It must still count as a function of `sources`,
/// so that its own gradient comes out as zeros and not as an error.
Tensor depending_on(const Tensor& gradient, const Tensors& sources) {
  const auto node =
      make_node("grad", 1, [](const auto& /*self*/, auto grads, auto /*wanted*/, auto gradients) {
        gradients[0] = grads[0];
      });
  node->add_input(gradient);
  for (const Tensor& source : sources) node->add_input(source);
  return attached(gradient, node);
}

}  // namespace

/// A long chain would overflow the stack if each node released the one before it, and a destructor
/// may not allocate a list.
TapeNode::~TapeNode() {
  std::shared_ptr<TapeNode> pending;
  const auto take_apart = [&](TapeNode& node) {
    node.backward = nullptr;
    for (Edge& edge : node.inputs) {
      std::shared_ptr<TapeNode> earlier = std::move(edge.node);
      if (earlier.use_count() != 1) continue;
      earlier->next_to_release = std::move(pending);
      pending = std::move(earlier);
    }
  };
  take_apart(*this);
  while (pending != nullptr) {
    const std::shared_ptr<TapeNode> node = std::move(pending);
    pending = std::move(node->next_to_release);
    take_apart(*node);
  }
}

void TapeNode::add_input(const Tensor& input) {
  inputs.push_back(input.defined() ? Edge{input.body().node, input.body().node_output} : Edge{});
}

bool is_recording() { return !paused; }
bool composite_vjps_forced() { return composite; }

bool is_tracked(std::span<const Tensor> tensors) {
  return std::ranges::any_of(tensors, &Tensor::requires_grad) && is_recording();
}

std::shared_ptr<TapeNode> make_node(std::string_view name, size_t output_count,
                                    TapeNode::Backward backward) {
  static std::atomic<uint64_t> count{0};
  auto node = std::make_shared<TapeNode>();
  node->name = name;
  node->sequence = ++count;
  node->output_count = output_count;
  node->backward = std::move(backward);
  return node;
}

Tensor attached(const Tensor& tensor, std::shared_ptr<TapeNode> node, int output) {
  return view_of(tensor, tensor.body().layout, 0, std::move(node), output);
}

Tensor record_linear(const char* name, const Tensor& input, Tensor result,
                     std::function<Tensor(const Tensor&)> transposed) {
  if (!is_recording() || !input.requires_grad()) return result;
  auto backward = [transposed = std::move(transposed)](const auto& /*self*/, auto grads,
                                                       auto /*wanted*/, auto gradients) {
    gradients[0] = transposed(grads[0]);
  };
  const auto node = make_node(name, 1, std::move(backward));
  node->add_input(input);
  return attached(result, node);
}

void record_refusal(std::string_view op, std::span<const Tensor> inputs, std::span<Tensor> outputs,
                    const char* why) {
  const auto node = make_node(op, outputs.size(), [op, why](const auto&...) {
    throw Error(ErrorKind::Unsupported, std::string(op) + ": " + why);
  });
  for (const Tensor& input : inputs) node->add_input(input);
  for (size_t output = 0; output < outputs.size(); ++output) {
    if (!outputs[output].defined() || !is_floating(outputs[output].dtype())) continue;
    outputs[output] = attached(outputs[output], node, static_cast<int>(output));
  }
}

}  // namespace internal

NoGrad::NoGrad(bool enabled) : ScopedSwitch(internal::paused, enabled) {}
UseCompositeVjps::UseCompositeVjps(bool enabled) : ScopedSwitch(internal::composite, enabled) {}

Tensors grad(const Tensors& outputs, const Tensors& inputs, const GradOptions& options) {
  using internal::fail;
  using internal::indexed;
  if (options.grad_outputs.size() > outputs.size())
    fail("grad", "grad_outputs", "outnumber the outputs");
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (!outputs[index].defined()) fail("grad", indexed("outputs", index), "is undefined");
  }
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (!inputs[index].requires_grad())
      fail("grad", indexed("inputs", index), "does not come from with_grad()");
  }
  internal::Sweep sweep(outputs, inputs);
  for (size_t index = 0; index < inputs.size() && !options.allow_unused; ++index) {
    if (!sweep.reaches(inputs[index])) {
      fail("grad", indexed("inputs", index),
           "no output depends on it; allow_unused gives zeros instead");
    }
  }

  const NoGrad recording(!options.create_graph);
  for (size_t index = 0; index < outputs.size(); ++index) {
    const internal::TensorBody& output = outputs[index].body();
    sweep.add(output.node, output.node_output, internal::seed_for(outputs[index], options, index));
  }
  sweep.run(options.retain_graph || options.create_graph);

  Tensors gradients;
  gradients.reserve(inputs.size());
  for (const Tensor& input : inputs) {
    Tensor gradient = sweep.gradient(input);
    if (!gradient.defined()) gradient = Tensor::zeros(input.shape(), input.dtype(), input.device());
    // Callers scale gradients in place, so no two may share memory.
    const auto shares = [&](const Tensor& other) {
      return other.defined() && internal::may_overlap(gradient, other);
    };
    if (!options.allow_views && !options.create_graph && internal::repeats_elements(gradient)) {
      gradient = internal::spread_out(gradient, input);
    } else if (!options.allow_views && (std::ranges::any_of(gradients, shares) ||
                                        std::ranges::any_of(options.grad_outputs, shares))) {
      gradient = gradient.clone();
    }
    gradients.push_back(options.create_graph ? internal::depending_on(gradient, outputs)
                                             : std::move(gradient));
  }
  return gradients;
}

}  // namespace halograd
