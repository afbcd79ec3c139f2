#include "schedules/tuning/knob_table.h"

#include <algorithm>
#include <bit>

namespace halograd::internal {
namespace {

std::vector<int> doublings(int low, int high) {
  std::vector<int> values;
  for (int value = low; value <= high; value *= 2) values.push_back(value);
  return values;
}

int power_of_two_in(int value, int low, int high) {
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::clamp(value, low, high))));
}

}  // namespace

Knobs default_knobs(const Machine& machine, Arithmetic arithmetic) {
  Knobs knobs{.l1_bytes = machine.l1_bytes, .l2_bytes = machine.l2_bytes};
  const bool has_32_registers = machine.vector_registers >= 32;
  knobs.lanes = machine.vector_bytes / (arithmetic == Arithmetic::F32 ? 4 : 8);
  knobs.task_elements = power_of_two_in(machine.l2_bytes / 64, 8192, 32768);
  knobs.row_block_elements = power_of_two_in(machine.l1_bytes / 16, 1024, 4096);
  knobs.panel_elements = power_of_two_in(machine.l2_bytes / 8, 16384, 131072);
  knobs.band_elements = knobs.panel_elements / 2;
  if (has_32_registers) knobs.tile_rows = 8;
  if (has_32_registers) knobs.dot_columns = 4;
  if (arithmetic == Arithmetic::I64) knobs.tile_rows = 2;
  // In 64 bits unrolling costs more build time than it is worth, and the larger tile would spill.
  if (arithmetic != Arithmetic::F32 || has_32_registers) knobs.depth_unroll = 1;
  return knobs;
}

const std::vector<Knob>& knob_table(std::string_view machine) {
  using enum Pattern;
  const std::vector<Pattern> tiled = {Pattern::Contraction, SplitContraction, Winograd, Phases};
  const std::vector<Pattern> chunked = {Pattern::Contraction, SplitContraction};
  const std::vector<Pattern> memory_bound = {Elementwise,  Window,  RowFused, RowReduce,
                                             ColumnReduce, Scatter, Scan,     Recurrence};
  const std::vector<Pattern> vectorized = {Elementwise, Window,       RowFused,
                                           RowReduce,   ColumnReduce, Scatter,
                                           Scan,        Recurrence,   Pattern::OwnSchedule};
#define KNOB(member) #member, &Knobs::member
  // clang-format off
  static const std::vector<Knob> kOfCpu = {
      {KNOB(lanes), vectorized, doublings(2, 16)},
      {KNOB(elementwise_vectors), {Elementwise, RowFused, RowReduce, ColumnReduce}, doublings(1, 8)},
      {KNOB(accumulators), {Window, RowFused, RowReduce, ColumnReduce, Scan}, doublings(2, 8)},
      {KNOB(task_elements), memory_bound, doublings(1024, 262144)},
      {KNOB(row_block_elements), {RowFused}, doublings(256, 65536)},
      {KNOB(column_block_rows), {RowFused}, doublings(1, 128)},
      {KNOB(column_register_rows), {ColumnReduce}, doublings(1, 16)},
      {KNOB(tile_rows), tiled, {1, 2, 4, 6, 8, 12, 14}},
      {KNOB(tile_vectors), tiled, {1, 2, 3, 4}},
      {KNOB(depth_unroll), tiled, doublings(1, 8)},
      {KNOB(dot_columns), {Dots}, {1, 2, 3, 4, 6}},
      {KNOB(block_columns), tiled, doublings(64, 1024)},
      {KNOB(block_elements), chunked, doublings(4096, 1048576)},
      {KNOB(panel_elements), chunked, doublings(4096, 262144)},
      {KNOB(block_order), tiled, {0, 1}, {"across", "down"}},
      {KNOB(max_splits), {SplitContraction}, doublings(2, 64)},
      {KNOB(algorithm), {Winograd}, {0, 1}, {"winograd", "direct"}},
      {KNOB(winograd_rows), {Winograd}, doublings(16, 256)},
      {KNOB(winograd_block), {Winograd}, doublings(32, 256)},
      {KNOB(winograd_depth), {Winograd}, doublings(16, 256)},
      {KNOB(band_elements), {Depthwise}, doublings(4096, 262144)},
      {KNOB(autoscheduler), {PlainHalide}, {1, 2, 3}, {kAutoschedulers.begin(), kAutoschedulers.end()}},
      {KNOB(autoschedule_tasks), {PlainHalide}, doublings(2, 64)},
      {KNOB(typical_size), {PlainHalide}, doublings(16, 1024)},
  };
  static const std::vector<Knob> kOfDevices = {
      {KNOB(block_threads), {Elementwise, Window, RowFused, RowReduce, ColumnReduce, Scatter, Scan, Recurrence, Fallback}, doublings(64, 512)},
      {KNOB(item_vectors), {Elementwise, RowFused, RowReduce, ColumnReduce}, doublings(1, 4)},
      {KNOB(thread_vectors), {RowFused, RowReduce, ColumnReduce}, doublings(1, 32)},
      {KNOB(resident_blocks), {RowReduce, ColumnReduce, SplitContraction}, doublings(128, 8192)},
      {KNOB(thread_rows), chunked, {4, 8}},
      {KNOB(thread_columns), chunked, {4, 8}},
  };
  // clang-format on
#undef KNOB
  return machine.starts_with("cpu") ? kOfCpu : kOfDevices;
}

const char* conflict_among(const Knobs& knobs) {
  // A wider load would reach beyond the planner's copies of a broadcast value.
  if (knobs.lanes * std::max(knobs.elementwise_vectors, knobs.accumulators) > kSplatLength) {
    return "lanes times elementwise_vectors, and times accumulators, must be at most 64";
  }
  if (knobs.tile_rows * knobs.tile_vectors > 32) {
    return "tile_rows times tile_vectors must be at most 32";
  }
  return nullptr;
}

const std::vector<std::string>& retired_words() {
  static const std::vector<std::string> kWords = {};
  return kWords;
}

bool Knob::affects(Pattern pattern) const { return std::ranges::count(patterns, pattern) != 0; }

std::string Knob::word(size_t choice) const {
  return words.empty() ? std::to_string(values[choice]) : words[choice];
}

}  // namespace halograd::internal
