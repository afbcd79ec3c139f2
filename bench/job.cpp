#include "job.h"

#include <cmath>
#include <span>

#include "halograd/autograd.h"

namespace bench {
namespace {

// Not the seed of the inputs, whose values the cotangent would then repeat.
constexpr uint64_t kCotangentSeed = 2;

/// Looks the ops up once, as the typed functions do.
std::function<Tensor()> forward_of(Chain chain) {
  std::vector<halograd::Op> ops;
  for (const Call& call : chain) ops.push_back(halograd::Op::find(call.op));
  return [ops, chain = std::move(chain)] {
    Tensor output = ops[0](chain[0].arguments).at(0);
    for (size_t i = 1; i < chain.size(); ++i) {
      halograd::Arguments arguments = {output};
      arguments.insert(arguments.end(), chain[i].arguments.begin(), chain[i].arguments.end());
      output = ops[i](arguments).at(0);
    }
    return output;
  };
}

Tensors variables_of(const Chain& chain) {
  Tensors variables;
  for (const Call& call : chain) {
    for (const halograd::Argument& argument : call.arguments) {
      std::ranges::copy_if(argument.tensors, std::back_inserter(variables), &Tensor::requires_grad);
    }
  }
  return variables;
}

/// Among millions of values, one lies so near a fused ReLU's kink that rounding decides its side.
/// Its gradient would differ between two right programs, so it gets none.
void spare_the_kink(const Call& call, const Tensor& cotangent) {
  constexpr float kMargin = 1e-4F;
  if (call.op != "batch_norm_relu") return;
  const Tensor before_relu = halograd::Op::find("native_batch_norm")(call.arguments).at(0).detach();
  // Both are dense, in the input's layout.
  const Tensor on_host = before_relu.to(halograd::Device{});
  const auto* values = on_host.data<float>();
  const std::span gradients(cotangent.data<float>(), cotangent.numel());
  for (float& gradient : gradients) {
    if (std::abs(*values++) < kMargin) gradient = 0;
  }
}

}  // namespace

Job forward(const Chain& chain) {
  const auto run = [compute = forward_of(chain)] {
    const halograd::NoGrad no_grad;
    return Tensors{compute()};
  };
  return {.mode = "forward", .chain = chain, .run = run};
}

// PyTorch's gradients may be views too.
Job forward_backward(const Chain& chain) {
  const auto forward = forward_of(chain);
  const Tensor model = forward();
  const Tensor drawn = RandomData(kCotangentSeed).like(model);
  spare_the_kink(chain[0], drawn);
  const Tensor cotangent = drawn.to(model.device());
  const auto run = [forward, variables = variables_of(chain),
                    options =
                        halograd::GradOptions{.grad_outputs = {cotangent}, .allow_views = true}] {
    const Tensor output = forward();
    Tensors results = halograd::grad({output}, variables, options);
    results.insert(results.begin(), output);
    return results;
  };
  return {.mode = "forward_backward", .chain = chain, .cotangent = cotangent, .run = run};
}

Job backward(const Chain& chain) {
  const Tensor output = forward_of(chain)();
  const Tensor cotangent = RandomData(kCotangentSeed, output.device()).like(output);
  const halograd::GradOptions options{
      .grad_outputs = {cotangent}, .retain_graph = true, .allow_views = true};
  const auto run = [output, variables = variables_of(chain), options] {
    return halograd::grad({output}, variables, options);
  };
  return {.mode = "backward", .chain = chain, .cotangent = cotangent, .run = run};
}

Job in_place(const Call& call, const std::vector<size_t>& written) {
  Tensors results;
  for (const size_t index : written) {
    std::ranges::copy(call.arguments.at(index).tensors, std::back_inserter(results));
  }
  const auto run = [op = halograd::Op::find(call.op), arguments = call.arguments, results] {
    op(arguments);
    return results;
  };
  return {.mode = "in_place", .chain = {call}, .written = written, .run = run};
}

}  // namespace bench
