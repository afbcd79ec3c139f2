// Builds a program: a list of op calls and views, with no data.
#pragma once

#include <utility>

#include "runtime/shapes/bound_call.h"

namespace halograd::internal {

using Value = Trace::Value;
using Values = std::vector<Value>;
using TraceArguments = std::vector<ArgumentOf<Value>>;

/// Appends calls to a trace, and infers the shape of each result.
class Tracer {
 public:
  Value input(TensorSpec spec);
  /// By value, since further calls move the others.
  [[nodiscard]] TensorSpec spec(Value value) const { return trace.values[value.id]; }
  [[nodiscard]] SpecArguments specs(const TraceArguments& arguments) const;

  Values call(const LoadedOp& op, TraceArguments arguments);
  Values call(const std::string& library_op, TraceArguments arguments) {
    return call(find_library_op(library_op), std::move(arguments));
  }
  /// The same tensor as another value.
  Value alias(Value value) {
    return add(Trace::Kind::Reshape, {value, spec(value).shape}, spec(value));
  }
  Value permute(Value value, const Sizes& dims);
  Value reshape(Value value, const std::vector<Sym>& shape);
  Value expand(Value value, const std::vector<Sym>& shape);
  Value narrow(Value value, int dim, const Sym& start, const Sym& length);
  Value convert(Value value, DType dtype);
  Value full(const TensorSpec& result, const Sym& number);
  /// Undoes broadcasting, and converts.
  Value sum_to(Value value, const TensorSpec& target);

  /// The gradients by parameter and entry, as one call. They are none unless `wanted`.
  std::vector<Values> vjp(const Trace::Call& call, const Values& cotangents,
                          const SlotFlags& wanted);

  /// A block is a part of a large computation. Its values are cheaper to compute again than to
  /// keep.
  int new_block() { return block_count_++; }
  [[nodiscard]] bool has_blocks() const { return block_count_ > 0; }
  [[nodiscard]] int block() const { return block_; }
  [[nodiscard]] int block_of(Value value) const { return value.id < 0 ? kNone : blocks_[value.id]; }
  [[nodiscard]] int block_of(const Trace::Call& call) const;

  /// While it lives, new values belong to a block, or to none.
  class InBlock {
   public:
    InBlock(Tracer& tracer, int block)
        : tracer_(tracer), outer_(std::exchange(tracer.block_, block)) {}
    InBlock(const InBlock&) = delete;
    InBlock& operator=(const InBlock&) = delete;
    ~InBlock() { tracer_.block_ = outer_; }

   private:
    Tracer& tracer_;
    int outer_;
  };

  Trace trace;

 private:
  Value add(Trace::Kind kind, TraceArguments arguments, TensorSpec result);

  std::vector<int> blocks_;  ///< By value.
  int block_ = kNone;
  int block_count_ = 0;
};

}  // namespace halograd::internal
