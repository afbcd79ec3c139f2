// Trains a small convolutional network on Fashion-MNIST, and shows where the time goes.
#include <unistd.h>

#include <charconv>
#include <chrono>
#include <cstdio>
#include <numeric>
#include <utility>

#include "dataset.h"
#include "halograd/autograd.h"
#include "halograd/runtime.h"
#include "network.h"

namespace {

constexpr size_t kBatch = 128;
constexpr const char* kUsage =
    "usage: fashion_mnist [--epochs N] [--data DIR] [--device cpu|cuda|opencl] [--steps N]";

struct Options {
  int epochs = 2;
  int steps = 0;  ///< If set, it only prints the losses of that many.
  std::string data;
  halograd::Device device;
};

int parse_count(const std::string& option, const std::string& value) {
  int count = 0;
  const char* end = value.data() + value.size();
  if (std::from_chars(value.data(), end, count).ptr != end || count < 1)
    throw std::runtime_error(option + " needs a whole number from 1 up, not '" + value + "'");
  return count;
}

Options parse_options(const std::vector<std::string>& words) {
  if (words.size() % 2 != 0) throw std::runtime_error(kUsage);
  Options options;
  for (size_t i = 0; i < words.size(); i += 2) {
    const std::string& value = words[i + 1];
    if (words[i] == "--data") {
      options.data = value;
    } else if (words[i] == "--device") {
      options.device = halograd::Device::parse(value);
    } else if (words[i] == "--epochs") {
      options.epochs = parse_count(words[i], value);
    } else if (words[i] == "--steps") {
      options.steps = parse_count(words[i], value);
    } else {
      throw std::runtime_error(kUsage);
    }
  }
  return options;
}

/// Calls `use` with the indices of each batch in turn, and the share of `order` that it completes.
template <class Use>
void for_each_batch(const std::vector<size_t>& order, Use use) {
  for (size_t first = 0; first < order.size(); first += kBatch) {
    const size_t count = std::min(kBatch, order.size() - first);
    use(std::span(order).subspan(first, count),
        static_cast<double>(first + count) / static_cast<double>(order.size()));
  }
}

std::vector<size_t> all_indices(const demo::Images& images) {
  std::vector<size_t> order(images.labels.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

double accuracy(const demo::Network& network, const demo::Images& images) {
  const halograd::NoGrad no_grad;
  double right = 0;
  for_each_batch(all_indices(images), [&](std::span<const size_t> indices, double /*done*/) {
    const std::vector<float> scores =
        network.forward(images.batch(indices).images, false).to_vector<float>();
    for (size_t row = 0; row < indices.size(); ++row) {
      const float* own = &scores[row * 10];
      right += std::max_element(own, own + 10) - own == images.labels[indices[row]] ? 1 : 0;
    }
  });
  return right / static_cast<double>(images.labels.size());
}

/// Redraws one line on a terminal. In a log it adds a line for each quarter of an epoch.
void show_progress(int epoch, int epochs, double before, double done, double loss) {
  constexpr int kWidth = 32;
  const bool terminal = isatty(STDOUT_FILENO) != 0;
  if (!terminal && static_cast<int>(4 * before) == static_cast<int>(4 * done)) return;
  std::printf("%sepoch %d/%d [%-*s] %3.0f%%  loss %.3f%s", terminal ? "\r" : "", epoch, epochs,
              kWidth, std::string(static_cast<size_t>(done * kWidth), '#').c_str(), 100 * done,
              loss, terminal && done < 1 ? "" : "\n");
  std::fflush(stdout);
}

void show_first_losses(demo::Network& network, const demo::Images& images, int steps) {
  for (int step = 0; step < steps; ++step) {
    std::vector<size_t> indices(kBatch);
    for (size_t row = 0; row < kBatch; ++row)
      indices[row] = (step * kBatch + row) % images.labels.size();
    const demo::Batch batch = images.batch(indices);
    std::printf("step %d: loss %.6f\n", step + 1, network.train(batch.images, batch.labels));
  }
}

void run(const Options& options) {
  if (options.data.empty())
    std::puts("Fashion-MNIST is not at hand, so this trains on generated images.");
  const demo::Dataset data =
      options.data.empty() ? demo::Dataset::generate() : demo::Dataset::read(options.data);
  std::mt19937 random(0);
  demo::Network network(random, options.device);
  if (options.steps > 0) return show_first_losses(network, data.train, options.steps);
  std::vector<size_t> order = all_indices(data.train);

  int64_t steps = 0;
  std::string time_by_op;
  const auto start = std::chrono::steady_clock::now();
  {
    const halograd::Profile profile;
    double average_loss = 0;
    for (int epoch = 1; epoch <= options.epochs; ++epoch) {
      std::shuffle(order.begin(), order.end(), random);
      double before = 0;
      for_each_batch(order, [&](std::span<const size_t> indices, double done) {
        const demo::Batch batch = data.train.batch(indices);
        const double loss = network.train(batch.images, batch.labels);
        average_loss += (loss - average_loss) / static_cast<double>(std::min<int64_t>(++steps, 50));
        show_progress(epoch, options.epochs, std::exchange(before, done), done, average_loss);
      });
    }
    // On a device, an op returns before its kernels have run.
    if (options.device == halograd::Device()) time_by_op = profile.table(steps);
  }
  const std::chrono::duration<double, std::milli> elapsed =
      std::chrono::steady_clock::now() - start;

  std::printf("\n%s\n%s: accuracy %.4f after %d epoch%s, %.1f ms/step\n", time_by_op.c_str(),
              data.name.c_str(), accuracy(network, data.test), options.epochs,
              options.epochs == 1 ? "" : "s", elapsed.count() / static_cast<double>(steps));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run(parse_options({argv + 1, argv + argc}));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
