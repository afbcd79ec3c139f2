// The pointwise part of one step of a recurrent layer. The gates are in the order of torch.nn's.
#include "halograd/dsl.h"

using namespace halograd::dsl;

HG_OP(gru_gates) {
  op.promotes();
  const Axis rows = op.axis("B"), gate = op.axis("G", 3), units = op.axis("H");
  const Tensor of_input = op.input("input_gates", {rows, gate * units});
  const Tensor of_state = op.input("hidden_gates", {rows, gate * units});
  const Tensor state = op.input("hx", {rows, units});
  const auto opening = [&](int i) {
    return sigmoid(of_input.at({{gate, i}}) + of_state.at({{gate, i}}));
  };
  const Tensor fresh = tanh(of_input.at({{gate, 2}}) + opening(0) * of_state.at({{gate, 2}}));
  op.output("hy", fresh + opening(1) * (state - fresh));
}

HG_OP(lstm_gates) {
  op.promotes();
  const Axis rows = op.axis("B"), gate = op.axis("G", 4), units = op.axis("H");
  const Tensor gates = op.input("gates", {rows, gate * units});
  const auto opening = [&](int i) { return sigmoid(gates.at({{gate, i}})); };
  const Tensor cell =
      opening(1) * op.input("cx", {rows, units}) + opening(0) * tanh(gates.at({{gate, 2}}));
  op.output("hy", opening(3) * tanh(cell));
  op.output("cy", cell);
}
