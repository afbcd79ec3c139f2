// Softmax, norms and their gradients: one pass over memory. Each task takes a block of rows through
// all its statistics and outputs while the block is in cache.
#include <algorithm>
#include <bit>

#include "schedules/cpu/schedules.h"
#include "schedules/partition/fused_rows.h"

namespace halograd::internal {
namespace {

using Halide::TailStrategy;
using Place = FusedRows::Place;

constexpr int kMostBlockRows = 256;

/// The transcendentals over all of `loops` that more than one pass over a row needs, as softmax's
/// exponentials are. The inner ones of a chain are left out.
std::vector<NodeId> worth_keeping(const KernelGraph& kernel, const std::vector<Stage>& stages,
                                  AxisSet loops) {
  const Graph& graph = kernel.graph;
  std::vector<std::vector<NodeId>> passes{kernel.values};
  for (const Stage& stage : stages) {
    if (stage.kind != Stage::Kind::Reduce) continue;
    std::vector<NodeId>& terms = passes.emplace_back();
    for (const NodeId id : stage.nodes) terms.push_back(graph[id].args[0]);
  }
  std::map<NodeId, int> uses;
  for (std::vector<NodeId>& pending : passes) {
    std::set<NodeId> seen{kNone};
    while (!pending.empty()) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (!seen.insert(id).second) continue;
      const Node node = graph[id];
      if (!node.is<ir::Map>() || node.axes != loops) continue;
      if (node.primitive() == Primitive::Function) {
        ++uses[id];
      } else {
        pending.insert(pending.end(), node.args.begin(), node.args.end());
      }
    }
  }
  std::vector<NodeId> kept;
  for (const auto& [id, count] : uses) {
    if (count > 1) kept.push_back(id);
  }
  return kept;
}

/// Siblings that belong in different places are parted.
std::vector<Stage> placed_stages(const KernelGraph& kernel, const FusedRows& structure) {
  std::vector<Stage> stages;
  for (const Stage& stage : find_stages(kernel)) {
    std::map<Place, std::vector<NodeId>> by_place;
    for (const NodeId id : stage.nodes) by_place[structure.place(id)].push_back(id);
    for (const auto& [place, nodes] : by_place)
      stages.push_back({stage.kind, stage.axes, stage.over, nodes});
  }
  return stages;
}

class RowSchedule {
 public:
  RowSchedule(Lowering& lowering, const FusedRows& structure)
      : lowering_(lowering),
        kernel_(lowering.kernel()),
        knobs_(lowering.knobs()),
        structure_(structure),
        rows_(structure.rows()),
        all_(structure.rows() | structure.columns()),
        row_loop_(std::countr_zero(rows_)),
        stages_(placed_stages(kernel_, structure)),
        to_keep_(worth_keeping(kernel_, stages_, all_)),
        block_rows_(rows_in_block()) {}

  void build() {
    place_prefetches();
    for (const Stage& stage : stages_) define_unless_after(stage);
    define_row_outputs();
    save_for_later();
    for (const Stage& stage : stages_) {
      if (place(stage) == Place::After) compute_outside_rows(stage);
    }
    for (const std::vector<int>& group : kernel_.output_groups()) {
      const AxisSet loops = kernel_.loops_of(group[0]);
      if (!is_written_in_tasks(loops))
        vectorize_and_spread(lowering_, lowering_.define_output(group), loops, knobs_.lanes);
    }
    schedule_tasks();
  }

 private:
  [[nodiscard]] Place place(const Stage& stage) const { return structure_.place(stage.nodes[0]); }

  [[nodiscard]] bool is_written_in_tasks(AxisSet output) const {
    return output == all_ || (output == rows_ && outer_rows() == 0);
  }

  [[nodiscard]] AxisSet outer_rows() const { return rows_ & ~axis_bit(row_loop_); }
  [[nodiscard]] Expr blocks() const { return ceil_div(lowering_.extent(row_loop_), block_rows_); }

  [[nodiscard]] bool sums_columns() const {
    return std::ranges::any_of(
        stages_, [&](const Stage& stage) { return place(stage) == Place::ColumnSum; });
  }

  /// How many rows hold `elements`.
  [[nodiscard]] Expr rows_holding(Expr elements) const {
    for (const int loop : members(structure_.columns())) elements /= max(1, lowering_.extent(loop));
    return elements;
  }

  [[nodiscard]] Expr rows_in_block() const {
    const Expr rows = clamp(rows_holding(knobs_.row_block_elements),
                            sums_columns() ? knobs_.column_block_rows : 1, kMostBlockRows);
    return outer_rows() == 0 ? rows : max(1, min(rows, lowering_.extent(row_loop_)));
  }

  /// The first pass and the last look a little ahead. The one that has least to do with memory
  /// asks for the next block, if the cache has room for both.
  void place_prefetches() {
    std::vector<Stage*> passes;
    for (Stage& stage : stages_) {
      if (stage.kind == Stage::Kind::Reduce && (stage.axes | stage.over) == all_)
        passes.push_back(&stage);
    }
    passes[0]->prefetches = of_inputs(kernel_, all_, {{0, near_ahead(lowering_)}});
    beside_output_ = of_outputs(kernel_, all_, {{0, near_ahead(lowering_)}});

    const auto tensors = static_cast<int>(passes[0]->prefetches.size() + beside_output_.size());
    const int room = knobs_.l2_bytes / lowering_.real().bytes() / (2 * std::max(tensors, 1));
    const std::vector<Prefetch> next = of_inputs(
        kernel_, all_, {{row_loop_, select(block_rows_ <= rows_holding(room), block_rows_, 0)}});
    const auto column_sum = std::ranges::find(passes, Place::ColumnSum,
                                              [&](const Stage* pass) { return place(*pass); });
    if (!to_keep_.empty()) {
      beside_kept_ = joined(next, of_outputs(kernel_, all_, {}));
    } else if (column_sum != passes.end()) {
      (*column_sum)->prefetches = next;
    } else if (passes.size() > 1) {
      passes[1]->prefetches = joined(next, of_outputs(kernel_, all_, {}));
    } else {
      beside_output_ = joined(beside_output_, next);
    }
  }

  /// The passes read whole vectors of it, which may overhang the row.
  void keep(const std::vector<NodeId>& ids) {
    Point point = Lowering::point(all_);
    point.guard = Lowering::var(0) < lowering_.extent(0);
    point.guarded = 1;
    Func kept("kept");
    std::vector<Expr> values;
    values.reserve(ids.size());
    for (const NodeId id : ids) values.push_back(lowering_.value(id, point));
    values[0] =
        with_prefetches(lowering_, std::exchange(beside_kept_, {}), point, knobs_.lanes, values[0]);
    kept(Lowering::vars(all_)) = Halide::Tuple(values);
    kept.vectorize(Lowering::var(0), knobs_.lanes, TailStrategy::RoundUp);
    lowering_.provide(ids, kept);
    in_block_.push_back(kept);
  }

  void compute_outside_rows(const Stage& stage) {
    if (stage.kind == Stage::Kind::Reduce) return reduce_up_front(lowering_, stage);
    compute_up_front(lowering_, stage);
  }

  void define_unless_after(const Stage& stage) {
    const Place where = place(stage);
    if (where == Place::After) return;
    if (where == Place::Before) return compute_outside_rows(stage);
    const std::vector<NodeId> below = kernel_.graph.reachable(stage.nodes);
    const auto is_needed = [&](NodeId id) { return std::ranges::binary_search(below, id); };
    std::vector<NodeId> needed;
    std::ranges::copy_if(to_keep_, std::back_inserter(needed), is_needed);
    if (!needed.empty()) keep(needed);
    std::erase_if(to_keep_, is_needed);
    if (where == Place::ColumnSum) {
      const Func partials = partial_columns(lowering_, stage, block_rows_, block_);
      lowering_.provide(stage.nodes, Accumulator(lowering_, stage).total(partials, {blocks()}));
      beside_main_.push_back(partials);
    } else if (!contains(stage.axes, 0)) {
      Func values = stage.kind == Stage::Kind::Reduce ? reduce_whole_rows(lowering_, stage)
                                                      : define_map_stage(lowering_, stage);
      lowering_.provide(stage.nodes, values);
      if (stage.axes == axis_bit(row_loop_))
        values.bound_storage(Lowering::var(row_loop_), kMostBlockRows);
      in_block_.push_back(values);
      of_rows_.insert(stage.nodes.begin(), stage.nodes.end());
    }
  }

  void cut_into_blocks(Func output, AxisSet loops) const {
    const std::vector<Var> order = joined(Lowering::vars(loops & ~rows_), {row_, block_});
    output.split(Lowering::var(row_loop_), block_, row_, block_rows_, TailStrategy::GuardWithIf);
    for (const Var& outer : Lowering::vars(outer_rows()))
      output.reorder(block_, outer).fuse(block_, outer, block_);
    output.reorder({order.begin(), order.end()});
  }

  void define_row_outputs() {
    const int width = knobs_.lanes * (has_many_selects(kernel_) ? 1 : knobs_.elementwise_vectors);
    for (const std::vector<int>& group : kernel_.output_groups()) {
      const AxisSet loops = kernel_.loops_of(group[0]);
      if (!is_written_in_tasks(loops)) continue;
      if (loops == rows_) {
        cut_into_blocks(beside_main_.emplace_back(lowering_.define_output(group)), loops);
      } else {
        const Var lane("lane");
        main_ = define_output(lowering_, group, beside_output_, width);
        cut_into_blocks(main_, loops);
        main_.split(Lowering::var(0), vector_loop(), lane, width, TailStrategy::GuardWithIf)
            .vectorize(lane);
      }
    }
  }

  /// Stores for all rows those of their values that are read after the tasks.
  void save_for_later() {
    std::vector<NodeId> pending;
    for (int buffer = 0; buffer < std::ssize(kernel_.values); ++buffer) {
      if (kernel_.values[buffer] != kNone && !is_written_in_tasks(kernel_.loops_of(buffer)))
        pending.push_back(kernel_.values[buffer]);
    }
    std::map<AxisSet, std::vector<NodeId>> saved;
    for (std::set<NodeId> seen; !pending.empty();) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (!seen.insert(id).second) continue;
      const Node node = kernel_.graph[id];
      if (of_rows_.contains(id)) {
        saved[node.axes].push_back(id);
      } else if (structure_.place(id) != Place::ColumnSum) {
        pending.insert(pending.end(), node.args.begin(), node.args.end());
      }
    }
    for (const auto& [loops, nodes] : saved) save(nodes, loops & ~rows_);
  }

  /// The copy is laid out by task. Had it a fused loop of its own, Halide would take the remainder
  /// in that to have any value, and have each task compute all rows.
  void save(const std::vector<NodeId>& nodes, AxisSet inner) {
    const Expr count = max(blocks(), 1);
    const Expr outer = block_ / count;
    Point point = Lowering::point(inner);
    point.at[row_loop_] =
        min((block_ - outer * count) * block_rows_ + row_, lowering_.extent(row_loop_) - 1);
    for (const int loop : members(outer_rows())) point.at[loop] = outer;
    std::vector<Expr> values;
    values.reserve(nodes.size());
    for (const NodeId id : nodes) values.push_back(lowering_.value(id, point));
    Func copy("saved");
    copy(joined(Lowering::vars(inner), {row_, block_})) = Halide::Tuple(values);
    lowering_.compute_whole(copy, inner);
    copy.bound(row_, 0, block_rows_).bound(block_, 0, blocks() * lowering_.size(outer_rows()));
    beside_main_.push_back(copy);

    for (size_t part = 0; part < nodes.size(); ++part) {
      lowering_.provide(nodes[part], [this, copy, inner, part](const Point& at) {
        // Vectors may overhang.
        const auto inside = [&](int loop) {
          return max(min(at.at.at(loop), lowering_.extent(loop) - 1), 0);
        };
        std::vector<Expr> args;
        for (const int loop : members(inner)) args.push_back(inside(loop));
        Expr task = inside(row_loop_) / block_rows_;
        for (const int loop : members(outer_rows())) task += inside(loop) * blocks();
        return parts(copy(joined(args, {inside(row_loop_) % block_rows_, task})))[part];
      });
    }
  }

  void schedule_tasks() {
    main_.parallel(block_).never_partition_all();
    for (Func func : beside_main_) {
      func.parallel(block_).never_partition_all();
      func.compute_with(main_, block_);
    }
    for (Func func : in_block_)
      func.compute_at(main_, block_).store_in(Halide::MemoryType::Stack).never_partition_all();
  }

  Lowering& lowering_;
  const KernelGraph& kernel_;
  const Knobs& knobs_;
  const FusedRows& structure_;
  AxisSet rows_;
  AxisSet all_;
  int row_loop_;  ///< The one that is cut into blocks.
  std::vector<Stage> stages_;
  std::vector<NodeId> to_keep_;
  Expr block_rows_;
  Var block_{"block"};
  Var row_{"row"};

  std::vector<Prefetch> beside_kept_;
  std::vector<Prefetch> beside_output_;
  std::set<NodeId> of_rows_;  ///< The nodes that exist only inside a task.
  Func main_;
  std::vector<Func> beside_main_;
  std::vector<Func> in_block_;
};

}  // namespace

void schedule_fused_rows(Lowering& lowering) {
  const std::optional<FusedRows> structure = FusedRows::match(lowering.kernel());
  if (!structure) throw DefinitionError("its rows cannot be fused");
  RowSchedule(lowering, *structure).build();
}

}  // namespace halograd::internal
