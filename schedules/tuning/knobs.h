// The numbers that schedules are tuned by. knob_table.cpp has their defaults and their ranges.
// A knob may change the order of a sum, but must not make it depend on the number of threads.
#pragma once

#include <array>

namespace halograd::internal {

inline constexpr std::array kAutoschedulers = {"Mullapudi2016", "Adams2019", "Li2018"};

struct Knobs {
  bool operator==(const Knobs&) const = default;

  // One core's caches. No table sets these.
  int l1_bytes = 0;
  int l2_bytes = 0;

  int autoscheduler = 0;        ///< From 1, one of kAutoschedulers instead of the author's choice.
  int autoschedule_tasks = 16;  ///< The parallelism that it aims for.
  int typical_size = 64;        ///< What it tunes for, where the author gives no size.

  int lanes = 8;                  ///< Elements in one vector register.
  int elementwise_vectors = 2;    ///< Vectors for each turn of an elementwise loop.
  int accumulators = 4;           ///< Independent vector sums, to hide the latency of an add.
  int task_elements = 16384;      ///< Elements for one task of a memory-bound loop.
  int row_block_elements = 2048;  ///< Rows are fused in blocks of this size, which stay in L1.
  int column_block_rows = 16;     ///< Fewest rows behind one partial column sum.
  int column_register_rows = 4;   ///< Rows that a column sum adds up in registers.
  int tile_rows = 6;              ///< A contraction's register tile has this many rows...
  int tile_vectors = 2;           ///< ...of this many vectors.
  int depth_unroll = 4;           ///< Terms of the sum for each turn of the tile's loop.
  int dot_columns = 3;            ///< Columns that a few rows meet at once, in dot products.
  int block_columns = 256;        ///< Columns of the result for one task of a contraction.
  int block_elements = 131072;    ///< Elements of the result for that task.
  int panel_elements = 65536;     ///< Elements of the packed operand that it keeps in L2.
  int block_order = 0;            ///< Successive tasks go across the result, or with 1 down it.
  int max_splits = 16;
  int algorithm = 0;          ///< With 1, the direct convolution runs in place of Winograd's.
  int winograd_rows = 64;     ///< Squares for one task of Winograd's convolution.
  int winograd_block = 64;    ///< Channels and features for one task of its filter's gradient...
  int winograd_depth = 64;    ///< ...and the squares that this transforms at once.
  int band_elements = 65536;  ///< Of the padded rows that a depthwise convolution keeps.

  // On a GPU.
  int block_threads = 256;     ///< A power of two. Contractions always have 256.
  int item_vectors = 2;        ///< Vectors of results that a thread of an elementwise pass takes.
  int thread_vectors = 4;      ///< Vectors of terms that a thread takes before more share a sum.
  int resident_blocks = 1024;  ///< Blocks that fill the device. Sums are split to reach it.
  int thread_rows = 4;         ///< A thread's share of a contraction's tile has this many rows...
  int thread_columns = 4;      ///< ...and columns, in f32.
};

}  // namespace halograd::internal
