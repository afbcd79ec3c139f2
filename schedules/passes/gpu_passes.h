// The lowering passes between a GPU schedule and Halide's back ends.
#pragma once

#include <set>
#include <string>

#include "Halide.h"

namespace halograd::internal::gpu {

/// The f32 elements of the widest load.
constexpr int kQuad = 4;

/// A Func with this prefix has a part for each thread, which stays in registers across barriers.
constexpr const char* kPrivatePrefix = "private_";

/// The calls that stand for an atomic update, as the whole value of a store.
constexpr const char* kAtomicAdd = "hg_atomic_add";
constexpr const char* kAtomicMax = "hg_atomic_max";

// What the back ends get in place of calls of these names is said in
// schedules/passes/device_source.cpp.
constexpr const char* kFromHalf = "hg_from_f16";
constexpr const char* kToHalf = "hg_to_f16";

/// The names of some of a kernel's buffers.
struct Buffers {
  /// These hold f32, f16 or bf16, as their `type` says.
  std::set<std::string> of_any_format;
  /// If kQuad divides `inner_extent`, each vector of these is an aligned quad of dimension 0.
  std::set<std::string> in_quads;
  Halide::Expr inner_extent;
};

/// Leaves vectors only in loads and stores, where they are as wide as the addresses allow.
Halide::Internal::Stmt split_into_lanes(const Halide::Internal::Stmt& body, const Buffers& buffers);

/// Keeps IEEE arithmetic, atomics, barriers and private storage from what the back end would do.
Halide::Internal::Stmt fit_to_backend(const Halide::Internal::Stmt& body, bool is_cuda);

/// Adds those two.
void add_passes(Halide::Pipeline& pipeline, const Buffers& buffers, bool is_cuda);

/// The module's host code, which launches `source` through the kernel's context.
Halide::Module launcher(const Halide::Module& module, const std::string& source);

}  // namespace halograd::internal::gpu
