// What the GPU schedules share. Each says which thread takes which element by index arithmetic,
// over the same few Vars, so all its storage within a block has a fixed size.
#pragma once

#include <optional>

#include "schedules/lowering/stages.h"
#include "schedules/passes/gpu_passes.h"

namespace halograd::internal::gpu {

inline Var lane() { return {"lane"}; }
inline Var turn() { return {"turn"}; }
inline Var thread() { return {"thread"}; }
inline Var block() { return {"block"}; }

/// For a >= 0 and b > 0, where `b` is the same in all threads. It takes a product and a shift.
std::pair<Expr, Expr> divide(Lowering& lowering, const Expr& a, const Expr& b);

Buffers buffers_of(const Lowering& lowering);

/// The lanes of a vector in this kernel.
int vector_lanes(const Lowering& lowering);

/// Numbers the points of some loops. If loop 0 is one of them, an item has `lanes` of its points.
class Items {
 public:
  Items(Lowering& lowering, AxisSet loops, int lanes);

  [[nodiscard]] AxisSet loops() const { return loops_; }
  [[nodiscard]] int lanes() const { return lanes_; }
  [[nodiscard]] const Expr& count() const { return count_; }

  /// Puts `point` at lane() of the item. What lies beyond the end repeats the last point.
  void place(Point& point, const Expr& item) const;
  [[nodiscard]] Point at(const Expr& item) const;
  /// Whether lane() of the item is no such repetition.
  [[nodiscard]] Expr has(const Expr& item) const;

 private:
  /// The item's number in the loops beyond number `index`, and its position in that one.
  [[nodiscard]] std::pair<Expr, Expr> take_apart(const Expr& item, size_t index) const;

  Lowering* lowering_;
  AxisSet loops_;
  int lanes_;
  std::vector<Expr> extents_;   ///< In items.
  std::vector<Expr> has_more_;  ///< 0 if the loops beyond have one point, and else 1.
  Expr count_;
};

/// What each thread of a launch stores, in terms of the four Vars.
struct Writes {
  std::vector<Expr> position;
  std::vector<Expr> values;
  Expr condition;  ///< Not in terms of lane().
  int lanes = 1;
  Expr turns = 1;  ///< Unrolled if it is a constant.
  /// The loads of all turns are under way at once. The condition must then be the same in each.
  bool reads_first = false;
};

/// One launch.
class Grid {
 public:
  Grid(Expr blocks, int threads) : blocks_(std::move(blocks)), threads_(threads) {}
  /// A thread for each item.
  Grid(Lowering& lowering, const Items& items);

  [[nodiscard]] int threads() const { return threads_; }
  /// The thread's number in the whole grid.
  [[nodiscard]] Expr item() const { return block() * threads_ + thread(); }
  [[nodiscard]] const Halide::LoopLevel& each_block() const { return each_block_; }
  [[nodiscard]] const Halide::LoopLevel& each_thread() const { return each_thread_; }

  /// A copy in shared memory of `values`, over lane(), thread() and block().
  [[nodiscard]] Func shared(const std::vector<Expr>& values, int lanes) const;
  /// Gives `target` an update definition that is this launch. Later targets join the launch.
  void write(Func target, const Writes& writes);

 private:
  Expr blocks_;
  int threads_;
  Halide::LoopLevel each_block_;
  Halide::LoopLevel each_thread_;
  std::optional<Halide::LoopLevel> first_write_;
};

/// Has a Func whose first Var is lane() computed at `level`, as one vector.
void keep_in_registers(Func func, const Halide::LoopLevel& level, int lanes);

/// A Func in the device's memory, with undefined values of the types of `like`.
Func device_array(const std::vector<Expr>& extents, const std::vector<Expr>& like);
std::vector<Expr> extents_of(const Lowering& lowering, AxisSet loops);

/// The output groups that no launch writes yet.
std::vector<std::vector<int>> unwritten_groups(const Lowering& lowering);
/// Writes an output group with a thread for each item. `prepare` may compute more in that thread.
void write_output(Lowering& lowering, const std::vector<int>& group,
                  const std::function<void(const Grid&, const Point&, int lanes)>& prepare = {});
/// Writes the stage's `values` at `writes.position`, and has later expressions read them there.
void write_stage(Lowering& lowering, const Stage& stage, Grid& grid, const Writes& writes);

/// Goes through the kernel's stages in order, and has `reduce` place those of reductions.
/// Invariants are computed where they are used, which costs less than a launch.
void place_stages(Lowering& lowering, const std::function<void(const Stage&)>& reduce);

/// The fallback for any Func: a thread for each point of its pure Vars.
void spread_pure_vars(const Lowering& lowering, Func func);

void schedule_windows(Lowering& lowering);
void schedule_serially(Lowering& lowering);
void schedule_reductions(Lowering& lowering);
void schedule_contraction(Lowering& lowering);
void schedule_scatter(Lowering& lowering);
void schedule_scan(Lowering& lowering);
void schedule_recurrence(Lowering& lowering);

}  // namespace halograd::internal::gpu
