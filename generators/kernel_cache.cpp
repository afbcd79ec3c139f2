#include "generators/kernel_cache.h"

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <iostream>
#include <sstream>
#include <thread>

#include "halograd/internal/serialize.h"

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

void KernelCache::compile_and_exit(const std::string& symbol, const Entry& entry) const {
  int status = 0;
  try {
    const std::string stem = directory_ / symbol;
    entry.compile(symbol, stem + ".partial");
    fs::rename(stem + ".partial.txt", stem + ".txt");
    if (fs::exists(stem + ".partial.src")) fs::rename(stem + ".partial.src", stem + ".src");
    fs::rename(stem + ".partial.o", stem + ".o");
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    status = 1;
  }
  _exit(status);
}

void KernelCache::build(const std::string& circumstances) const {
  const fs::path stamp = directory_ / kStamp;
  const std::string compiler = std::to_string(compiler_checksum()) + circumstances;
  if (!fs::exists(stamp) || read_file(stamp) != compiler) fs::remove_all(directory_);
  write_if_changed(stamp, compiler);
  std::map<pid_t, std::string> running;
  std::string failed;
  const auto wait_for_one = [&] {
    int status = 0;
    const pid_t child = wait(&status);
    if (child < 0) throw std::runtime_error("lost track of a compiling process");
    if (status != 0) failed += " " + running[child];
    running.erase(child);
  };
  // A process for each kernel: Halide's names then start afresh, so a kernel's code does not depend
  // on what was compiled before it.
  const size_t jobs = std::max(1U, std::thread::hardware_concurrency());
  for (const auto& [symbol, entry] : entries_) {
    if (fs::exists(directory_ / (symbol + ".o"))) continue;
    if (running.size() == jobs) wait_for_one();
    if (!failed.empty()) break;
    const pid_t child = fork();
    if (child < 0) throw std::runtime_error("cannot start a process to compile " + entry.name);
    if (child == 0) compile_and_exit(symbol, entry);
    running[child] = entry.name;
  }
  while (!running.empty()) wait_for_one();
  if (!failed.empty()) throw std::runtime_error("these kernels did not compile:" + failed);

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
