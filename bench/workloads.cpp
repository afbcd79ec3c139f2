#include "workloads.h"

#include <optional>

#include "chains.h"

namespace bench {
namespace {

struct MemoryShapes {
  Sizes pointwise, tokens, scores, logits, maps, grouped, images;
  int groups;
  int64_t parameters;
};

struct ComputeShapes {
  std::vector<Sizes> mkn;
  Sizes bmkn, heads;
  std::vector<ConvolutionLayer> layers;
};

const MemoryShapes kMemory = {.pointwise = {1024, 3072},
                              .tokens = {4096, 768},
                              .scores = {48, 512, 512},
                              .logits = {512, 50257},
                              .maps = {32, 64, 56, 56},
                              .grouped = {8, 128, 64, 64},
                              .images = {16, 64, 112, 112},
                              .groups = 32,
                              .parameters = 16 << 20};

const MemoryShapes kOddMemory = {.pointwise = {1531, 2053},
                                 .tokens = {3001, 1111},
                                 .scores = {37, 389, 421},
                                 .logits = {333, 32003},
                                 .maps = {23, 72, 45, 47},
                                 .grouped = {7, 120, 53, 59},
                                 .images = {11, 56, 97, 101},
                                 .groups = 24,
                                 .parameters = 9999991};

const MemoryShapes kDeviceMemory = {.pointwise = {16384, 3072},
                                    .tokens = {65536, 768},
                                    .scores = {192, 512, 512},
                                    .logits = {1024, 50257},
                                    .maps = {256, 64, 56, 56},
                                    .grouped = {96, 128, 64, 64},
                                    .images = {64, 64, 112, 112},
                                    .groups = 32,
                                    .parameters = 48 << 20};

const ComputeShapes kCompute = {
    .mkn = {{1024, 1024, 1024},
            {1024, 768, 3072},
            {256, 3072, 768},
            {16, 4096, 4096},
            {511, 769, 1023}},
    .bmkn = {48, 512, 64, 512},
    .heads = {4, 12, 512, 64},
    .layers = {{16, 3, 64, 224, 7, 2, 1},  // ResNet-18's stem, and then its 3x3 layers.
               {16, 64, 64, 56, 3, 1, 1},
               {16, 64, 128, 56, 3, 2, 1},
               {16, 128, 128, 28, 3, 1, 1},
               {16, 128, 256, 28, 3, 2, 1},
               {16, 256, 256, 14, 3, 1, 1},
               {16, 256, 512, 14, 3, 2, 1},
               {16, 512, 512, 7, 3, 1, 1},
               {16, 256, 64, 56, 1, 1, 1},
               {16, 144, 144, 56, 3, 1, 144}}};

const ComputeShapes kOddCompute = {.mkn = {{1237, 911, 1049}, {7, 3001, 2503}, {4099, 131, 509}},
                                   .bmkn = {35, 301, 72, 417},
                                   .heads = {3, 10, 389, 80},
                                   .layers = {{11, 3, 40, 161, 5, 2, 1},
                                              {11, 72, 88, 37, 3, 1, 1},
                                              {11, 96, 168, 31, 3, 2, 1},
                                              {11, 200, 72, 45, 1, 1, 1},
                                              {11, 120, 120, 45, 5, 1, 120}}};

const Sizes kSmall = {4, 16};
constexpr std::array kLayouts = {Layout::RowMajor, Layout::ChannelsLast};

std::string text(const Sizes& shape) {
  std::string joined;
  for (const int64_t extent : shape) joined += (joined.empty() ? "" : "x") + std::to_string(extent);
  return joined;
}

std::string text(const Sizes& shape, Layout layout) {
  return text(shape) + (layout == Layout::ChannelsLast ? "/nhwc" : "/nchw");
}

/// Adds cases of one group and bound to a list.
struct Adder {
  std::vector<Workload>& cases;
  std::string group;
  Bound bound;

  void job(const std::string& name, const std::function<Job(RandomData&)>& prepare) const {
    cases.push_back({name, group, bound, prepare});
  }
  void operator()(const std::string& name, const MakeChain& chain) const {
    job(name, [chain](RandomData& data) { return forward_backward(chain(data)); });
  }
};

void add_memory_bound(const Adder& add, const MemoryShapes& shapes) {
  const Sizes& pointwise = shapes.pointwise;
  const Sizes& tokens = shapes.tokens;
  add("relu/" + text(pointwise), call("relu", {pointwise}));
  add("gelu/erf/" + text(pointwise), call("gelu", {pointwise}, {0}));
  add("gelu/tanh/" + text(pointwise), call("gelu", {pointwise}, {1}));
  add("silu/" + text(pointwise), call("silu", {pointwise}));
  add("add/broadcast/" + text(tokens), call("add", {tokens, {tokens[1]}}));
  add("sum/dim0/" + text(tokens), call("sum", {tokens}, {Sizes{0}}));
  add("sum/dim1/" + text(tokens), call("sum", {tokens}, {Sizes{1}}));
  add("_softmax/" + text(shapes.scores), call("_softmax", {shapes.scores}, {-1, false}));
  add("cross_entropy/" + text(shapes.logits), cross_entropy(shapes.logits));
  add("native_layer_norm/" + text(tokens), layer_norm(tokens));
  add("rms_norm/" + text(tokens), rms_norm(tokens));
  // A user's op, from examples/custom_op.
  add("residual_rms_norm/" + text(tokens),
      call("residual_rms_norm", {tokens, tokens, {tokens[1]}}, {kEps}));
  for (const std::string op : {"native_batch_norm", "batch_norm_relu"}) {
    for (const Layout layout : kLayouts) {
      add(op + "/" + text(shapes.maps, layout), batch_norm(op, shapes.maps, layout));
    }
  }
  add("native_group_norm/" + text(shapes.grouped), group_norm(shapes.grouped, shapes.groups));
  add("max_pool2d_with_indices/" + text(shapes.images, Layout::ChannelsLast),
      pool("max_pool2d_with_indices", shapes.images));
  add.job("_fused_adamw_/" + text({shapes.parameters}),
          [count = shapes.parameters](RandomData& data) {
            return in_place(adamw_step(count, data), {0, 2, 3});
          });
}

void add_compute_bound(const Adder& add, const ComputeShapes& shapes) {
  for (const Sizes& mkn : shapes.mkn) add("mm/" + text(mkn), matmul(mkn));
  const Sizes& bmkn = shapes.bmkn;
  add("bmm/" + text(bmkn), call("bmm", {{bmkn[0], bmkn[1], bmkn[2]}, {bmkn[0], bmkn[2], bmkn[3]}}));
  add(kAttention + ("/causal/" + text(shapes.heads)), causal_attention(shapes.heads));
  for (const ConvolutionLayer& layer : shapes.layers) {
    for (const Layout layout : kLayouts) {
      add("convolution/" + text(layer.weight()) + "s" + std::to_string(layer.stride) + "/" +
              text(layer.input(), layout),
          convolution(layer, layout));
    }
  }
}

void add_small(const Adder& add) {
  for (const std::string op : {"add", "relu", "native_layer_norm"}) {
    add.job(op + "/small/" + text(kSmall) + "/forward",
            [op](RandomData& data) { return small_call(op, kSmall, data); });
  }
  add("add/small/" + text(kSmall), call("add", {kSmall, kSmall}));
  add("relu/small/" + text(kSmall), call("relu", {kSmall}));
  add("native_layer_norm/small/" + text(kSmall), layer_norm(kSmall));
}

/// Each case twice, the second time with ten times the elements. The first is out of cache already.
void add_scaling(const Adder& add) {
  const auto pair = [&](const std::string& name, Sizes shape, size_t grown,
                        const std::function<MakeChain(const Sizes&)>& chain, int work = 10) {
    const std::string full = name + "/scaling/" + text(shape);
    add(full, chain(shape));
    shape[grown] *= 10;
    add(full + "/tenfold", chain(shape));
    add.cases.back().work = work;
  };
  const Sizes rows = {8192, 1024};
  pair("relu", rows, 0, [](const Sizes& shape) { return call("relu", {shape}); });
  pair("sum/dim0", rows, 0, [](const Sizes& shape) { return call("sum", {shape}, {Sizes{0}}); });
  pair("_softmax", rows, 1,
       [](const Sizes& shape) { return call("_softmax", {shape}, {-1, false}); });
  pair("native_layer_norm", rows, 0, layer_norm);
  pair("native_batch_norm", {32, 64, 64, 64}, 0, [](const Sizes& shape) {
    return batch_norm("native_batch_norm", shape, Layout::ChannelsLast);
  });
  pair("mm/rows", {2048, 768, 768}, 0, matmul);
  pair("mm/depth", {768, 2048, 768}, 1, matmul);
  pair("convolution", {8, 64, 56, 56}, 0, [](const Sizes& shape) {
    return convolution({shape[0], shape[1], shape[1], shape[2], 3, 1, 1}, Layout::ChannelsLast);
  });
  pair(kAttention, {1, 4, 512, 64}, 2, causal_attention, 100);
}

void add_variations(std::vector<Workload>& cases) {
  const Adder add{cases, "rest", Bound::Memory};
  add("_log_softmax/" + text(kMemory.scores), call("_log_softmax", {kMemory.scores}, {-1, false}));
  add("_log_softmax+nll_loss_forward/" + text(kMemory.logits),
      log_softmax_and_nll_loss(kMemory.logits));
  add("avg_pool2d/" + text(kMemory.images, Layout::ChannelsLast),
      pool("avg_pool2d", kMemory.images));
  add("constant_pad_nd/" + text(kMemory.maps),
      call("constant_pad_nd", {kMemory.maps}, {Sizes{1, 1, 1, 1}}));
  const auto add_backward = [&](const std::string& name, const MakeChain& chain) {
    add.job(name + "/backward", [chain](RandomData& data) { return backward(chain(data)); });
  };
  add_backward("native_layer_norm/" + text(kMemory.tokens), layer_norm(kMemory.tokens));
  for (const Layout layout : kLayouts) {
    add_backward("native_batch_norm/" + text(kMemory.maps, layout),
                 batch_norm("native_batch_norm", kMemory.maps, layout));
  }
  const Sizes mkn = {1024, 768, 3072};
  Adder{cases, "rest", Bound::Compute}(
      "addmm/" + text(mkn), call("addmm", {{mkn[2]}, {mkn[0], mkn[1]}, {mkn[1], mkn[2]}}));
}

/// How many tensors of one shape the op can be called with, if it needs nothing else.
std::optional<int> plain_arity(const halograd::Op& op) {
  const auto accepts = [&](int arity) {
    try {
      RandomData data;
      return !op(on_positive_values(op.name(), arity, kSmall)(data)[0].arguments).empty();
    } catch (const halograd::Error&) {
      return false;
    }
  };
  for (const int arity : {2, 1}) {
    if (accepts(arity)) return arity;
  }
  return std::nullopt;
}

void add_defaults(const Adder& add) {
  for (const halograd::Op& op : uncovered_ops(add.cases)) {
    if (const auto arity = op.is_differentiable() ? plain_arity(op) : std::nullopt) {
      add(op.name() + "/" + text(kMemory.pointwise),
          on_positive_values(op.name(), *arity, kMemory.pointwise));
    }
  }
}

}  // namespace

std::vector<Workload> all_workloads() {
  std::vector<Workload> cases;
  add_memory_bound({cases, "memory", Bound::Memory}, kMemory);
  add_compute_bound({cases, "compute", Bound::Compute}, kCompute);
  add_memory_bound({cases, "odd-memory", Bound::Memory}, kOddMemory);
  add_compute_bound({cases, "odd-compute", Bound::Compute}, kOddCompute);
  add_small({cases, "small", Bound::Overhead});
  add_scaling({cases, "scaling", Bound::Mixed});
  add_variations(cases);
  add_defaults({cases, "rest", Bound::Memory});
  return cases;
}

std::vector<Workload> device_workloads() {
  std::vector<Workload> cases;
  add_memory_bound({cases, "memory", Bound::Memory}, kDeviceMemory);
  add_compute_bound({cases, "compute", Bound::Compute}, kCompute);
  add_small({cases, "small", Bound::Overhead});
  return cases;
}

std::vector<halograd::Op> uncovered_ops(const std::vector<Workload>& workloads) {
  std::vector<halograd::Op> ops = halograd::Op::all();
  for (const Workload& workload : workloads) {
    const std::string named = "+" + workload.name.substr(0, workload.name.find('/')) + "+";
    std::erase_if(ops, [&](const halograd::Op& op) {
      return named.find("+" + op.name() + "+") != std::string::npos;
    });
  }
  return ops;
}

}  // namespace bench
