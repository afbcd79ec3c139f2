// A piece of work with its data: something to time, and enough about it for a peer to repeat it.
#pragma once

#include <functional>
#include <string>

#include "halograd/op.h"
#include "random_data.h"

namespace bench {

/// The arguments are positional as in ATen's schema, and include all that ATen requires.
struct Call {
  std::string op;
  halograd::Arguments arguments;
};
/// Each call but the first takes the first output of the one before as its first argument.
using Chain = std::vector<Call>;

struct Job {
  std::string mode;  ///< The name of the function that made it.
  Chain chain;
  Tensor cotangent;
  std::vector<size_t> written;  ///< The arguments that are updated in place.
  /// Does the work once, and gives the results to compare.
  std::function<Tensors()> run;
  /// The same work, for a job so short that collecting its results would count.
  std::function<void()> timed;

  void run_for_timing() const { timed ? timed() : static_cast<void>(run()); }
};

/// Its result is the chain's output.
Job forward(const Chain& chain);
/// Its results are the chain's output, and the gradient of each tensor that requires one.
Job forward_backward(const Chain& chain);
/// Runs the chain only once, here. Its results are the gradients.
Job backward(const Chain& chain);
/// Its results are the tensors of the `written` arguments.
Job in_place(const Call& call, const std::vector<size_t>& written);
/// The forward pass alone of add, relu or native_layer_norm.
Job small_call(const std::string& op, const Sizes& shape, RandomData& data);
/// One step of the demo's network. Its result is the loss.
Job training_step();

}  // namespace bench
