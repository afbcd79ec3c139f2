#include "export_case.h"

#include <fstream>
#include <utility>

#include <nlohmann/json.hpp>

namespace bench {
namespace {

using Json = nlohmann::json;

// With several runs, a check of the loss covers the gradients and the optimizer too.
constexpr int kCheckedRuns = 3;

template <class Items, class Describe>
Json json_list(const Items& items, Describe describe) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(describe(item));
  return list;
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  std::ofstream file(path, std::ios::binary);
  if (!(file << bytes).flush()) throw std::runtime_error(path.string() + ": cannot be written");
}

/// Each method gives JSON, and writes the data of the tensors that it meets.
class Exporter {
 public:
  explicit Exporter(std::filesystem::path directory) : directory_(std::move(directory)) {}

  Json tensors(const Tensors& list) {
    return json_list(list, [&](const Tensor& each) { return tensor(each); });
  }

  Json call(const Call& call) {
    const auto describe = [&](const auto& each) { return argument(each); };
    return {{"op", call.op}, {"arguments", json_list(call.arguments, describe)}};
  }

 private:
  Json tensor(const Tensor& value) {
    const std::string file = std::to_string(files_++) + ".bin";
    const Tensor dense = value.detach().contiguous().to(halograd::Device{});
    const size_t bytes = static_cast<size_t>(dense.numel()) * element_size(dense.dtype());
    write_file(directory_ / file, {static_cast<const char*>(dense.raw_data()), bytes});
    return {{"file", file},
            {"dtype", dtype_name(value.dtype())},
            {"shape", value.shape()},
            {"strides", value.strides()},
            {"requires_grad", value.requires_grad()}};
  }

  Json argument(const halograd::Argument& value) {
    if (!value.given) return nullptr;
    if (!value.tensors.empty()) return tensors(value.tensors);
    return json_list(value.numbers, [](const halograd::Sym& number) {
      return number.is_real() ? Json(number.real()) : Json(number.integer());
    });
  }

  std::filesystem::path directory_;
  int files_ = 0;
};

}  // namespace

void export_case(const Job& job, Bound bound, const std::filesystem::path& directory) {
  constexpr std::array kBoundNames = {"memory", "compute", "overhead", "mixed"};
  Exporter exporter(directory);
  Json json = {
      {"bound", kBoundNames.at(static_cast<size_t>(bound))},
      {"mode", job.mode},
      {"runs", kCheckedRuns},
      {"written", job.written},
      {"chain", json_list(job.chain, [&](const Call& call) { return exporter.call(call); })},
      {"cotangents",
       exporter.tensors(job.cotangent.defined() ? Tensors{job.cotangent} : Tensors{})}};
  Tensors results;
  for (int run = 0; run < kCheckedRuns; ++run) results = job.run();
  for (Tensor& result : results) result = result.detach().contiguous();  // It may be expanded.
  json["results"] = exporter.tensors(results);
  write_file(directory / "case.json", json.dump());
}

}  // namespace bench
