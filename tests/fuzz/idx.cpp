// The demo's data. The first byte gives the length of the labels' file, and the images' follows it.
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <numeric>

#include "examples/fashion_mnist/dataset.h"
#include "fuzzer.h"

namespace {

namespace fs = std::filesystem;

class Folder {
 public:
  Folder() {
    fs::create_directories(path);
    for (const std::string file : {"-labels-idx1-ubyte", "-images-idx3-ubyte"})
      fs::create_symlink("train" + file, path / ("t10k" + file));
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  /// A new file, since some file systems flush one that was cut short.
  void write(const char* name, std::string_view bytes) const {
    fs::remove(path / name);
    std::ofstream(path / name, std::ios::binary) << bytes;
  }

  const fs::path path = fs::temp_directory_path() / ("halograd-fuzz-" + std::to_string(getpid()));
};

}  // namespace

void try_input(std::string_view input) {
  if (input.empty()) return;
  static const Folder folder;
  const std::string_view labels = input.substr(1, static_cast<uint8_t>(input[0]));
  folder.write("train-labels-idx1-ubyte", labels);
  folder.write("train-images-idx3-ubyte", input.substr(1 + labels.size()));
  demo::Images images;
  try {
    images = demo::Dataset::read(folder.path).train;
  } catch (const std::runtime_error& error) {
    require(std::string_view(error.what()).starts_with(folder.path.string()), "an error names its file");
    return;
  }
  std::vector<size_t> all(images.labels.size());
  std::iota(all.begin(), all.end(), 0);
  const std::vector<int64_t> classes = images.batch(all).labels.to_vector<int64_t>();
  require(!classes.empty() && std::ranges::max(classes) < 10, "each label is one of the classes");
}
