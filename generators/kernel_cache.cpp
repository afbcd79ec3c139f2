#include "generators/kernel_cache.h"

#include <dlfcn.h>

#include <fstream>
#include <iostream>
#include <sstream>
#include <thread>

#include "generators/process/children.h"
#include "ops/ir/serialize.h"

namespace halograd::internal {
namespace {

namespace fs = std::filesystem;

constexpr const char* kStamp = "compiler";

/// The schedules live in this library, so any change to them changes its bytes.
uint64_t compiler_checksum() {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&read_file), &library) == 0) {
    throw std::runtime_error("cannot find the compiler's own library");
  }
  return checksum(read_file(library.dli_fname));
}

}  // namespace

std::string read_file(const fs::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path.string());
  std::ostringstream content;
  content << file.rdbuf();
  return content.str();
}

void write_if_changed(const fs::path& path, const std::string& content) {
  if (fs::exists(path) && read_file(path) == content) return;
  fs::create_directories(path.parent_path());
  const fs::path partial = path.string() + ".partial";
  if (!(std::ofstream(partial, std::ios::binary) << content << std::flush)) {
    throw std::runtime_error("cannot write " + path.string());
  }
  fs::rename(partial, path);
}

KernelCache::KernelCache(fs::path directory, const std::string& owner)
    : directory_(std::move(directory)), salt_(checksum(owner)) {}

std::string KernelCache::add(const std::string& name, const std::string& identity,
                             Compile compile) {
  std::ostringstream symbol;
  symbol << "hgk_" << name << "_" << std::hex << checksum(identity, salt_);
  const auto [known, is_new] = symbols_.emplace(identity, symbol.str());
  if (is_new) entries_.emplace(symbol.str(), Entry{name, std::move(compile)});
  return known->second;
}

void KernelCache::compile(const std::string& symbol) const {
  const std::string stem = directory_ / symbol;
  entries_.at(symbol).compile(symbol, stem + ".partial");
  fs::rename(stem + ".partial.txt", stem + ".txt");
  if (fs::exists(stem + ".partial.src")) fs::rename(stem + ".partial.src", stem + ".src");
  fs::rename(stem + ".partial.o", stem + ".o");
}

void KernelCache::build(const std::string& circumstances) const {
  const fs::path stamp = directory_ / kStamp;
  const std::string compiler = std::to_string(compiler_checksum()) + circumstances;
  if (!fs::exists(stamp) && fs::exists(directory_)) {
    for (const fs::directory_entry& file : fs::directory_iterator(directory_)) {
      if (file.path().stem() != kStamp)
        throw std::runtime_error("the folder " + directory_.string() +
                                 " holds other files than kernels");
    }
  }
  if (!fs::exists(stamp) || read_file(stamp) != compiler) fs::remove_all(directory_);
  write_if_changed(stamp, compiler);
  // A process for each kernel: Halide's names then start afresh, so a kernel's code does not depend
  // on what was compiled before it.
  std::vector<process::Work> works;
  std::vector<std::string> names;
  for (const auto& entry : entries_) {
    if (fs::exists(directory_ / (entry.first + ".o"))) continue;
    names.push_back(entry.second.name);
    works.emplace_back([&] {
      compile(entry.first);
      return std::string();
    });
  }
  const std::vector<process::Outcome> outcomes = process::run_in_children(
      works,
      {.at_once = std::max(1U, std::thread::hardware_concurrency()), .stops_at_failure = true});
  for (size_t at = 0; at < outcomes.size(); ++at) {
    if (!outcomes[at].failure.empty())
      throw std::runtime_error(outcomes[at].failure + "\nthe kernel " + names[at] +
                               " did not compile");
    std::cerr << outcomes[at].output;
  }

  for (const fs::directory_entry& file : fs::directory_iterator(directory_)) {
    if (file.path() != stamp && !entries_.contains(file.path().stem())) fs::remove(file);
  }
}

std::vector<fs::path> KernelCache::objects() const {
  std::vector<fs::path> paths;
  paths.reserve(entries_.size());
  for (const auto& [symbol, entry] : entries_) paths.push_back(directory_ / (symbol + ".o"));
  return paths;
}

std::map<std::string, std::string> KernelCache::notes() const {
  std::map<std::string, std::string> all;
  for (const auto& [symbol, entry] : entries_)
    all[symbol] = read_file(directory_ / (symbol + ".txt"));
  return all;
}

}  // namespace halograd::internal
