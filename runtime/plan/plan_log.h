// What planning puts into a plan, for `halograd explain`.
#pragma once

#include <utility>

#include "runtime/plan/block_cuts.h"

namespace halograd::internal {

class Fit;

/// While it lives, it is told of what this thread plans.
class PlanLog {
 public:
  struct Entry {
    const LoadedOp* op = nullptr;
    const Kernel* kernel = nullptr;  ///< Null for the start of a phase that runs in blocks.
    int64_t bytes = 0;         ///< That the kernel touches, or of a block's largest temporary.
    int64_t copied_bytes = 0;  ///< To give the kernel the layout and the dtype that it needs.
    bool is_in_block = false;
    std::vector<Cut> cuts;
  };

  PlanLog() : outer_(std::exchange(current_, this)) {}
  PlanLog(const PlanLog&) = delete;
  PlanLog& operator=(const PlanLog&) = delete;
  ~PlanLog() { current_ = outer_; }

  static PlanLog* current() { return current_; }

  /// Leaves out what is planned while it lives, as it seldom runs or repeats what was told.
  class Pause {
   public:
    explicit Pause(bool pauses = true)
        : log_(pauses ? std::exchange(current_, nullptr) : current_) {}
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause() { current_ = log_; }

   private:
    PlanLog* log_;
  };

  void add_kernel(const Fit& fit);
  void begin_blocks(const Geometry& geometry, const Cuts& chosen);
  void end_blocks() { is_in_block_ = false; }

  std::vector<Entry> entries;

 private:
  static inline thread_local PlanLog* current_ = nullptr;

  PlanLog* outer_;
  bool is_in_block_ = false;
};

}  // namespace halograd::internal
