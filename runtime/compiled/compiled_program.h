// Plans a program once for each set of sizes, and then runs it with no further decision.
#pragma once

#include <map>
#include <mutex>

#include "runtime/compiled/arena.h"
#include "runtime/compiled/planned_call.h"

namespace halograd::internal {

class SizedProgram {
 public:
  /// `ports` has the address of each of the caller's buffers, and `arena` has `arena_bytes`.
  /// If there are any `seconds`, each call adds its time to its entry.
  void run(std::span<char* const> ports, char* arena, KeptStages* kept,
           std::span<double> seconds = {}) const;

  std::vector<SharedLayout> layouts;  ///< Of the ports.
  int64_t arena_bytes = 0;

 private:
  friend class CompiledProgram;

  struct Call {
    std::shared_ptr<const PlannedCall> planned;
    const std::string* source;
    size_t end;  ///< Of its addresses.
  };

  std::vector<Call> calls_;
  std::vector<Address> addresses_;  ///< The buffer kNone is the arena.
};

class CompiledProgram {
 public:
  /// The code counts through `called`.
  CompiledProgram(ProgramCode program, std::vector<const LoadedOp*> called);

  /// It must not outlive this program. Any thread may ask.
  std::shared_ptr<const SizedProgram> sized(std::span<const int64_t> symbols);
  /// The kernels that it would take, were all compiled. See KernelSurvey.
  [[nodiscard]] std::vector<std::pair<const LoadedOp*, int>> survey(
      std::span<const int64_t> symbols) const;

  const ProgramCode code;
  const std::vector<const LoadedOp*> ops;

 private:
  using Plans = std::map<std::vector<int64_t>, std::weak_ptr<const PlannedCall>>;

  [[nodiscard]] std::shared_ptr<const SizedProgram> plan(std::span<const int64_t> symbols,
                                                         Plans& plans) const;

  std::vector<Lifetime> lifetimes_;  ///< Of the temporaries.
  std::mutex mutex_;
  std::map<Sizes, std::shared_ptr<const SizedProgram>> by_symbols_;
  Plans plans_;
};

}  // namespace halograd::internal
