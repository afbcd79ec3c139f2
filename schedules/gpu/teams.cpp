#include "schedules/gpu/teams.h"

#include <bit>

#include "schedules/partition/gpu_forms.h"

namespace halograd::internal::gpu {
namespace {

/// The exponent of the next power of two.
Expr bits_for(const Expr& count) { return 32 - count_leading_zeros(max(count, 1) - 1); }

Expr shifted_up(const Expr& value, const Expr& bits) {
  return value << Halide::cast<uint32_t>(bits);
}
Expr shifted_down(const Expr& value, const Expr& bits) {
  return value >> Halide::cast<uint32_t>(bits);
}

int bits_of_block(const Knobs& knobs) {
  return std::countr_zero(static_cast<unsigned>(knobs.block_threads));
}

Expr member_bits(const Knobs& knobs, const Expr& items, const Expr& terms, bool along_terms) {
  // Neighbours that read at least a cache line together.
  constexpr int kLineBits = 3;
  constexpr int kWarpBits = 5;
  const Expr wanted = bits_for(ceil_div(terms, knobs.thread_vectors));
  if (along_terms) return min(max(wanted, min(bits_for(terms), kLineBits)), bits_of_block(knobs));
  return min(wanted, bits_of_block(knobs) - min(bits_for(items), kWarpBits));
}

Expr splits_for(const Knobs& knobs, const Expr& groups, const Expr& turns) {
  return max(1, min(knobs.resident_blocks / max(groups, 1), turns / knobs.thread_vectors));
}

}  // namespace

Teams::Teams(Lowering& lowering, Items items, const Expr& terms, bool along_terms, bool may_split)
    : lowering_(lowering),
      items_(std::move(items)),
      along_terms_(along_terms),
      member_bits_(
          lowering.once(member_bits(lowering.knobs(), items_.count(), terms, along_terms))),
      team_bits_(lowering.once(bits_of_block(lowering.knobs()) - member_bits_)),
      groups_(lowering.once(ceil_div(items_.count(), shifted_up(1, team_bits_)))),
      splits_(may_split ? lowering.once(splits_for(lowering.knobs(), groups_,
                                                   shifted_down(terms, member_bits_)))
                        : Expr(1)),
      turns_(lowering.once(ceil_div(terms, shifted_up(splits_, member_bits_)))),
      grid_(lowering.once(groups_ * splits_), lowering.knobs().block_threads) {}

Expr Teams::split() const {
  if (is_const(splits_)) return 0;
  return promise_clamped(divide(lowering_, block(), groups_).first, 0, splits_ - 1);
}

Expr Teams::member() const {
  return along_terms_ ? thread() & (shifted_up(1, member_bits_) - 1)
                      : shifted_down(thread(), team_bits_);
}

Expr Teams::item() const {
  const Expr team = along_terms_ ? shifted_down(thread(), member_bits_)
                                 : thread() & (shifted_up(1, team_bits_) - 1);
  return shifted_up(block() - split() * groups_, team_bits_) + team;
}

Expr Teams::term(const Expr& in_turn) const {
  return shifted_up(in_turn * splits_ + split(), member_bits_) + member();
}

Func Teams::gather(const Accumulator& accumulator, const Func& values, const Expr& first,
                   const Expr& count, const Expr& step) {
  const auto of_member = [&](const Expr& other) {
    const Expr distance = (other - member()) * (along_terms_ ? 1 : shifted_up(1, team_bits_));
    return parts(values(lane(), thread() + distance, block()));
  };
  const std::vector<Var> args{lane(), thread(), block()};
  const Halide::RDom others(1, count - 1, "member");
  Func combined("combined");
  combined(args) = Halide::Tuple(of_member(first));
  combined(args) =
      Halide::Tuple(accumulator.combine(parts(combined(args)), of_member(first + others * step)));
  Func shared = grid_.shared(parts(combined(args)), lanes());
  keep_in_registers(combined, Halide::LoopLevel(shared, thread()), lanes());
  return shared;
}

std::vector<Expr> Teams::reduce(const Stage& stage, int term_lanes, const Step& step) {
  const Accumulator accumulator(lowering_, stage);
  const std::vector<Var> args{lane(), thread(), block()};
  const Halide::RDom in_turn(0, turns_, "term");
  Func running("running");
  running(args) = accumulator.start(Lowering::point(stage.axes | stage.over));
  running(args) = Halide::Tuple(step(running(args), term(in_turn)));

  std::vector<Expr> own = parts(running(args));
  if (term_lanes > 1) {
    const auto pair_from = [&](int first) {
      return accumulator.combine(parts(running(first, thread(), block())),
                                 parts(running(first + 1, thread(), block())));
    };
    own = accumulator.combine(pair_from(0), pair_from(2));
  }
  const Func shared = grid_.shared(own, lanes());
  keep_in_registers(running, Halide::LoopLevel(shared, thread()), std::max(lanes(), term_lanes));

  // Two rounds, each over about the root of the team's size, need fewer barriers than a tree.
  const Expr columns = lowering_.once(shifted_up(1, member_bits_ / 2));
  const Expr rows = lowering_.once(shifted_up(1, member_bits_ - member_bits_ / 2));
  const Func halfway = gather(accumulator, shared, member() & (columns - 1), rows, columns);
  const Func total = gather(accumulator, halfway, 0, columns, 1);
  return parts(total(lanes() > 1 ? Expr(lane()) : Expr(0), thread(), block()));
}

std::vector<Expr> Teams::reduce(const Stage& stage, const Items& terms) {
  return reduce(stage, terms.lanes(), [&](const Halide::FuncRef& running, const Expr& index) {
    Point there = point();
    terms.place(there, index);
    std::vector<Expr> after = Accumulator(lowering_, stage).step(running, there).as_vector();
    for (size_t part = 0; part < after.size(); ++part)
      after[part] = select(terms.has(index), after[part], parts(running)[part]);
    return after;
  });
}

void deliver(Lowering& lowering, const Stage& stage, Teams& teams, const std::vector<Expr>& values,
             bool is_last) {
  const KernelGraph& kernel = lowering.kernel();
  const std::vector<std::vector<int>> groups = unwritten_groups(lowering);
  const auto fits = [&](const std::vector<int>& group) {
    return kernel.loops_of(group[0]) == stage.axes;
  };
  Point point = teams.point();
  if (!is_last || !std::ranges::all_of(groups, fits) || !is_read_in_place(kernel, stage.axes)) {
    return write_stage(lowering, stage, teams.grid(),
                       {point.along(stage.axes), values, teams.leads(), teams.lanes()});
  }
  lowering.provide(stage.nodes, values);
  for (const std::vector<int>& group : groups) {
    teams.grid().write(lowering.declare_output(group),
                       {lowering.position(group[0], point), lowering.results(group, point),
                        teams.leads(), teams.lanes()});
  }
}

void combine_splits(Lowering& lowering, const Stage& stage, const Func& partials,
                    const Expr& splits, bool is_last) {
  Teams teams(lowering, Items(lowering, stage.axes, 1), splits, false, false);
  const auto add_split = [&](const Halide::FuncRef& running, const Expr& split) {
    const std::vector<Expr> at = joined(teams.point().along(stage.axes), {min(split, splits - 1)});
    std::vector<Expr> after =
        Accumulator(lowering, stage).combine(parts(running), parts(partials(at)));
    for (size_t part = 0; part < after.size(); ++part)
      after[part] = select(split < splits, after[part], parts(running)[part]);
    return after;
  };
  deliver(lowering, stage, teams, teams.reduce(stage, 1, add_split), is_last);
}

}  // namespace halograd::internal::gpu
