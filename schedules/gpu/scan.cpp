// Running sums, in f64. A thread takes a short chunk of a line. What precedes it comes from the
// sums of chunks, which are scanned in groups of about the root of their number.
#include <bit>

#include "schedules/gpu/grid.h"

namespace halograd::internal::gpu {
namespace {

using Halide::cast;
using Halide::RDom;

constexpr int kChunk = 8;

Expr added(const Expr& a, const Expr& b) { return wrapping(a, b, std::plus()); }

/// A thread for each of `parts` parts of each line.
struct Shares {
  Shares(Lowering& lowering, const Items& lines, const Expr& parts, bool along_lines)
      : count(lowering.once(lines.count() * parts)),
        grid(lowering.once(ceil_div(count, lowering.knobs().block_threads)),
             lowering.knobs().block_threads) {
    const Expr item = min(grid.item(), count - 1);
    if (along_lines) {
      std::tie(line, part) = divide(lowering, item, parts);
    } else {
      std::tie(part, line) = divide(lowering, item, lines.count());
    }
    line = promise_clamped(line, 0, lines.count() - 1);
    part = promise_clamped(part, 0, parts - 1);
  }

  [[nodiscard]] Expr is_inside() const { return grid.item() < count; }

  Expr count;
  Grid grid;
  Expr line, part;
};

class Scan {
 public:
  explicit Scan(Lowering& lowering)
      : lowering_(lowering),
        group_(lowering.kernel().output_groups()[0]),
        id_(lowering.kernel().values[group_[0]]),
        node_(lowering.graph()[id_]),
        along_(std::countr_zero(node_.over)),
        length_(lowering.extent(along_)),
        lines_(lowering, node_.axes & ~node_.over, 1),
        chunks_(lowering.once(ceil_div(length_, kChunk))),
        group_size_(lowering.once(1 << cast<uint32_t>((32 - count_leading_zeros(chunks_)) / 2))),
        groups_(lowering.once(ceil_div(chunks_, group_size_))) {}

  void define() {
    const Func within = within_groups(sums_of_chunks());
    const Func before = before_groups(within);

    Shares shares(lowering_, lines_, chunks_, along_ == 0);
    const auto [group, in_group] = divide(lowering_, shares.part, group_size_);
    const Expr zero = FloatPolicy::constant(within.type(), 0);
    const Expr carry =
        added(before(shares.line, group),
              select(in_group > 0, within(shares.line, max(shares.part - 1, 0)), zero));
    const Func running = scan_chunk(shares, carry);
    const Expr step = shares.part * kChunk + turn();
    Point point = point_at(shares, step);
    lowering_.provide({id_}, std::vector<Expr>{running(turn(), thread(), block())});
    shares.grid.write(lowering_.declare_output(group_),
                      {lowering_.position(group_[0], point), lowering_.results(group_, point),
                       shares.is_inside() && step < length_, 1, kChunk});
  }

 private:
  [[nodiscard]] Point point_at(const Shares& shares, const Expr& step) const {
    Point point = lines_.at(shares.line);
    const Expr clamped = min(step, length_ - 1);
    point.at[along_] = promise_clamped(
        node_.as<ir::Scan>().reversed ? length_ - 1 - clamped : clamped, 0, length_ - 1);
    return point;
  }

  /// The running sums of a thread's chunk, by turn(), from `carry` on if that is defined. Those
  /// beyond the line's end are never used.
  Func scan_chunk(const Shares& shares, const Expr& carry) {
    Point point = point_at(shares, shares.part * kChunk + turn());
    Expr term = lowering_.value(node_.args[0], point);
    term = cast(term.type().with_bits(64), term);
    Func running("running");
    running(turn(), thread(), block()) =
        carry.defined() ? select(turn() == 0, added(carry, term), term) : term;
    const RDom step(1, kChunk - 1, "step");
    running(step, thread(), block()) =
        added(running(step - 1, thread(), block()), running(step, thread(), block()));
    running.compute_at(shares.grid.each_thread())
        .store_in(Halide::MemoryType::Register)
        .bound(turn(), 0, kChunk)
        .unroll(turn());
    running.update().unroll(step);
    return running;
  }

  /// By line and chunk.
  Func sums_of_chunks() {
    Shares shares(lowering_, lines_, chunks_, along_ == 0);
    const Expr sum = scan_chunk(shares, {})(kChunk - 1, thread(), block());
    Func sums = device_array({lines_.count(), chunks_}, {sum});
    shares.grid.write(sums, {{shares.line, shares.part}, {sum}, shares.is_inside()});
    return sums;
  }

  /// Turns them into running sums that start anew with each group.
  Func within_groups(Func sums) {
    const int threads = lowering_.knobs().block_threads;
    const Expr count = lowering_.once(lines_.count() * groups_);
    RDom r({{1, group_size_ - 1}, {0, threads}, {0, lowering_.once(ceil_div(count, threads))}});
    const auto [group, unbounded] = divide(lowering_, r[2] * threads + r[1], lines_.count());
    r.where(group * group_size_ + r[0] < chunks_);
    const Expr line = promise_clamped(unbounded, 0, lines_.count() - 1);
    const auto chunk = [&, first = group * group_size_](const Expr& index) {
      return unsafe_promise_clamped(first + index, 0, chunks_ - 1);
    };
    sums(line, chunk(r[0])) = added(sums(line, chunk(r[0] - 1)), sums(line, chunk(r[0])));
    sums.update(1).allow_race_conditions().gpu_blocks(r[2]).gpu_threads(r[1]);
    return sums;
  }

  /// By line and group, the sum of all earlier groups.
  Func before_groups(const Func& within) {
    Shares shares(lowering_, lines_, groups_, false);
    const std::vector<Var> args{lane(), thread(), block()};
    RDom earlier(0, groups_, "group");
    earlier.where(earlier < shares.part);
    Func sum("sum");
    sum(args) = FloatPolicy::constant(within.type(), 0);
    sum(args) = added(sum(args), within(shares.line, (earlier + 1) * group_size_ - 1));
    keep_in_registers(sum, shares.grid.each_thread(), 1);
    Func before = device_array({lines_.count(), groups_}, {sum(args)});
    shares.grid.write(before, {{shares.line, shares.part}, {sum(args)}, shares.is_inside()});
    return before;
  }

  Lowering& lowering_;
  std::vector<int> group_;
  NodeId id_;
  Node node_;
  int along_;
  Expr length_;
  Items lines_;
  Expr chunks_, group_size_, groups_;
};

}  // namespace

void schedule_scan(Lowering& lowering) { Scan(lowering).define(); }

}  // namespace halograd::internal::gpu
