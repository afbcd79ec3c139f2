// The calls that the cases make, for any shape.
#pragma once

#include "job.h"

namespace bench {

using MakeChain = std::function<Chain(RandomData&)>;

constexpr double kEps = 1e-5;
constexpr const char* kAttention = "_scaled_dot_product_flash_attention_for_cpu";

/// Square, and padded by half of its window.
struct ConvolutionLayer {
  int64_t batch, in, out, side, window, stride, groups;

  [[nodiscard]] Sizes input() const { return {batch, in, side, side}; }
  [[nodiscard]] Sizes weight() const { return {out, in / groups, window, window}; }
};

/// One call whose arguments are a variable of each of `shapes`, and then `attributes`.
MakeChain call(const std::string& op, const std::vector<Sizes>& shapes,
               const halograd::Arguments& attributes = {}, Layout layout = Layout::RowMajor);

MakeChain layer_norm(const Sizes& shape);
MakeChain rms_norm(const Sizes& shape);
MakeChain batch_norm(const std::string& op, const Sizes& shape, Layout layout);
MakeChain group_norm(const Sizes& shape, int groups);
MakeChain cross_entropy(const Sizes& logits);
MakeChain log_softmax_and_nll_loss(const Sizes& logits);
/// 3x3 with stride 2, channels last.
MakeChain pool(const std::string& op, const Sizes& shape);
MakeChain matmul(const Sizes& mkn);
MakeChain convolution(const ConvolutionLayer& layer, Layout layout);
MakeChain causal_attention(const Sizes& heads);
/// Positive values are in the domain of log, sqrt and div too.
MakeChain on_positive_values(const std::string& op, int arity, const Sizes& shape);
Call adamw_step(int64_t parameters, RandomData& data);

}  // namespace bench
