// Causal attention in which a query sees only the last `window` keys, and scores are softly capped.
// The masked scores are never computed, so time and memory are linear in the length.
#include <halograd/dsl.h>

using namespace halograd::dsl;

HG_OP(windowed_attention) {
  const Axis batch = op.axis("B"), head = op.axis("H"), query = op.axis("L"), key = op.axis("S");
  const Axis depth = op.axis("D"), width = op.axis("E");
  const Tensor q = op.input("q", {batch, head, query, depth});
  const Tensor k = op.input("k", {batch, head, key, depth});
  const Tensor v = op.input("v", {batch, head, key, width});
  const Scalar window = op.integer("window", 256).examples({1, 3, 40});
  const Scalar cap = op.real("cap", 30).examples({2, 30});
  op.require(window > 0, "window", "must be positive, not {}", {window});
  op.require(key.size() >= query.size(), "k", "needs a key for each query");

  const Tensor scores = cap * tanh(sum(q * k, {depth}) * rsqrt(to_real(depth.size())) / cap);
  // The last query stands at the last key, as with a cache of earlier keys.
  const Tensor age = query.index() + (key.size() - query.size()) - key.index();
  const Tensor masked = select(age < 0 || age >= window, -kInfinity, scores);
  const Tensor weights = exp(masked - max(masked, {key}));
  op.output("out", {batch, head, query, width}, sum(weights * v, {key}) / sum(weights, {key}));
}
