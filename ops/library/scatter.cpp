#include "gather.h"

using namespace halograd::dsl;

HG_OP(scatter) {
  const Gathering in(op);
  const Source source(op, in);
  if (op.choice("reduce", {"none", "add"}, "none") == "add") {
    op.output("out", in.x + scatter_sum(source.terms, in.targets, {in.own.all}));
    return;
  }
  op.output("out", scatter_over(in.x, source.terms, in.targets, {in.own.all}));
}

HG_OP(scatter_value) {
  op.serves("scatter.value");
  op.serves("scatter.value_reduce");
  const Gathering in(op);
  const Tensor value = op.input("value", {}).converts().constant();
  const std::string reduce = op.choice("reduce", {"none", "add", "multiply"}, "none");
  if (reduce == "none") {
    op.output("out", scatter_over(in.x, value, in.targets, {in.own.all}));
    return;
  }
  const Tensor writes = scatter_sum(1, in.targets, {in.own.all});
  if (reduce == "multiply") {
    op.output("out", in.x * pow(select(writes > 0, value, 1), writes));
  } else {
    op.output("out", select(writes > 0, in.x + writes * value, in.x));
  }
}
