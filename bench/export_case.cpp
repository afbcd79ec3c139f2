#include "export_case.h"

#include <fstream>
#include <iomanip>
#include <sstream>
#include <utility>

namespace bench {
namespace {

// With several runs, a check of the loss covers the gradients and the optimizer too.
constexpr int kCheckedRuns = 3;

template <class Items, class Describe>
std::string json_list(const Items& items, Describe describe) {
  std::ostringstream out;
  out << std::setprecision(17);
  const char* separator = "";
  for (const auto& item : items) out << std::exchange(separator, ", ") << describe(item);
  return "[" + out.str() + "]";
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  std::ofstream file(path, std::ios::binary);
  if (!(file << bytes).flush()) throw std::runtime_error(path.string() + ": cannot be written");
}

/// Each method gives JSON, and writes the data of the tensors that it meets.
class Exporter {
 public:
  explicit Exporter(std::filesystem::path directory) : directory_(std::move(directory)) {}

  std::string tensors(const Tensors& list) {
    return json_list(list, [&](const Tensor& each) { return tensor(each); });
  }

  std::string call(const Call& call) {
    return R"({"op": ")" + call.op + R"(", "arguments": )" +
           json_list(call.arguments, [&](const auto& each) { return argument(each); }) + "}";
  }

 private:
  std::string tensor(const Tensor& value) {
    const std::string file = std::to_string(files_++) + ".bin";
    const Tensor dense = value.detach().contiguous().to(halograd::Device{});
    const size_t bytes = static_cast<size_t>(dense.numel()) * element_size(dense.dtype());
    write_file(directory_ / file, {static_cast<const char*>(dense.raw_data()), bytes});
    return R"({"file": ")" + file + R"(", "dtype": ")" + dtype_name(value.dtype()) +
           R"(", "shape": )" + json_list(value.shape(), std::identity()) + R"(, "strides": )" +
           json_list(value.strides(), std::identity()) + R"(, "requires_grad": )" +
           (value.requires_grad() ? "true" : "false") + "}";
  }

  std::string argument(const halograd::Argument& value) {
    if (!value.given) return "null";
    if (!value.tensors.empty()) return tensors(value.tensors);
    return json_list(value.numbers, [](const halograd::Sym& number) { return number.real(); });
  }

  std::filesystem::path directory_;
  int files_ = 0;
};

}  // namespace

void export_case(const Job& job, Bound bound, const std::filesystem::path& directory) {
  constexpr std::array kBoundNames = {"memory", "compute", "overhead", "mixed"};
  Exporter exporter(directory);
  std::ostringstream json;
  json << R"({"bound": ")" << kBoundNames.at(static_cast<size_t>(bound)) << R"(", "mode": ")"
       << job.mode << R"(", "runs": )" << kCheckedRuns << R"(, "written": )"
       << json_list(job.written, std::identity()) << R"(, "chain": )"
       << json_list(job.chain, [&](const Call& call) { return exporter.call(call); })
       << R"(, "cotangents": )"
       << exporter.tensors(job.cotangent.defined() ? Tensors{job.cotangent} : Tensors{});
  Tensors results;
  for (int run = 0; run < kCheckedRuns; ++run) results = job.run();
  for (Tensor& result : results) result = result.detach().contiguous();  // It may be expanded.
  json << R"(, "results": )" << exporter.tensors(results) << "}\n";
  write_file(directory / "case.json", json.str());
}

}  // namespace bench
