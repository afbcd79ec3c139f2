// Compiles kernels in parallel, and only those that no earlier build has compiled.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace halograd::internal {

class KernelCache {
 public:
  /// Writes `stem`.o, which defines `symbol`, and `stem`.txt. For a device, `stem`.src too.
  using Compile = std::function<void(const std::string& symbol, const std::string& stem)>;

  /// Symbols depend on `owner`, so that the objects of different files can be linked together.
  KernelCache(std::filesystem::path directory, const std::string& owner);

  /// Notes a kernel, and gives its symbol. Kernels with one `identity` share a symbol.
  std::string add(const std::string& name, const std::string& identity, Compile compile);
  /// Compiles what is missing, and deletes what this file no longer uses. All is missing if
  /// the compiler or `circumstances` have changed.
  void build(const std::string& circumstances = "") const;

  [[nodiscard]] std::vector<std::filesystem::path> objects() const;
  /// The text that came with each kernel, by symbol.
  [[nodiscard]] std::map<std::string, std::string> notes() const;

 private:
  struct Entry {
    std::string name;
    Compile compile;
  };

  void compile(const std::string& symbol) const;

  std::filesystem::path directory_;
  uint64_t salt_;
  std::map<std::string, std::string> symbols_;  ///< By identity.
  std::map<std::string, Entry> entries_;        ///< By symbol.
};

std::string read_file(const std::filesystem::path& path);

/// Leaves the file's time stamp alone if it already has this content.
void write_if_changed(const std::filesystem::path& path, const std::string& content);

}  // namespace halograd::internal
