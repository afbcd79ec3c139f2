// Compiles candidates with the generators and the tables of a pack's own build.
#pragma once

#include "cli/tuner/subjects.h"
#include "halograd/internal/pack.h"

namespace halograd::tuner {

using Paths = std::vector<std::filesystem::path>;

class PackBuild {
 public:
  /// `pack` is the folder TARGET.pack, in which halograd_add_ops has left a tuner.txt for the CPU,
  /// and a folder with one for each device.
  PackBuild(const std::filesystem::path& pack, Device device);

  [[nodiscard]] bool has_op(const std::string& name) const { return generators_.contains(name); }
  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
  [[nodiscard]] const Paths& tables() const { return tables_; }
  /// The last of the pack's TUNING, or empty.
  [[nodiscard]] const std::filesystem::path& own_table() const { return own_table_; }

  // These two run programs, and so belong in a child process.

  /// generators/candidates.h has the form of the output.
  void print_knobs(const Subject& subject, const Paths& tables) const;
  /// Compiles the subject's kernels into the shared library `library`, and uses its folder.
  void compile(const Subject& subject, const Paths& tables,
               const std::filesystem::path& library) const;

 private:
  [[nodiscard]] std::vector<std::string> request(const Subject& subject, const std::string& op,
                                                 const Paths& tables) const;

  std::filesystem::path folder_;
  std::string target_;
  std::string device_;  ///< Empty for the CPU.
  std::vector<std::string> link_;
  Paths tables_;
  std::filesystem::path own_table_;
  std::map<std::string, std::string> generators_;  ///< By op.
};

/// One op's kernels in a library from compile(), in the order of their numbers. It stays loaded.
const hg_kernel* load_kernels(const std::filesystem::path& library, const std::string& op);

}  // namespace halograd::tuner
