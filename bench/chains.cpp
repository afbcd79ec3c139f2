#include "chains.h"

namespace bench {
namespace {

Tensor labels_for(const Sizes& logits, RandomData& data) {
  return data.labels(logits[0], static_cast<uint64_t>(logits[1]));
}

}  // namespace

MakeChain call(const std::string& op, const std::vector<Sizes>& shapes,
               const halograd::Arguments& attributes, Layout layout) {
  return [=](RandomData& data) {
    halograd::Arguments arguments;
    for (const Sizes& shape : shapes) arguments.emplace_back(data.variable(shape, layout));
    arguments.insert(arguments.end(), attributes.begin(), attributes.end());
    return Chain{{op, arguments}};
  };
}

MakeChain layer_norm(const Sizes& shape) {
  return [=](RandomData& data) {
    const Sizes features = {shape.back()};
    return Chain{
        {"native_layer_norm",
         {data.variable(shape), features, data.variable(features), data.variable(features), kEps}}};
  };
}

MakeChain rms_norm(const Sizes& shape) {
  return [=](RandomData& data) {
    const Sizes features = {shape.back()};
    return Chain{{"rms_norm", {data.variable(shape), features, data.variable(features), kEps}}};
  };
}

MakeChain batch_norm(const std::string& op, const Sizes& shape, Layout layout) {
  return [=](RandomData& data) {
    const Sizes channels = {shape[1]};
    return Chain{{op,
                  {data.variable(shape, layout), data.variable(channels), data.variable(channels),
                   data.full(channels, 0), data.full(channels, 1), /*training=*/true,
                   /*momentum=*/0.1, kEps}}};
  };
}

MakeChain group_norm(const Sizes& shape, int groups) {
  return call("native_group_norm", {shape, {shape[1]}, {shape[1]}},
              {shape[0], shape[1], shape[2] * shape[3], groups, kEps});
}

MakeChain cross_entropy(const Sizes& logits) {
  return [=](RandomData& data) {
    return Chain{{"cross_entropy", {data.variable(logits), labels_for(logits, data)}}};
  };
}

MakeChain log_softmax_and_nll_loss(const Sizes& logits) {
  constexpr int kMeanReduction = 1;
  constexpr int kIgnoreIndex = -100;
  return [=](RandomData& data) {
    return Chain{{"_log_softmax", {data.variable(logits), 1, false}},
                 {"nll_loss_forward",
                  {labels_for(logits, data), std::nullopt, kMeanReduction, kIgnoreIndex}}};
  };
}

MakeChain pool(const std::string& op, const Sizes& shape) {
  return call(op, {shape}, {Sizes{3, 3}, Sizes{2, 2}, Sizes{1, 1}}, Layout::ChannelsLast);
}

MakeChain matmul(const Sizes& mkn) { return call("mm", {{mkn[0], mkn[1]}, {mkn[1], mkn[2]}}); }

MakeChain convolution(const ConvolutionLayer& layer, Layout layout) {
  return call(
      "convolution", {layer.input(), layer.weight()},
      {/*bias=*/std::nullopt, Sizes(2, layer.stride), /*padding=*/Sizes(2, layer.window / 2),
       /*dilation=*/Sizes{1, 1}, /*transposed=*/false, /*output_padding=*/Sizes{0, 0},
       layer.groups},
      layout);
}

MakeChain causal_attention(const Sizes& heads) {
  return call(kAttention, {heads, heads, heads}, {0.0, true});
}

MakeChain on_positive_values(const std::string& op, int arity, const Sizes& shape) {
  return [=](RandomData& data) {
    halograd::Arguments arguments;
    for (int i = 0; i < arity; ++i) arguments.emplace_back(data.uniform(shape, 1, 2).with_grad());
    return Chain{{op, arguments}};
  };
}

Call adamw_step(int64_t parameters, RandomData& data) {
  const Sizes shape = {parameters};
  // Small parameters, or a wrong update would be lost in their size.
  return {"_fused_adamw_",
          {data.uniform(shape, -0.01F, 0.01F), data.uniform(shape, -1, 1), data.full(shape, 0),
           data.full(shape, 0), Tensors{}, Tensor::full({}, 1), /*lr=*/1e-3, /*beta1=*/0.9,
           /*beta2=*/0.999, /*weight_decay=*/1e-2, /*eps=*/1e-8, /*amsgrad=*/false,
           /*maximize=*/false}};
}

}  // namespace bench
