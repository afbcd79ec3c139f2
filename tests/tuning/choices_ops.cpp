#include <halograd/dsl.h>

using namespace halograd::dsl;

HG_OP(filter) {
  const Axis n = op.axis("N"), h = op.axis("H"), w = op.axis("W"), c = op.axis("C");
  const Axis f = op.axis("F"), kh = op.axis("KH"), kw = op.axis("KW");
  const Axis y = op.resized(h, h.size()), x = op.resized(w, w.size());
  const Tensor image = op.input("image", {n, h, w, c}).constant();
  const Tensor weight = op.input("weight", {kh, kw, c, f}).constant();
  const Tensor patches = image.at({{h, window(y, kh, 1, 1, 1)}, {w, window(x, kw, 1, 1, 1)}}, 0);
  op.output("out", {n, y, x, f}, sum(patches * weight, {kh, kw, c}));
}
