// What grad() gives, keeps and refuses.
#include <cmath>

#include "halograd/runtime.h"
#include "tests/api/expect.h"

namespace halograd::testing {
namespace {

/// Freed buffers are handed out again, so the tape holds an op's input if its buffer never is.
bool tape_holds_input(Tensor (*op)(const Tensor&)) {
  const Sizes shape{1000};
  Tensor input = neg(pattern(shape).with_grad());
  const void* address = input.raw_data();
  const Tensor output = op(input);
  release_cached_memory();
  input = {};
  return Tensor::empty(shape, DType::F64).raw_data() != address;
}

TEST_CASE("gradients add up over every path") {
  const Tensor x = vector_of({1, -2, 3}).with_grad();
  const Tensor square = mul(x, x);
  CHECK(elements(grad({sum(add(square, x, 3))}, {x})[0]) == Values{5, -1, 9});
  CHECK(elements(grad({sum(mul(x, x)), sum(x)}, {x})[0]) == Values{3, -3, 7});
  CHECK(elements(grad({sum(cat({x, x}))}, {x})[0]) == Values{2, 2, 2});
  CHECK(elements(grad({sum(mul(x, x.detach()))}, {x})[0]) == elements(x));
}

TEST_CASE("an intermediate result has a gradient too") {
  const Tensor x = scalar(3).with_grad();
  const Tensor square = mul(x, x);
  const Tensors gradients = grad({mul(square, square)}, {square, x});
  CHECK(gradients[0].item() == 18);
  CHECK(gradients[1].item() == 108);
}

TEST_CASE("gradients are views only if that is allowed") {
  const Tensor x = pattern({2, 3}).t().with_grad();
  const Tensor g = vector_of({4, 5, 6});
  const Values repeated{4, 4, 5, 5, 6, 6};
  const Tensor dense = grad({sum(x, Sizes{1})}, {x}, {.grad_outputs = {g}})[0];
  CHECK(elements(dense) == repeated);
  CHECK(dense.strides() == x.strides());
  const Tensor view = grad({sum(x, Sizes{1})}, {x}, {.grad_outputs = {g}, .allow_views = true})[0];
  CHECK(elements(view) == repeated);
  CHECK(view.raw_data() == g.raw_data());

  const Tensor a = pattern({3}).with_grad();
  const Tensor b = pattern({3}, 1).with_grad();
  for (const double alpha : {1, 2, 1}) {
    const Tensor for_b =
        grad({add(a, b, alpha)}, {b}, {.grad_outputs = {g}, .allow_views = true})[0];
    CHECK(elements(for_b) == Values{4 * alpha, 5 * alpha, 6 * alpha});
    CHECK((for_b.raw_data() == g.raw_data()) == (alpha == 1));
  }
}

TEST_CASE("gradients can be written without changing one another") {
  const Tensor a = pattern({3}).with_grad();
  const Tensor b = pattern({3}, 1).with_grad();
  const Tensor seed = vector_of({1, 2, 3});
  const Tensors gradients = grad({add(a, b), a}, {a, b}, {.grad_outputs = {seed, seed}});
  gradients[1].copy_from(scalar(0));
  CHECK(elements(gradients[0]) == Values{2, 4, 6});
  CHECK(elements(seed) == Values{1, 2, 3});
  CHECK_NOTHROW(grad({sum(a)}, {a})[0].copy_from(seed));
}

TEST_CASE("the tape keeps only what backward reads") {
  CHECK(tape_holds_input(log));
  CHECK_FALSE(tape_holds_input(relu));
  CHECK_FALSE(tape_holds_input(neg));
  CHECK_FALSE(tape_holds_input([](const Tensor& x) { return _log_softmax(x, 0); }));
  CHECK_FALSE(tape_holds_input([](const Tensor& x) { return mul(x, scalar(2)); }));
}

TEST_CASE("a saved tensor that was changed in place is refused") {
  const Tensor x = pattern({2, 2}).with_grad();
  const Tensor factor = pattern({2, 2}, 1);
  const Tensor product = mul(x, factor);
  const Tensor loss = sum(product);
  SECTION("through a view") { factor.t().narrow(0, 1, 1).copy_from(scalar(0)); }
  SECTION("by an op") { Op::find("neg").call_into({factor}, {factor}); }
  SECTION("by the optimizer") {
    _fused_adamw_({factor}, {x.detach()}, {factor.clone()}, {exp(factor)}, {}, {scalar(1)});
  }
  CHECK_REFUSED(grad({loss}, {x}), "mul: other: was changed in place");
}

TEST_CASE("a write is seen through any view of a saved tensor, and by any op") {
  const Op fill = Op::find("fill");
  const std::vector<std::function<void(const Tensor&)>> writes{
      [](const Tensor& t) { t.narrow(0, 1, 1).copy_from(scalar(0)); },
      [&](const Tensor& t) { fill.call_into({t.t(), 0.0}, {t.t()}); },
      [](const Tensor& t) { Op::find("rsub").call_into({t, 1}, {t}); },
      [](const Tensor& t) { _fused_sgd_({t}, {t.clone()}); }};
  for (const auto& write : writes) {
    const Tensor x = pattern({2, 3}).with_grad();
    const Tensor factor = pattern({2, 3}, 1);
    const Tensor product = sum(mul(x, factor));
    write(factor);
    CHECK_REFUSED(grad({product}, {x}), "mul: other: was changed in place");

    const Tensor result = exp(x);
    write(result.detach());
    CHECK_REFUSED(grad({sum(result)}, {x}), "exp: out: was changed in place");
  }
}

TEST_CASE("a tensor that was not saved may be changed") {
  const Tensor x = vector_of({-1, 2}).with_grad();
  const Tensor loss = sum(relu(x));
  x.detach().copy_from(scalar(-5));
  CHECK(elements(grad({loss}, {x})[0]) == Values{0, 1});
}

TEST_CASE("two batches may share running statistics before one backward pass") {
  const Tensor x = pattern({4, 3}).with_grad();
  const Tensor mean = pattern({3});
  const Tensor variance = exp(mean);
  const auto twice = [&](const Tensor& running_mean, const Tensor& running_var) {
    Tensor y = x;
    for (int pass = 0; pass < 2; ++pass) {
      y = exp(native_batch_norm(y, {}, {}, running_mean, running_var, true).out);
    }
    return grad({sum(y)}, {x})[0];
  };
  CHECK(difference(twice(mean, variance), twice({}, {}), 1e-12) == "");
}

TEST_CASE("a derivative that does not exist raises") {
  const Tensor weight = vector_of({1, 2}).with_grad();
  const Tensor scores = pattern({2, 2}).with_grad();
  const Tensor loss = nll_loss_forward(scores, classes({0, 1}), weight).output;
  CHECK_REFUSED(grad({loss}, {weight}), "nll_loss_forward: weight: ");
  CHECK(error_kind([&] { grad({loss}, {weight}); }) == ErrorKind::Unsupported);
  CHECK_NOTHROW(grad({loss}, {scores}));

  const Tensor normalized = native_batch_norm(scores, {}, {}, weight, exp(pattern({2})), false).out;
  CHECK_REFUSED(grad({sum(normalized)}, {weight}), "native_batch_norm: running_mean: ");
  CHECK_REFUSED(classes({1}).with_grad(), "with_grad: self: ");
  CHECK_FALSE(lt(scores, scores).requires_grad());
  CHECK_REFUSED(Op::find("neg").call_into({scores}, {pattern({2, 2})}), "neg: outputs: ");
  CHECK_REFUSED(pattern({2, 2}).copy_from(scores), "copy_from: source: ");
}

TEST_CASE("a second backward pass needs retain_graph") {
  const Tensor x = scalar(3).with_grad();
  const Tensor y = mul(x, x);
  CHECK(grad({y}, {x}, {.retain_graph = true})[0].item() == 6);
  CHECK(grad({y}, {x})[0].item() == 6);
  CHECK_THROWS_WITH(grad({y}, {x}), ContainsSubstring("retain_graph"));
}

TEST_CASE("an unused input is an error unless it is allowed") {
  const Tensor used = scalar(3).with_grad();
  const Tensor unused = pattern({2}).with_grad();
  const Tensor y = mul(used, used);
  CHECK_REFUSED(grad({y}, {used, unused}), "grad: inputs[1]: ");
  const Tensors gradients = grad({y}, {used, unused}, {.allow_unused = true});
  CHECK(gradients[0].item() == 6);
  CHECK(elements(gradients[1]) == Values{0, 0});
}

TEST_CASE("grad checks its arguments") {
  const Tensor x = pattern({2}).with_grad();
  CHECK_REFUSED(grad({neg(x)}, {x}), "grad: grad_outputs[0]: ");
  CHECK_REFUSED(grad({neg(x)}, {x}, {.grad_outputs = {pattern({3})}}), "grad: grad_outputs[0]: ");
  CHECK_REFUSED(grad({sum(x)}, {x.detach()}), "grad: inputs[0]: ");
  CHECK_REFUSED(grad({Tensor()}, {x}), "grad: outputs[0]: ");
}

TEST_CASE("NoGrad pauses recording for as long as it lives") {
  const Tensor x = scalar(1).with_grad();
  {
    const NoGrad paused;
    CHECK_FALSE(neg(x).requires_grad());
    const NoGrad resumed(false);
    CHECK(neg(x).requires_grad());
  }
  CHECK(neg(x).requires_grad());
  CHECK_FALSE(grad({mul(x, x)}, {x})[0].requires_grad());
}

TEST_CASE("a long chain neither overflows the stack in backward nor when it is released") {
  constexpr int kLinks = 50'001;
  const Tensor x = scalar(2).with_grad();
  const Tensor minus_one = scalar(-1).with_grad();
  Tensor y = x;
  for (int link = 0; link < kLinks; ++link) y = mul(y, minus_one);
  const Tensors gradients = grad({y}, {x, minus_one}, {.retain_graph = true});
  CHECK(gradients[0].item() == -1);
  CHECK(gradients[1].item() == 2 * kLinks);
}

TEST_CASE("derivatives of any order follow from the first") {
  const Tensor x = scalar(4).with_grad();
  const auto derivatives = [&](Tensor y) {
    Values values;
    for (int order = 1; order <= 4; ++order) {
      y = grad({y}, {x}, {.create_graph = true})[0];
      values.push_back(y.item());
    }
    return values;
  };
  CHECK(derivatives(mul(x, mul(x, x))) == Values{48, 24, 6, 0});
  CHECK(derivatives(relu(x)) == Values{1, 0, 0, 0});
  CHECK(difference(derivatives(log(x)), {1. / 4, -1. / 16, 2. / 64, -6. / 256}, 1e-14) == "");
  CHECK(difference(derivatives(sqrt(x)), {1. / 4, -1. / 32, 3. / 256, -15. / 2048}, 1e-14) == "");
  CHECK(difference(derivatives(exp(x)), Values(4, std::exp(4)), 1e-12) == "");
}

}  // namespace
}  // namespace halograd::testing
