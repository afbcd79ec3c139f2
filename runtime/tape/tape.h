// The graph that tracked tensors carry.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runtime/call/prepared_call.h"
#include "runtime/tensor/strided.h"

namespace halograd::internal {

struct TapeNode {
  struct Edge {
    std::shared_ptr<TapeNode> node;  ///< Null for an input that is not tracked.
    int output = 0;
  };
  /// From the outputs' gradients to those of the `wanted` inputs. Undefined means zero.
  using Backward =
      std::function<void(const std::shared_ptr<TapeNode>& self, std::span<const Tensor> grads,
                         std::span<const bool> wanted, std::span<Tensor> gradients)>;

  TapeNode() = default;
  TapeNode(const TapeNode&) = delete;
  TapeNode& operator=(const TapeNode&) = delete;
  ~TapeNode();

  void add_input(const Tensor& input);

  std::string_view name;  ///< A literal, or an op's.
  uint64_t sequence = 0;  ///< Greater than that of all its inputs.
  InlineVector<Edge, 4> inputs;
  size_t output_count = 1;
  Backward backward;
  bool holds_tensors = false;  ///< Then grad() drops `backward` after use.
  std::shared_ptr<TapeNode> next_to_release;
};

bool is_recording();
bool composite_vjps_forced();
/// Whether the tape is recording and follows one of `tensors`.
bool is_tracked(std::span<const Tensor> tensors);

std::shared_ptr<TapeNode> make_node(std::string_view name, size_t output_count,
                                    TapeNode::Backward backward);
/// A view of `tensor` that the tape knows as an output of `node`.
Tensor attached(const Tensor& tensor, std::shared_ptr<TapeNode> node, int output = 0);

/// Records `result` as a linear function of `input`, if the tape follows that.
Tensor record_linear(const char* name, const Tensor& input, Tensor result,
                     std::function<Tensor(const Tensor&)> transposed);
/// Gives `outputs` a node whose backward is the op's VJP. It comes before the op's kernels, so a
/// saved state that they overwrite counts as changed.
void record_op(PreparedCall& prepared, const Request& request, std::span<Tensor> outputs,
               std::span<const Tensor> residuals);
/// For each of the request's tensors: whether the tape wants its gradient.
Flags tracked_inputs(const PreparedCall& prepared, const Request& request);
/// Makes differentiating `outputs` with respect to `inputs` an error that says `why`.
void record_refusal(std::string_view op, std::span<const Tensor> inputs, std::span<Tensor> outputs,
                    const char* why);

/// The VJP by kernels, or by the composite rule where the result must be differentiable again. The
/// spans are as kernel_vjp()'s.
void run_vjp(PreparedCall& prepared, const Request& request, std::span<const Tensor> outputs,
             std::span<const Tensor> cotangents, std::span<const bool> wanted,
             std::span<Tensor> gradients, std::span<const Tensor> residuals,
             bool prefers_views = false);

/// The request's tensors, and then all of `more`.
Tensors tensors_of(const Request& request,
                   std::initializer_list<std::span<const Tensor>> more = {});
/// The request's arguments as a trace takes them, with a tensor for each number that stands for
/// one.
Slots input_slots(const Request& request);

}  // namespace halograd::internal
