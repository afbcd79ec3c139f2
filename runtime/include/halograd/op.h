// Ops by name: calls, derivatives and shapes. <halograd/ops.h> has a typed function for each.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "halograd/internal/argument_view.h"
#include "halograd/sym.h"
#include "halograd/tensor.h"

namespace halograd {

namespace internal {
struct LoadedOp;
}  // namespace internal

/// A parameter of a typed function, as in `mul(x, 0.5)`. It points to its tensor, so do not keep
/// it.
struct TensorOrNumber : internal::ArgumentView {
  TensorOrNumber() = default;
  TensorOrNumber(const Tensor& tensor) : ArgumentView(tensor) {}
  template <std::integral T>
  TensorOrNumber(T number)
      : ArgumentView(
            static_cast<std::conditional_t<std::same_as<T, bool>, bool, int64_t>>(number)) {}
  template <std::floating_point T>
  TensorOrNumber(T number) : ArgumentView(static_cast<double>(number)) {}
};

/// One argument of an op, with T standing for its tensors.
template <class T>
struct ArgumentOf {
  /// Left out: absent if the argument is optional, and else its default.
  ArgumentOf() = default;
  ArgumentOf(std::nullopt_t) {}
  ArgumentOf(const T& tensor) : tensors{tensor}, given(true) {}
  ArgumentOf(std::vector<T> list) : tensors(std::move(list)), given(true) {}
  template <class Number>
    requires std::is_arithmetic_v<Number>
  ArgumentOf(Number number) : numbers{Sym(number)}, given(true) {}
  ArgumentOf(const Sizes& list) : numbers(list.begin(), list.end()), given(true) {}
  ArgumentOf(std::vector<Sym> list) : numbers(std::move(list)), given(true) {}
  ArgumentOf(DType value) : dtype(value), given(true) {}
  template <class Value>
  ArgumentOf(const std::optional<Value>& value)
      : ArgumentOf(value ? ArgumentOf(*value) : ArgumentOf()) {}

  std::vector<T> tensors;
  std::vector<Sym> numbers;
  std::optional<DType> dtype;
  bool given = false;
};

using Argument = ArgumentOf<Tensor>;
using Arguments = std::vector<Argument>;
using SpecArguments = std::vector<ArgumentOf<TensorSpec>>;

/// One entry for each of an op's arguments or outputs, each a list of tensors. A slot is empty for
/// an attribute and for whatever is absent, and holds one tensor unless the argument is a list.
using Slots = std::vector<Tensors>;
/// Laid out as Slots. What is left out counts as false.
using SlotFlags = std::vector<std::vector<bool>>;

/// The result of shape inference.
struct Inference {
  std::vector<std::optional<TensorSpec>> outputs;  ///< Empty where an output is masked off.
  std::vector<std::string> constraints;            ///< What the symbols must satisfy.
};

/// A list of op calls with no data, in an order in which they can run.
struct HG_API Trace {
  struct Value {
    int id = -1;  ///< Into `values`; -1 for an absent tensor.
  };
  enum class Kind : uint8_t {
    Op,
    /// The gradient of each tensor among an op's arguments. Op::trace_vjp() gives none of these.
    Vjp,
    Full,
    // Views, which rearrange or convert their first argument.
    Permute,
    Reshape,
    Expand,
    Narrow,
    Convert,
  };
  struct Call {
    /// A registered op, or one of full, permute, reshape, expand, narrow and _to_copy.
    std::string op;
    std::vector<ArgumentOf<Value>> arguments;
    std::vector<Value> results;
    Kind kind = Kind::Op;
    std::vector<Value> outputs, cotangents;  ///< Of the op, for a Vjp.

    [[nodiscard]] bool is_view() const { return kind >= Kind::Permute; }
  };

  std::vector<TensorSpec> values;
  std::vector<std::vector<Value>> inputs, outputs, grad_outputs;  ///< Laid out as Slots.
  std::vector<Call> calls;
  std::vector<std::vector<Value>> results;

  [[nodiscard]] std::string text() const;
  /// Runs the calls. The trace must have been made with numbers for all sizes.
  [[nodiscard]] Slots run(const Slots& input_tensors, const Slots& output_tensors,
                          const Slots& grad_output_tensors) const;
};

class HG_API Op {
 public:
  /// A user's op hides the library's of the same name, which "halograd::name" still finds. The
  /// error for an unknown name suggests similar ones.
  static Op find(std::string_view name);
  /// Sorted by name.
  static std::vector<Op> all();

  [[nodiscard]] const std::string& name() const;
  /// As in ATen's schemas.
  [[nodiscard]] std::string signature() const;
  [[nodiscard]] std::vector<std::string> argument_names() const;
  [[nodiscard]] std::vector<std::string> output_names() const;
  [[nodiscard]] std::vector<DType> dtypes() const;
  [[nodiscard]] bool is_differentiable() const;

  /// Runs the op, and records it on the tape if an argument requires a gradient.
  Tensors operator()(const Arguments& arguments) const;
  /// Runs the op into the caller's tensors, which may be inputs too. Undefined ones are not
  /// computed.
  void call_into(const Arguments& arguments, const Tensors& outputs) const;

  /// The gradients of the arguments. A missing output gradient counts as zero.
  [[nodiscard]] Slots vjp(const Arguments& arguments, const Slots& outputs,
                          const Slots& grad_outputs, const SlotFlags& stop_gradients = {}) const;
  /// The tangents of the outputs. A missing tangent counts as zero.
  [[nodiscard]] Slots jvp(const Arguments& arguments, const Slots& outputs,
                          const Slots& tangents) const;
  /// The names of the arguments and outputs whose values vjp() reads. For the rest a shape will do.
  [[nodiscard]] std::vector<std::string> saved_for_vjp(const Arguments& arguments,
                                                       const SlotFlags& stop_gradients = {}) const;

  /// The outputs' shapes and dtypes, by the rule that real calls use. Arguments that do not affect
  /// them may be left out.
  [[nodiscard]] Inference infer(const SpecArguments& arguments) const;
  /// The composite VJP as a list of calls.
  [[nodiscard]] Trace trace_vjp(const SpecArguments& arguments,
                                const SlotFlags& stop_gradients = {}) const;

  /// Internal.
  explicit Op(const internal::LoadedOp& loaded) : loaded_(&loaded) {}
  [[nodiscard]] const internal::LoadedOp& loaded() const { return *loaded_; }
  void call(std::initializer_list<internal::ArgumentView> arguments, Tensor* outputs,
            size_t output_count) const;

 private:
  const internal::LoadedOp* loaded_;
};

/// Registers the ops of a pack that halograd_add_ops built, and gives them. A pack is native code.
HG_API std::vector<Op> load_pack(const std::string& path);

}  // namespace halograd
