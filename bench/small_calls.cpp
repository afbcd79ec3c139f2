// Calls through the typed functions, as a program makes them, with no gradient recorded.
#include "chains.h"
#include "halograd/ops.h"

namespace bench {
namespace {

template <class Function>
Job forward_only(const Call& call, const Function& function) {
  return {.mode = "forward",
          .chain = {call},
          .run = [function] { return Tensors{function()}; },
          .timed = [function] { function(); }};
}

}  // namespace

Job small_call(const std::string& op, const Sizes& shape, RandomData& data) {
  const Tensor x = data.uniform(shape, -1, 1);
  if (op == "relu") return forward_only({op, {x}}, [x] { return halograd::relu(x); });
  if (op == "add") {
    const Tensor y = data.like(x);
    return forward_only({op, {x, y}}, [x, y] { return halograd::add(x, y); });
  }
  const Sizes features = {shape.back()};
  const Tensor weight = data.uniform(features, -1, 1);
  const Tensor bias = data.like(weight);
  return forward_only({op, {x, features, weight, bias, kEps}}, [x, features, weight, bias] {
    auto [out, mean, rstd] = halograd::native_layer_norm(x, features, weight, bias, kEps);
    return std::move(out);
  });
}

}  // namespace bench
