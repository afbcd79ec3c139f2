// Op::vjp, Op::jvp and Op::saved_for_vjp, which need no tape.
#include <set>

#include "tests/api/expect.h"

namespace halograd::testing {
namespace {

using Names = std::set<std::string>;

Slots slots_of(const Tensors& tensors) {
  Slots slots;
  for (const Tensor& tensor : tensors) slots.push_back({tensor});
  return slots;
}

bool is_absent(const Tensors& slot) { return slot.empty() || !slot[0].defined(); }

Names saved(const char* op, const Arguments& arguments, const SlotFlags& stopped = {}) {
  const std::vector<std::string> names = Op::find(op).saved_for_vjp(arguments, stopped);
  return {names.begin(), names.end()};
}

Tensor shape_only(const Tensor& tensor) {
  return Tensor::borrow(nullptr, tensor.shape(), tensor.strides(), tensor.dtype());
}

TEST_CASE("a VJP has a slot for each argument, and none is filled for an attribute") {
  const Arguments arguments{vector_of({1, 2}), scalar(5), 3.0};
  const Slots gradients = Op::find("add").vjp(arguments, {}, {{vector_of({1, 10})}});
  REQUIRE(gradients.size() == 3);
  CHECK(difference(gradients[0].at(0), vector_of({1, 10})) == "");
  CHECK(difference(gradients[1].at(0), scalar(33)) == "");
  CHECK(gradients[2].empty());
}

TEST_CASE("a tangent that is left out does not meet an infinite factor") {
  const Tensor dx = vector_of({1, 1});
  const auto tangent = [&](const char* name, const Arguments& arguments) {
    const Op op = Op::find(name);
    return elements(op.jvp(arguments, slots_of(op(arguments)), {{dx}})[0][0]);
  };
  CHECK(tangent("mul", {vector_of({HUGE_VAL, 1}), scalar(2)}) == Values{2, 2});
  CHECK(tangent("pow", {vector_of({-3, 1}), scalar(2)}) == Values{-6, 2});
}

TEST_CASE("each tensor of a list has its own gradient and stop flag") {
  const Tensors list{pattern({2, 1}), pattern({2, 0}), pattern({2, 2}), pattern({2, 1})};
  const Tensor g = Tensor::from(Values{1, 2, 3, 4, 5, 6, 7, 8}, {2, 4});
  for (const bool composite : {false, true}) {
    const UseCompositeVjps choice(composite);
    const Tensors gradients = Op::find("cat").vjp({list, 1}, {}, {{g}}, {{false, false, true}})[0];
    REQUIRE(gradients.size() == 4);
    CHECK(elements(gradients[0]) == Values{1, 5});
    CHECK(gradients[1].shape() == Sizes{2, 0});
    CHECK_FALSE(gradients[2].defined());
    CHECK(elements(gradients[3]) == Values{4, 8});
  }
}

TEST_CASE("absent and stopped operands get no gradient, and the others are unchanged") {
  const Op op = Op::find("convolution");
  const Tensor x = pattern({2, 3, 5, 5});
  const Tensor weight = pattern({4, 3, 3, 3}, 1);
  const Slots g{{pattern({2, 4, 3, 3}, 2)}};
  const Slots all = op.vjp({x, weight, pattern({4})}, {}, g);
  CHECK(difference(all[2].at(0), sum(g[0][0], {0, 2, 3})) == "");
  const Slots some = op.vjp({x, weight}, {}, g, {{true}});
  CHECK(is_absent(some[0]));
  CHECK(difference(some[1].at(0), all[1].at(0)) == "");
  CHECK(some[2].empty());
}

TEST_CASE("the gradients of several outputs add up, and a missing one counts as zero") {
  const Op op = Op::find("native_layer_norm");
  const Arguments arguments{pattern({2, 4}), Sizes{4}};
  const Slots outputs = slots_of(op(arguments));
  const Slots g =
      slots_of({pattern({2, 4}, 1), Tensor::from(Values{4, 8}, {2, 1}), pattern({2, 1})});
  for (const bool composite : {false, true}) {
    const UseCompositeVjps choice(composite);
    const auto gradient = [&](const Slots& given) {
      return op.vjp(arguments, outputs, given)[0].at(0);
    };
    const Tensor of_mean = gradient({{}, g[1]});
    CHECK(difference(elements(of_mean), {1, 1, 1, 1, 2, 2, 2, 2}, 1e-14) == "");
    const Tensor parts = add(add(gradient({g[0]}), of_mean), gradient({{}, {Tensor()}, g[2]}));
    CHECK(difference(gradient(g), parts, 1e-12) == "");
    CHECK(elements(gradient({})) == Values(8, 0));
  }
}

TEST_CASE("neither a VJP nor a JVP updates running statistics") {
  const Op op = Op::find("native_batch_norm");
  const Tensor x = pattern({4, 3});
  const Tensor mean = pattern({3}, 1);
  const Arguments arguments{x, {}, {}, mean, exp(mean), true};
  const Slots outputs = slots_of(op(arguments));
  const Values after_forward = elements(mean);
  CHECK(op.vjp(arguments, outputs, {{x}})[0].size() == 1);
  CHECK(op.jvp(arguments, outputs, {{x}})[0].size() == 1);
  CHECK(elements(mean) == after_forward);
}

TEST_CASE("saved_for_vjp names only what the wanted gradients read") {
  const Tensor x = pattern({2, 2});
  const Tensor image = pattern({1, 1, 2, 2});
  CHECK(saved("add", {x, x}).empty());
  CHECK(saved("relu", {x}) == Names{"out"});
  CHECK(saved("_log_softmax", {x, 1}) == Names{"out"});
  CHECK(saved("mm", {x, x}) == Names{"self", "mat2"});
  CHECK(saved("mm", {x, x}, {{true}}) == Names{"self"});
  CHECK(saved("convolution", {image, image}, {{}, {true}}) == Names{"weight"});
  CHECK(saved("max_pool2d_with_indices", {image, Sizes{2}}) == Names{"indices"});
  CHECK(saved("avg_pool2d", {image, Sizes{2}}).empty());
  CHECK(saved("native_batch_norm", {x, pattern({2}), pattern({2}), {}, {}, true}) ==
        Names{"input", "weight", "save_mean", "save_invstd"});
}

TEST_CASE("a shape will do for what is not saved, but not for what is") {
  const Op op = Op::find("relu");
  const Tensor x = vector_of({-1, 2});
  const Slots g{{vector_of({3, 4})}};
  CHECK(elements(op.vjp({shape_only(x)}, {{relu(x)}}, g)[0].at(0)) == Values{0, 4});
  CHECK_REFUSED(op.vjp({x}, {}, g), "relu: out: ");
  CHECK_REFUSED(op.vjp({x}, {{shape_only(x)}}, g), "relu: out: ");
}

TEST_CASE("a VJP refuses gradients that do not fit") {
  const Tensor x = pattern({1, 2, 2});
  CHECK_REFUSED(Op::find("neg").vjp({x}, {}, {{pattern({4})}}), "neg: grad_out: ");
  CHECK_REFUSED(Op::find("neg").vjp({x}, {}, {{x.to(DType::F32)}}), "neg: grad_out: ");
  CHECK_REFUSED(Op::find("neg").vjp({x}, {}, {{x}, {x}}), "neg: ");
  CHECK_REFUSED(Op::find("lt").vjp({x, x}, {}, {{lt(x, x)}}), "lt: ");
  const Op pool = Op::find("max_pool2d_with_indices");
  const Slots outputs = slots_of(pool({x, Sizes{2}}));
  CHECK_REFUSED(pool.vjp({x, Sizes{2}}, outputs, outputs),
                "max_pool2d_with_indices: grad_indices: ");
}

TEST_CASE("a JVP follows the product rule, and a missing tangent counts as zero") {
  const Op op = Op::find("mm");
  const Tensor a = pattern({2, 3});
  const Tensor b = pattern({3, 4}, 1);
  const Tensor da = pattern({2, 3}, 2);
  const Tensor db = pattern({3, 4}, 3);
  const auto tangent = [&](const Slots& given) { return op.jvp({a, b}, {}, given)[0].at(0); };
  CHECK(difference(tangent({{da}, {db}}), add(mm(da, b), mm(a, db))) == "");
  CHECK(difference(tangent({{}, {db}}), mm(a, db)) == "");
  CHECK(elements(tangent({})) == Values(8, 0));
  CHECK_REFUSED(tangent({{db}}), "mm: self: ");
}

TEST_CASE("a JVP covers lists, composite ops and outputs without a derivative") {
  const Tensor x = vector_of({1, 4});
  const Tensor dx = vector_of({2, 3});
  CHECK(elements(Op::find("cat").jvp({Tensors{x, x}, 0}, {}, {{Tensor(), dx}})[0].at(0)) ==
        Values{0, 0, 2, 3});
  CHECK(elements(Op::find("rsub").jvp({x, x, 2}, {}, {{dx}, {x}})[0].at(0)) == Values{-3, -2});

  const Op pool = Op::find("max_pool2d_with_indices");
  const Arguments arguments{x.reshape({1, 1, 2}), Sizes{1, 2}};
  const Slots tangents = pool.jvp(arguments, slots_of(pool(arguments)), {{dx.reshape({1, 1, 2})}});
  CHECK(tangents[0].at(0).item() == 3);
  CHECK(tangents[1].empty());
  CHECK(Op::find("gt").jvp({x, x}, {}, {{dx}, {dx}})[0].empty());
  CHECK(Op::find("argmax").jvp({x}, {}, {{dx}})[0].empty());

  const Op loss = Op::find("nll_loss_forward");
  const Arguments weighted{x.reshape({1, 2}), classes({1}), x};
  CHECK_REFUSED(loss.jvp(weighted, slots_of(loss(weighted)), {{}, {}, {dx}}),
                "nll_loss_forward: weight: ");
}

}  // namespace
}  // namespace halograd::testing
