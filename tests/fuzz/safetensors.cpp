#include <fstream>
#include <sstream>

#include "folder.h"
#include "fuzzer.h"
#include "halograd/files.h"

namespace {

std::string content_of(const std::string& path) {
  return (std::stringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
}

}  // namespace

void try_input(std::string_view input) {
  using namespace halograd;
  static const Folder folder;
  const std::string given = folder.path / "given", saved = folder.path / "saved";
  folder.write("given", input);
  std::map<std::string, Tensor> tensors;
  try {
    tensors = load_tensors(given);
  } catch (const Error& error) {
    require(std::string_view(error.what()).find(given) != std::string_view::npos,
            "an error names the file");
    return;
  }
  save_tensors(saved, tensors);
  const std::string first = content_of(saved);
  save_tensors(saved, load_tensors(saved));
  require(content_of(saved) == first, "what was saved loads as it was");
}
