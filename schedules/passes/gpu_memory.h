// Loads and stores of a kernel's arguments, whose alignment and format only the call knows.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "schedules/passes/gpu_passes.h"

namespace halograd::internal::gpu {

class Arguments {
 public:
  using Expr = Halide::Expr;
  using Stmt = Halide::Internal::Stmt;

  explicit Arguments(Buffers buffers) : buffers_(std::move(buffers)) {}

  /// Whether load() and store() can take the elements at all `indices` at once.
  static bool is_quad(Halide::Type element, const std::vector<Expr>& indices);

  /// One element, or a quad as a vector. Indices and values must be cheap to repeat.
  Expr load(const Halide::Parameter& buffer, const std::vector<Expr>& indices);
  Stmt store(const Halide::Parameter& buffer, const std::vector<Expr>& indices,
             const std::vector<Expr>& values);

  /// Has the host code look at the buffers first.
  [[nodiscard]] Stmt with_facts(Stmt body) const;

 private:
  [[nodiscard]] bool has_format(const Halide::Parameter& buffer) const;
  Expr format(const Halide::Parameter& buffer);
  /// Whether the indices are those of one aligned vector.
  Expr is_whole(const Halide::Parameter& buffer, const std::vector<Expr>& indices);

  /// On the host: whether the buffer's strides and sizes make every vector whole.
  [[nodiscard]] Expr is_always_whole(const Halide::Parameter& buffer) const;

  Buffers buffers_;
  std::map<std::string, Halide::Parameter> used_;
};

}  // namespace halograd::internal::gpu
