#include "runtime/model/tensor_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <system_error>

#include "runtime/base/errors.h"
#include "runtime/plan/copy.h"
#include "runtime/tensor/strided.h"

namespace halograd::internal {
namespace {

constexpr std::array<std::string_view, kAllDTypes.size()> kStoredNames = {
    "BOOL", "U8", "I8", "I16", "I32", "I64", "F16", "BF16", "F32", "F64"};
constexpr int64_t kLengthBytes = 8;
constexpr int64_t kLongestHeader = 100'000'000;  // As in the format's own reader.
constexpr const char* kVersionKey = "halograd_format";
constexpr const char* kVersion = "1";

std::string system_message() { return std::generic_category().message(errno); }

bool write_all(int file, const char* bytes, int64_t count) {
  while (count > 0) {
    const ssize_t written = write(file, bytes, count);
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return false;
    bytes += written;
    count -= written;
  }
  return true;
}

int64_t dense_bytes(const Tensor& tensor) {
  return tensor.numel() * static_cast<int64_t>(element_size(tensor.dtype()));
}

bool write_elements(std::string_view caller, int file, Tensor tensor) {
  if (!tensor.is_contiguous()) {
    const Tensor dense =
        new_tensor(caller, checked_layout(caller, tensor.dtype(), tensor.shape(), {}));
    copy_tensor(dense, tensor);
    tensor = dense;
  }
  return write_all(file, tensor.body().data, dense_bytes(tensor));
}

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

std::string header_of(const NamedTensors& tensors) {
  std::string json = R"({"__metadata__":{"format":"pt",)" + json_string(kVersionKey) + ":" +
                     json_string(kVersion) + "}";
  int64_t start = 0;
  for (const auto& [name, tensor] : tensors) {
    const int64_t end = start + dense_bytes(tensor);
    json += "," + json_string(name) + R"(:{"dtype":)" +
            json_string(kStoredNames.at(static_cast<size_t>(tensor.dtype()))) + R"(,"shape":)" +
            shape_text(tensor.shape()) + R"(,"data_offsets":)" + shape_text({start, end}) + "}";
    start = end;
  }
  json += "}";
  json.resize((json.size() + kLengthBytes - 1) / kLengthBytes * kLengthBytes, ' ');
  const uint64_t length = json.size();
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + json;
}

}  // namespace

OpenFile::~OpenFile() {
  if (number >= 0) close(number);
}

TensorFile::TensorFile(std::string caller, std::string path)
    : caller_(std::move(caller)),
      path_(std::move(path)),
      file_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status{};
  if (file_.number < 0 || fstat(file_.number, &status) != 0)
    refuse("cannot be opened: " + system_message());
  if (!S_ISREG(status.st_mode)) refuse("is not a file");
  int64_t length = 0;
  read_bytes(reinterpret_cast<char*>(&length), 0, kLengthBytes);
  if (length < 0 || length > kLongestHeader) refuse("is not a safetensors file");
  data_start_ = kLengthBytes + length;
  if (data_start_ > status.st_size) refuse("is cut short, within its header");
  std::string json(length, ' ');
  read_bytes(json.data(), kLengthBytes, length);
  try {
    header_ = parse_header(json);
  } catch (const std::invalid_argument& error) {
    refuse(std::string("is not a safetensors file: its header ") + error.what());
  }
  if (const auto found = header_.metadata.find(kVersionKey);
      found != header_.metadata.end() && found->second != kVersion)
    fail(caller_, path_,
         "has format version " + found->second + ", but this library reads version " + kVersion,
         ErrorKind::Unsupported);
  for (const auto& [name, tensor] : header_.tensors) check(name, status.st_size - data_start_);
}

void TensorFile::refuse(const std::string& why) const { fail(caller_, path_, why); }

void TensorFile::check(const std::string& name, int64_t data_bytes) const {
  const StoredTensor& tensor = header_.tensors.at(name);
  if (tensor.offsets.size() != 2 || tensor.offsets[0] > tensor.offsets[1])
    refuse("has no valid data_offsets for " + name);
  if (tensor.offsets[1] > data_bytes) refuse("is cut short, and lacks data of " + name);
  if (std::ranges::count(kStoredNames, tensor.dtype) == 0) return;
  auto bytes = static_cast<double>(element_size(dtype(name)));
  for (const int64_t extent : tensor.shape) bytes *= static_cast<double>(extent);
  if (bytes != static_cast<double>(tensor.offsets[1] - tensor.offsets[0]))
    refuse("has data of the wrong length for " + name + ", which is " + shape_text(tensor.shape));
}

DType TensorFile::dtype(const std::string& name) const {
  const std::string& stored = header_.tensors.at(name).dtype;
  const auto* found = std::ranges::find(kStoredNames, stored);
  if (found == kStoredNames.end())
    fail(caller_, path_, "has " + name + " as '" + stored + "', a dtype that halograd lacks",
         ErrorKind::Unsupported);
  return kAllDTypes.at(found - kStoredNames.begin());
}

void TensorFile::read_bytes(char* to, int64_t offset, int64_t count) const {
  for (int64_t done = 0; done < count;) {
    const ssize_t got = pread(file_.number, to + done, count - done, offset + done);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) refuse(got == 0 ? "is cut short" : "cannot be read: " + system_message());
    done += got;
  }
}

void TensorFile::read_into(const std::string& name, char* to) const {
  const Sizes& offsets = header_.tensors.at(name).offsets;
  read_bytes(to, data_start_ + offsets[0], offsets[1] - offsets[0]);
}

Tensor TensorFile::read(const std::string& name) const {
  Tensor tensor = new_tensor(caller_, checked_layout(caller_ + ": " + name, dtype(name),
                                                     header_.tensors.at(name).shape, {}));
  read_into(name, tensor.body().data);
  return tensor;
}

void write_tensor_file(std::string_view caller, const std::string& path,
                       const std::map<std::string, Tensor>& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (name == "__metadata__") fail(caller, name, "is a name that the format keeps for itself");
    if (!has_values(tensor)) fail(caller, name, "has no data");
  }
  // Wide elements go first, so that all are aligned.
  NamedTensors ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const auto& entry) { return element_size(entry.second.dtype()); });
  const std::string header = header_of(ordered);

  static std::atomic<int> saves{0};
  std::error_code ignored;
  const std::filesystem::path resolved = std::filesystem::canonical(path, ignored);
  const std::string target = resolved.empty() ? path : resolved.string();
  if (!resolved.empty() && !std::filesystem::is_regular_file(resolved, ignored))
    fail(caller, path, "is not a file");
  const std::string partial =
      target + "." + std::to_string(getpid()) + "." + std::to_string(++saves) + ".partial";
  struct stat before{.st_mode = 0666};
  stat(target.c_str(), &before);
  const OpenFile file(
      open(partial.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, before.st_mode & 0777));
  try {
    const bool is_written =
        file.number >= 0 && write_all(file.number, header.data(), std::ssize(header)) &&
        std::ranges::all_of(
            ordered,
            [&](const auto& entry) { return write_elements(caller, file.number, entry.second); }) &&
        fsync(file.number) == 0 && rename(partial.c_str(), target.c_str()) == 0;
    if (!is_written) fail(caller, path, "cannot be written: " + system_message());
  } catch (...) {
    unlink(partial.c_str());
    throw;
  }
}

}  // namespace halograd::internal
