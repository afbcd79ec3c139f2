#include <halograd/autograd.h>
#include <halograd/op.h>
#include <halograd/ops.h>
#include <halograd/runtime.h>
#include <old/ops.h>

#include <iostream>

namespace hg = halograd;
using hg::Tensor;

namespace {

int failures = 0;

void expect(bool holds, int line = __builtin_LINE()) {
  if (holds) return;
  std::cout << "line " << line << " does not hold\n";
  ++failures;
}

bool has(const Tensor& tensor, const std::vector<float>& values) {
  return tensor.to_vector<float>() == values;
}

Tensor matrix() { return Tensor::from<float>({1, 2, 3, 4}, {2, 2}); }

void tensors() {
  const Tensor x = matrix();
  expect(x.defined() && x.rank() == 2 && x.size(-1) == 2 && x.numel() == 4);
  expect(x.t().strides() == hg::Sizes{1, 2} && !x.permute({1, 0}).is_contiguous());
  expect(has(x.transpose(0, 1).contiguous().reshape({-1}).narrow(0, 1, 2), {3, 2}));
  expect(x.to(hg::DType::BF16).clone().dtype() == hg::DType::BF16);
  std::vector<float> own(2);
  Tensor::borrow(own.data(), {2}, {}, hg::DType::F32).copy_from(Tensor::full({}, 7).expand({2}));
  expect(own[1] == 7 && Tensor::zeros({1}).data<float>()[0] == 0);
}

void tape() {
  const Tensor x = Tensor::from<float>({1, 2}, {2}).with_grad();
  const Tensor loss = hg::sum(hg::mul(x, hg::mul(x, x)));
  const Tensor slope = hg::grad({loss}, {x}, {.create_graph = true})[0];
  expect(loss.item() == 9 && has(slope, {3, 12}));
  expect(has(hg::grad({slope}, {x}, {.grad_outputs = {x.detach()}})[0], {6, 24}));
  const hg::NoGrad paused;
  expect(!hg::mul(x, 0.5).requires_grad());
}

void ops_by_name() {
  const hg::Op mm = hg::Op::find("mm");
  const Tensor x = matrix();
  const Tensor ones = Tensor::full({2, 2}, 1);
  const hg::Tensors y = mm({x, x});
  expect(has(y[0], {7, 10, 15, 22}));
  expect(has(mm.vjp({x, x}, {y}, {{ones}})[0][0], {3, 7, 3, 7}));
  expect(has(mm.jvp({x, x}, {y}, {{ones}, {}})[0][0], {4, 6, 4, 6}));
  mm.call_into({x, ones}, y);
  expect(has(y[0], {3, 3, 7, 7}));
  const hg::Inference inferred =
      mm.infer({hg::TensorSpec::parse("f32[B,K]"), hg::TensorSpec::parse("f32[K,10]")});
  expect(inferred.outputs[0] == hg::TensorSpec::parse("f32[B,10]"));
}

void own_ops() {
  const auto [out, center] = old::centered(matrix(), {}, 2);
  expect(has(out, {-1, 1, -1, 1}) && has(center, {1.5, 3.5}));
  const Tensor x = Tensor::from<float>({-1, 2, 4}, {3}).with_grad();
  expect(has(old::window_sums(x), {1, 6, 4}));
  const Tensor picked = old::looked_up(x, Tensor::from<int64_t>({2, 2, 0}, {3}));
  expect(has(picked, {4, 4, -1}) && has(hg::grad({hg::sum(picked)}, {x})[0], {1, 0, 2}));
  expect(has(hg::grad({hg::sum(old::cubed(x))}, {x})[0], {3, 12, 48}));
  const Tensor total = matrix();
  old::accumulated(total, matrix());
  expect(has(total, {2, 4, 6, 8}));
}

void errors() {
  try {
    old::looked_up(Tensor::zeros({3}), Tensor::from<int64_t>({3}, {1}));
    expect(false);
  } catch (const hg::Error& error) {
    expect(error.kind() == hg::ErrorKind::IndexOutOfRange);
    expect(std::string(error.what()).starts_with("looked_up: index: "));
  }
}

}  // namespace

int main() {
  hg::set_thread_count(2);
  expect(hg::thread_count() == 2);
  const hg::Profile profile;
  for (const auto part : {tensors, tape, ops_by_name, own_ops, errors}) part();
  expect(profile.entries().at("centered").calls == 1);
  hg::release_cached_memory();
  return failures;
}
