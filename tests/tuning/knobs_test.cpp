#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "schedules/tuning/tuning.h"

using namespace halograd::internal;
using Catch::Matchers::StartsWith;

namespace {

const Machine kMachine{.name = "cpu/avx2/amd/23/49", .vector_bytes = 32};

Tuning tuning_with(const std::vector<std::string>& texts) {
  std::vector<TuningTable> tables;
  tables.reserve(texts.size());
  for (const std::string& rows : texts)
    tables.push_back(parse_tuning_table("halograd tuning 1\n" + rows, "t"));
  return Tuning(tables, {"old_pattern", "old_knob", "lanes=32"});
}

/// The knobs of a fused-rows kernel in the VJP of `norm`, with a table for each of `texts`.
Knobs knobs_with(const std::vector<std::string>& texts, ShapeClass shapes = ShapeClass::Large) {
  KernelJob job{.name = "norm_vjp",
                .arithmetic = Arithmetic::F32,
                .op = "norm",
                .pass = "vjp",
                .shapes = shapes};
  job.graph.pattern = Pattern::RowFused;
  return tuning_with(texts).knobs_for(job, kMachine);
}

}  // namespace

TEST_CASE("defaults follow the target and the caches") {
  Machine wide = kMachine;
  wide.vector_bytes = 64;
  wide.l1_bytes *= 2;
  const Knobs usual = default_knobs(kMachine, Arithmetic::F32);
  CHECK(usual.lanes == 8);
  CHECK(default_knobs(wide, Arithmetic::F64).lanes == 8);
  CHECK(default_knobs(wide, Arithmetic::F32).row_block_elements == 2 * usual.row_block_elements);
  CHECK(knobs_with({}) == usual);
}

TEST_CASE("a row for something else changes nothing") {
  for (const std::string key :
       {"cpu/avx512 * * f32 *", "cpu/avx2/amd/2 * * f32 *", "cpu nor * f32 *",
        "cpu norm/forward * f32 *", "cpu * scan f32 *", "cpu * * f64 *", "cpu * * f32 small"}) {
    INFO(key);
    CHECK(knobs_with({key + " lanes=2"}) == knobs_with({}));
  }
  CHECK(knobs_with({"cpu * * f32 * tile_rows=1"}) == knobs_with({}));
  CHECK(knobs_with({"cpu * * f32 large lanes=2"}, ShapeClass::Any) == knobs_with({}));
}

TEST_CASE("a narrower row goes before a wider one, and a later table before both") {
  const std::vector<std::string> keys = {"cpu * * f32 *",     "cpu/avx2/amd * * f32 *",
                                         "cpu * * f32 large", "cpu * fused_rows f32 *",
                                         "cpu norm * f32 *",  "cpu norm/vjp * f32 *"};
  for (size_t at = 1; at < keys.size(); ++at) {
    INFO(keys[at]);
    const std::string wide = keys[at - 1] + " lanes=2 accumulators=8\n";
    const std::string narrow = keys[at] + " lanes=4\n";
    CHECK(knobs_with({narrow + wide}).lanes == 4);
    CHECK(knobs_with({narrow + wide}).accumulators == 8);
    CHECK(knobs_with({narrow, wide}).lanes == 2);
    CHECK(knobs_with({wide + keys[at] + " lanes=default"}).lanes == 8);
  }
}

TEST_CASE("bad knobs give the row's place") {
  const auto check = [](const std::string& row, const std::string& cause) {
    CHECK_THROWS_WITH(knobs_with({row}), StartsWith("t:2: error: " + cause));
  };
  check("cpu/arm64 mm rows f32 * lanes=2", "the pattern 'rows' is none of elementwise");
  check("cpu mm * f32 * lane=2", "the knob 'lane' is none of lanes");
  check("cpu mm scan f32 * lane=2", "the knob 'lane' is none of lanes");
  check("cpu mm * f32 * lanes=3", "lanes cannot be '3', only 2, 4, 8, 16 or default");
  check("cpu * * f32 * lanes=16 accumulators=8\ncpu norm * f32 * task_elements=1024",
        "for norm_vjp, lanes times");
}

TEST_CASE("a device has rows and knobs of its own") {
  const Machine cuda{.name = "cuda"};
  KernelJob job{.name = "mm", .arithmetic = Arithmetic::F32, .op = "mm", .pass = "forward"};
  job.graph.pattern = Pattern::Contraction;
  const Tuning tuning =
      tuning_with({"cuda mm * f32 * thread_rows=8\nopencl * * f32 * thread_columns=8\ncpu * * f32 "
                   "* tile_rows=1"});
  Knobs expected = default_knobs(cuda, job.arithmetic);
  expected.thread_rows = 8;
  CHECK(tuning.knobs_for(job, cuda) == expected);
  CHECK(tuned_part(expected, cuda, job.arithmetic) == " thread_rows=8");
  CHECK(knobs_with({"cuda * * f32 * block_threads=64"}) == knobs_with({}));

  CHECK_THROWS_WITH(tuning_with({"opencl * * f32 * lanes=2"}),
                    "t:2: error: the knob 'lanes' is only for the CPU");
  CHECK_THROWS_WITH(tuning_with({"cpu * * f32 * block_threads=64"}),
                    "t:2: error: the knob 'block_threads' is only for cuda and opencl");
  CHECK(tuning_with({"cuda * * f16 * warps=4"}).warnings() ==
        "t:2: warning: warps is ignored: the dtype is none of f32, f64, i64\n");
}

TEST_CASE("what only an earlier release had is ignored, with a warning") {
  const std::string rows =
      "cpu * * f32 * old_knob=7 task_elements=1024\n"
      "cpu * fused_rows f32 * lanes=32 tile_rows=2\n"
      "cpu * old_pattern f32 * lanes=2\n";
  CHECK(knobs_with({rows}) == knobs_with({"cpu * * f32 * task_elements=1024"}));
  CHECK(knobs_with({rows}).task_elements == 1024);
  CHECK(tuning_with({rows}).warnings() ==
        "t:2: warning: old_knob is ignored: this halograd no longer has old_knob\n"
        "t:3: warning: lanes is ignored: this halograd no longer has lanes=32\n"
        "t:3: warning: tile_rows is ignored: fused_rows has no such knob\n"
        "t:4: warning: lanes is ignored: this halograd no longer has old_pattern\n");
}

TEST_CASE("a kernel's shape class follows from its extents") {
  const auto of_matmul = [](int64_t n, int64_t k, int64_t m) {
    const Kernel kernel{.loops = std::vector<Loop>(3),
                        .buffers = {{.dims = {2, 4}}, {.dims = {1, 2}}, {.dims = {1, 4}}}};
    return shape_class(kernel, [&](int loop) { return std::array{n, k, m}.at(loop); });
  };
  CHECK(of_matmul(128, 128, 128) == ShapeClass::Small);
  CHECK(of_matmul(0, 0, 0) == ShapeClass::Small);
  CHECK(of_matmul(10, 1024, 1024) == ShapeClass::Narrow);
  CHECK(of_matmul(4096, 4096, 16) == ShapeClass::Skinny);
  CHECK(of_matmul(1 << 30, 1 << 30, 1 << 30) == ShapeClass::Large);
}
