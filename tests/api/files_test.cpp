#include "halograd/files.h"

#include "tests/api/expect.h"
#include "tests/fuzz/folder.h"

namespace halograd::testing {
namespace {

std::string file_with(const std::string& header, size_t data_bytes) {
  std::string length(8, '\0');
  length[0] = static_cast<char>(header.size());
  return length + header + std::string(data_bytes, '\0');
}

TEST_CASE("tensors come back from a file with their names, dtypes and values") {
  const Folder folder;
  const std::string path = folder.path / "weights \"1\".safetensors";
  const std::string odd = "a \"b\"\\\n\xc3\xa9";
  const Tensor turned = pattern({3, 5}, 1, DType::BF16).transpose(0, 1);
  save_tensors(path,
               {{odd, turned}, {"count", classes({7, -1})}, {"none", Tensor::full({0, 2}, 0)}});
  const std::map<std::string, Tensor> found = load_tensors(path);
  REQUIRE(found.size() == 3);
  CHECK(found.at(odd).dtype() == DType::BF16);
  CHECK(found.at(odd).shape() == Sizes{5, 3});
  CHECK(found.at(odd).to_vector<double>() == turned.to_vector<double>());
  CHECK(found.at("count").to_vector<int64_t>() == Sizes{7, -1});
  CHECK(found.at("none").shape() == Sizes{0, 2});
}

TEST_CASE("a save that fails leaves the old file, and nothing else") {
  const Folder folder;
  const std::string path = folder.path / "weights";
  save_tensors(path, {{"x", scalar(2)}});
  CHECK_REFUSED(save_tensors(path, {{"x", scalar(3)}, {"y", Tensor()}}), "save_tensors: y");
  CHECK_REFUSED(save_tensors(folder.path / "missing" / "weights", {}), "save_tensors: ");
  CHECK(load_tensors(path).at("x").to_vector<double>() == Values{2});
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path), {}) == 1);
}

TEST_CASE("a damaged file is refused with its cause") {
  const Folder folder;
  const auto load = [&](const std::string& bytes) {
    folder.write("file", bytes);
    return load_tensors(folder.path / "file");
  };
  const std::string entry = R"({"bias":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}})";
  CHECK(load(file_with(entry, 8)).at("bias").to_vector<double>() == Values{0, 0});
  CHECK_THROWS_WITH(load(file_with(entry, 7)), ContainsSubstring("bias"));
  CHECK_THROWS_WITH(load(file_with(R"({"__metadata__":{"halograd_format":"2"}})", 0)),
                    ContainsSubstring("format version 2"));
  CHECK_REFUSED(load(""), "load_tensors: ");
}

}  // namespace
}  // namespace halograd::testing
