// Scaled dot-product attention. The runtime takes a block of queries at a time, so the scores of
// all queries are never stored at once.
#include "halograd/dsl.h"

using namespace halograd::dsl;

namespace {

struct Heads {
  explicit Heads(Op& op)
      : batch(op.axis("B")),
        head(op.axis("H")),
        group(op.axis("G")),
        query(op.axis("L")),
        key(op.axis("S")),
        d(op.axis("D")),
        e(op.axis("E", d.size())) {}

  /// Each group of query heads shares one head of keys and values.
  [[nodiscard]] Shape queries() const { return {batch, head * group, query, d}; }
  [[nodiscard]] Shape keys() const { return {batch, head, key, d}; }
  [[nodiscard]] Shape values() const { return {batch, head, key, e}; }
  [[nodiscard]] Shape result() const { return {batch, head * group, query, e}; }
  [[nodiscard]] Shape rows() const { return {batch, head * group, query}; }

  Axis batch, head, group, query, key, d, e;
};

struct Gradients {
  Tensor query, key, value;
};

/// Declares the arguments from `dropout_p` to `scale`.
struct Attention {
  Attention(Op& op, const Heads& heads, const Tensor& query, const Tensor& key, const Tensor& value)
      : at(heads),
        q(query),
        k(key),
        v(value),
        rounds_output(op.is_16_bit_float()),
        dropout(op.real("dropout_p", 0).examples({0})),
        causal(op.flag("is_causal", false)),
        mask(op.input("attn_mask", {at.batch, at.head * at.group, at.query, at.key})
                 .or_else(0)
                 .broadcasts()
                 .may_be_wider()
                 .constant()),
        given_scale(op.optional_real("scale").examples({0.5, 1})),
        scale(select(given_scale.given(), given_scale, rsqrt(to_real(maximum(at.d.size(), 1))))),
        hidden(causal && at.key.index() > at.query.index()),
        scores(select(hidden, -kInfinity, sum(q * k, {at.d}) * scale + mask)) {
    op.require(dropout == 0, "dropout_p", "must be 0, as in ATen's op");
  }

  /// A hidden key or value may be anything, such as the unused part of a cache.
  [[nodiscard]] Tensor seen(const Tensor& x) const { return select(hidden, 0, x); }
  [[nodiscard]] Tensor weighted(const Tensor& weights, const Tensor& by_key) const {
    return sum(seen(weights * by_key), {at.key});
  }

  [[nodiscard]] Gradients gradients(const Tensor& out, const Tensor& logsumexp, const Tensor& g,
                                    const Tensor& g_logsumexp) const {
    const Tensor p = seen(exp(scores - logsumexp));
    const Tensor centered = sum(g * v, {at.e}) - sum(g * out, {at.e});
    // This sum would be 0, had the saved output not been rounded.
    const Tensor remainder = select(rounds_output, weighted(p, centered), 0);
    const Tensor g_scores = seen(p * (centered - (remainder - g_logsumexp)) * scale);
    return {weighted(g_scores, k), sum(g_scores * q, {at.group, at.query}),
            sum(p * g, {at.group, at.query})};
  }

  Heads at;
  Tensor q, k, v;
  Scalar rounds_output;
  Attribute dropout, causal;
  Input mask;
  Attribute given_scale;
  Tensor scale, hidden, scores;
};

}  // namespace

HG_OP(_scaled_dot_product_flash_attention_for_cpu) {
  op.aten_strides(Strides::AsDefined);
  const Heads at(op);
  const Input q = op.input("query", at.queries());
  const Input k = op.input("key", at.keys());
  const Input v = op.input("value", at.values());
  const Attention a(op, at, q, k, v);

  // A query that sees no key gives zeros.
  const Tensor top = max(a.scores, {at.key});
  const Tensor shift = select(top == -kInfinity, 0, top);
  const Tensor weights = a.seen(exp(a.scores - shift));
  const Tensor total = select(top == -kInfinity, 1, sum(weights, {at.key}));
  const Tensor y = a.weighted(weights, v) / total;
  const Tensor logsumexp = shift + log(total);

  const Tensor p = a.seen(exp(a.scores - logsumexp));
  const Tensor moved = (sum(d(q) * k, {at.d}) + sum(q * d(k), {at.d})) * a.scale;
  const Tensor drift = a.weighted(p, moved);
  with_tangent(logsumexp, drift);
  with_tangent(y, a.weighted(p * (moved - drift), v) + a.weighted(p, d(v)));

  const Tensor g = op.cotangent(op.output("output", at.result(), y).layout_like(q));
  const Tensor g_logsumexp = op.cotangent(op.output("logsumexp", at.rows(), logsumexp).wide());
  const Gradients gradients = a.gradients(y, logsumexp, g, g_logsumexp);
  const Operand backward =
      call("_scaled_dot_product_flash_attention_for_cpu_backward",
           {g, q, k, v, y, logsumexp, a.dropout, a.causal, a.mask, a.given_scale, g_logsumexp});
  int position = 0;
  for (const auto& [input, gradient] :
       {std::pair(q, gradients.query), {k, gradients.key}, {v, gradients.value}}) {
    op.gradient(input, gradient);
    op.composite_gradient(input, backward[position++]);
  }
}

HG_OP(_scaled_dot_product_flash_attention_for_cpu_backward) {
  op.aten_strides(Strides::AsDefined);
  const Heads at(op);
  const Tensor g = op.input("grad_out", at.result());
  const Tensor q = op.input("query", at.queries());
  // The checks draw logsumexp too, and scores far above it would overflow.
  const Tensor k = op.input("key", at.keys()).domain(-0.1, 0.1);
  const Tensor v = op.input("value", at.values());
  const Tensor out = op.input("out", at.result());
  const Tensor logsumexp = op.input("logsumexp", at.rows()).may_be_wider().domain(2, 5);
  const Attention a(op, at, q, k, v);
  // Not in ATen, whose logsumexp has no gradient. The second order needs it.
  const Tensor g_logsumexp = op.input("grad_logsumexp", at.rows()).or_else(0).may_be_wider();

  const Gradients gradients = a.gradients(out, logsumexp, g, g_logsumexp);
  op.output("grad_query", at.queries(), gradients.query);
  op.output("grad_key", at.keys(), gradients.key);
  op.output("grad_value", at.values(), gradients.value);
  op.composite_derivatives();
}
