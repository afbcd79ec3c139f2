// The demo's data. The first byte gives the length of the labels' file, and the images' follows it.
#include <algorithm>
#include <numeric>

#include "examples/fashion_mnist/dataset.h"
#include "folder.h"
#include "fuzzer.h"

void try_input(std::string_view input) {
  if (input.empty()) return;
  static const Folder folder;
  const std::string_view labels = input.substr(1, static_cast<uint8_t>(input[0]));
  for (const std::string part : {"train", "t10k"}) {
    folder.write(part + "-labels-idx1-ubyte", labels);
    folder.write(part + "-images-idx3-ubyte", input.substr(1 + labels.size()));
  }
  demo::Images images;
  try {
    images = demo::Dataset::read(folder.path).train;
  } catch (const std::runtime_error& error) {
    require(std::string_view(error.what()).starts_with(folder.path.string()),
            "an error names its file");
    return;
  }
  std::vector<size_t> all(images.labels.size());
  std::iota(all.begin(), all.end(), 0);
  const std::vector<int64_t> classes = images.batch(all).labels.to_vector<int64_t>();
  require(!classes.empty() && std::ranges::max(classes) < 10, "each label is one of the classes");
}
