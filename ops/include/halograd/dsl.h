// The language that ops are written in. docs/dsl.md is its reference.
#pragma once

#include <functional>
#include <initializer_list>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "halograd/math.h"

namespace halograd::dsl {

/// The place of a call in the source, for error messages. Callers leave it out.
struct Where {
  struct Here {};
  Where(Here /*unused*/ = {}, const char* in_file = __builtin_FILE(),
        int at_line = __builtin_LINE())
      : file(in_file), line(at_line) {}
  const char* file;
  int line;
};

class Axis;
class Input;
struct Dim;
struct Index;

/// An expression over named axes. Arithmetic lines axes up by name.
class Tensor {
 public:
  Tensor(double constant);
  Tensor(int constant);
  Tensor(bool constant);

  /// Reads this tensor at other positions. An index taken from a tensor is checked first.
  [[nodiscard]] Tensor at(const std::vector<Index>& indices, Where where = {}) const;
  /// As above, but gives `fill` wherever an index is out of range.
  [[nodiscard]] Tensor at(const std::vector<Index>& indices, const Tensor& fill,
                          Where where = {}) const;

  /// Internal.
  static Tensor from_node(int node);
  [[nodiscard]] int node() const { return node_; }

 private:
  Tensor() = default;
  int node_ = -1;
};

/// An expression of sizes and attributes only. It is evaluated once a call, in double or int64.
using Scalar = Tensor;

/// A number that the caller passes.
class Attribute : public Scalar {
 public:
  Attribute(const Scalar& value, int parameter) : Scalar(value), parameter_(parameter) {}
  [[nodiscard]] Scalar given() const;
  /// Values for the generated checks to try.
  Attribute& examples(const std::vector<double>& values);
  /// Has it count in type promotion: a floating number makes the call floating.
  Attribute& promotes();
  /// Lets it have a fraction beside integer tensors, which their arithmetic drops.
  Attribute& truncates();

  [[nodiscard]] int parameter() const { return parameter_; }

 private:
  int parameter_;
};

/// A list of integers that the caller passes.
class Integers {
 public:
  Integers(int parameter, bool pair) : parameter_(parameter), pair_(pair) {}
  /// Entries past the end are 0, except that a pair given as one number repeats it.
  Scalar operator[](int entry) const;
  [[nodiscard]] Scalar length() const;
  /// Lists for the generated checks to try.
  Integers& examples(const std::vector<std::vector<double>>& lists);

  [[nodiscard]] int parameter() const { return parameter_; }

 private:
  int parameter_;
  bool pair_;
};

/// A dimension, or a run of dimensions, that tensors share.
class Axis {
 public:
  explicit Axis(int id, bool whole = true) : id_(id), whole_(whole) {}

  [[nodiscard]] Scalar size() const;
  /// The extent of one dimension of a run, counted from the end if negative; 1 if there is none.
  [[nodiscard]] Scalar size(int dim) const;
  [[nodiscard]] Scalar rank() const;
  /// The position along this axis.
  [[nodiscard]] Tensor index() const;

  /// Fixes the extent, which the inputs must then have.
  void set_size(const Scalar& extent) const;
  /// Fixes the rank and the extents of a run.
  void set_sizes(const Integers& extents) const;
  /// Has a call with more dimensions than the run takes count as unsupported, and not as invalid.
  [[nodiscard]] Axis limited() const;

  /// The dimension of this run that `dim` names, counted from the end if negative.
  [[nodiscard]] Axis pick(const Attribute& dim) const;
  /// The dimensions of this run that `dims` names. All, if it is absent, or empty with a default.
  [[nodiscard]] Axis pick(const Integers& dims) const;
  /// Each dimension i for which `inputs[i]` is passed. They must be declared one after another.
  [[nodiscard]] Axis pick(const std::vector<Input>& inputs) const;
  /// A new dimension of size 1, at `dim`. The inputs declared so far lack it.
  [[nodiscard]] Axis insert(const Attribute& dim) const;
  /// In a shape: this run with `other` in the place of the picked dimensions, or in front if those
  /// lie apart.
  [[nodiscard]] Dim with(const Axis& other) const;
  /// What pick() left.
  [[nodiscard]] Axis rest() const { return Axis(id_, false); }

  [[nodiscard]] int id() const { return id_; }
  [[nodiscard]] std::vector<int> ids() const;

 private:
  int id_;
  bool whole_;
};
using Axes = std::vector<Axis>;

struct Index {
  Axis axis;
  Tensor position;
};

/// An entry of a shape: an axis, `outer * inner`, `run.with(axis)`, `ones(axis)` or
/// `keep_dims(axis, flag)`.
struct Dim {
  Dim(const Axis& axis) : axes{axis} {}
  Axes axes;
  bool as_ones = false;
  bool replaces = false;
  std::optional<Scalar> keep_dims;
};
using Shape = std::vector<Dim>;

/// One dimension that is `outer` groups of `inner` entries. In an output the two may be runs.
Dim operator*(const Axis& outer, const Axis& inner);
Dim operator*(Dim outer, const Axis& inner);
/// The dimensions of `axis`, each with size 1.
Dim ones(const Axis& axis);
/// The rest() of a run. If `flag` is true, the picked dimensions stay too, with size 1.
Dim keep_dims(const Axis& run, const Scalar& flag);

/// The dtype of an argument as it is passed, or that of the call.
class DTypeOf {
 public:
  explicit DTypeOf(int parameter) : parameter_(parameter) {}

  [[nodiscard]] Scalar is(const DTypeOf& other) const;
  [[nodiscard]] Scalar is_floating() const;
  [[nodiscard]] Scalar is_bool() const;
  [[nodiscard]] Scalar is_unsigned() const;
  [[nodiscard]] Scalar bits() const;

 private:
  int parameter_;
};

/// A tensor argument.
class Input : public Tensor {
 public:
  Input(const Tensor& value, int slot) : Tensor(value), slot_(slot) {}

  /// Makes it optional.
  Input& or_else(double fill);
  /// Lets it have fewer dimensions than its shape, and dimensions of size 1.
  Input& broadcasts();
  /// Gives it no derivative: asking for one is an error.
  Input& constant();
  /// Lets it be f32 while the other inputs are f16 or bf16. In an op that promotes, it is not
  /// rounded to 16 bits if it has one element.
  Input& may_be_wider();
  /// Lets it have any dtype, which is converted to that of the other inputs.
  Input& converts();
  /// Has it be i8, or u8, whatever the other inputs are. It counts as reals, with no derivative.
  Input& int8();
  Input& uint8();
  /// Lets indices be i32.
  Input& may_be_int32();
  /// Lets indices or a mask be u8.
  Input& may_be_bytes();
  /// Replaces its shape, where that depends on a variant declared later. Call it before any use.
  void set_shape(const Shape& shape);
  /// The range from which the generated checks draw its values.
  Input& domain(double low, double high);
  /// Has the generated checks draw its values from [0, limit).
  Input& indexes(const Scalar& limit);
  [[nodiscard]] Scalar given() const;
  [[nodiscard]] DTypeOf dtype() const;
  /// As it is passed, before any broadcasting.
  [[nodiscard]] Scalar rank() const;

  [[nodiscard]] int slot() const { return slot_; }

 private:
  int slot_;
};

/// A tensor argument that the op changes in place.
class State : public Input {
 public:
  explicit State(const Input& input) : Input(input) {}
  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): a chain must stay a State.
  State& or_else(double fill);
  State& may_be_wider();
  State& domain(double low, double high);
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)
  void update(const Tensor& value) const;
};

/// A result.
class Output : public Tensor {
 public:
  Output(const Tensor& value, int slot) : Tensor(value), slot_(slot) {}

  /// Orders its dimensions in memory as `input` does.
  Output& layout_like(const Input& input);
  /// Gives it the dtype of `input`, if that is passed. A bool result takes only u8.
  Output& dtype_like(const Input& input);
  /// Makes it f32 where the inputs are f16 or bf16.
  Output& wide();
  /// Computes and returns it only if `wanted` is true.
  Output& only_if(const Scalar& wanted);
  /// Joins the results for all entries of a tensor list along a picked dimension.
  Output& joined_along(const Axis& axis);
  /// Gives it no derivative.
  Output& constant();

  [[nodiscard]] int slot() const { return slot_; }

 private:
  int slot_;
};

/// An argument or a result of a registered op, inside a composite rule.
class Operand {
 public:
  Operand(std::nullopt_t);
  Operand(double constant);
  Operand(int constant);
  Operand(bool constant);
  /// An input, an output, a cotangent or a Scalar; not an expression of tensors.
  Operand(const Tensor& value);
  Operand(const Integers& list);
  /// The first `length` of `entries`.
  static Operand list(const std::vector<Scalar>& entries, const std::optional<Scalar>& length = {});

  /// Another output of the call that gave this result.
  Operand operator[](int output) const;
  /// With the last two dimensions swapped.
  [[nodiscard]] Operand t() const;

  /// Internal.
  struct Fields {
    int kind = 0;
    int index = -1;
    int output = 0;
    bool transposed = false;
    std::vector<int> numbers;
    int length = -1;
  } fields;

 private:
  Operand() = default;
};

/// Calls a registered op in a composite rule, and gives its first output.
Operand call(const std::string& op, const std::vector<Operand>& arguments);

/// Which dtypes an op takes beside f16, bf16, f32 and f64.
enum class Also : unsigned char { Int64 = 1, Integers, IntegersAndBool };
/// The dtype of the result for integer and bool inputs.
enum class Gives : unsigned char { Same, Int64, Float32 };

/// ATen's conventions for the strides of a result.
enum class Strides : unsigned char {
  AsDefined,  ///< See Output::layout_like().
  RowMajor,
  ChannelsLast,
  Elementwise,  ///< The order of dimensions on which the inputs agree; the first has priority.
  ElementwiseReversed,  ///< The same, but the last has priority.
  LikeFirst,            ///< As empty_like() of the first input.
  LikeSecond,
  Image,        ///< Channels-last if an input looks so, and else row-major.
  Convolution,  ///< As Image, where a sequence counts as an image of one row.
  Padded,       ///< As Image. But if the second argument only crops, as a clone of a view.
  Stacked,      ///< A view of the inputs joined as by Image, along the second argument.
  Indexed,      ///< Elementwise, over the indices and the dimensions that they leave.
};

/// Declares an op. Arguments and outputs take the order in which they are declared.
class Op {
 public:
  static constexpr int kAnyRank = 64;

  Axis axis(const std::string& name);
  Axis axis(const std::string& name, const Scalar& extent);
  /// A run of `min_rank` to `max_rank` dimensions.
  Axis axes(const std::string& name, int min_rank = 0, int max_rank = kAnyRank);
  /// A run with as many dimensions as `other`, and extents of its own.
  Axis axes_like(const std::string& name, const Axis& other);
  /// An axis of another extent that exists whenever `source` does.
  Axis resized(const Axis& source, const Scalar& extent);

  Input input(const std::string& name, const Shape& shape);
  /// An int64 tensor.
  Input indices(const std::string& name, const Shape& shape);
  /// A bool tensor.
  Input mask(const std::string& name, const Shape& shape);
  State state(const std::string& name, const Shape& shape);
  /// A tensor of one element, read as a number.
  Attribute item(const std::string& name);
  /// Turns the tensor arguments declared so far into lists. The body describes one entry.
  void for_each_entry();

  Attribute real(const std::string& name, std::optional<double> fallback = {});
  Attribute integer(const std::string& name, std::optional<int> fallback = {});
  Attribute optional_real(const std::string& name);
  Attribute optional_integer(const std::string& name);
  /// An integer for random numbers. From PyTorch it is drawn from the generator.
  Attribute seed(const std::string& name);
  Attribute flag(const std::string& name, std::optional<bool> fallback = {});
  Integers integers(const std::string& name);
  Integers integers(const std::string& name, std::initializer_list<int> fallback);
  Integers optional_integers(const std::string& name);
  /// ATen's int[2]: two numbers, or one for both.
  Integers pair(const std::string& name);
  Integers pair(const std::string& name, std::initializer_list<int> fallback);
  /// ATen's bool[count]: which outputs a backward op is to compute. All, by default.
  Integers output_mask(const std::string& name, int count);
  /// An optional dtype, to which the inputs are converted first. Gives whether it is passed.
  Scalar dtype(const std::string& name);
  /// A flag with kernels of its own for each value. The body runs once for each.
  bool variant(const std::string& name, std::optional<bool> fallback = {});
  /// Likewise, an integer in [0, choices).
  int choice(const std::string& name, int choices, std::optional<int> fallback = {});
  /// Likewise, one of `words`, which C and C++ pass by its position.
  std::string choice(const std::string& name, const std::vector<std::string>& words,
                     const std::optional<std::string>& fallback = {});

  /// An output with the shape of the first input that has the same axes.
  Output output(const std::string& name, const Tensor& value, Where where = {});
  Output output(const std::string& name, const Shape& shape, const Tensor& value, Where where = {});
  /// An output stated in other registered ops.
  Output composite_output(const std::string& name, const Shape& shape, const Operand& value);

  /// Refuses calls for which `condition` is false. Each "{}" shows the next of `values`.
  void require(const Scalar& condition, const std::string& argument, const std::string& message,
               const std::vector<Scalar>& values = {});
  /// Likewise, for calls that make sense but are beyond the op. The error's kind is Unsupported.
  void supports(const Scalar& condition, const std::string& argument, const std::string& message,
                const std::vector<Scalar>& values = {});
  /// Likewise, for a position or a dimension. The error's kind is IndexOutOfRange.
  void require_in_range(const Scalar& condition, const std::string& argument,
                        const std::string& message, const std::vector<Scalar>& values = {});
  /// Refuses calls in which `when` is true and some element of `condition` is false.
  void require_all(const Tensor& condition, const std::string& argument, const std::string& message,
                   const Scalar& when = true);
  /// Refuses calls with an index outside [-limit, limit), and counts negative ones from the end.
  Tensor wrapped(const Input& indices, const Scalar& limit);
  void takes(Also dtypes, Gives result = Gives::Same);
  /// As takes(), but without the floating dtypes.
  void takes_only(Also dtypes);
  /// What the dtype of the call is.
  DTypeOf dtype();
  Scalar is_floating();
  Scalar is_bool();
  Scalar is_16_bit_float();
  /// The epsilon of the type that the call is computed in.
  Scalar epsilon();
  /// Names an ATen overload of another name, such as "max.dim", that this op computes for PyTorch.
  void serves(const std::string& overload);
  /// The strides of its results where it serves ATen. They are else row-major, or Elementwise if
  /// the op is.
  void aten_strides(Strides convention);
  /// As require() and supports(), but only where it serves ATen, which refuses such calls.
  void aten_requires(const Scalar& condition, const std::string& argument,
                     const std::string& message);
  void aten_supports(const Scalar& condition, const std::string& argument,
                     const std::string& message);
  /// Lets inputs differ in dtype, by ATen's rules of promotion.
  void promotes();

  /// The gradient that arrives for `output`.
  Tensor cotangent(const Output& output);
  /// States the gradient of `input`, instead of having it derived.
  void gradient(const Input& input, const Tensor& value, Where where = {});
  /// States the gradient of `input` in other registered ops, for higher orders and traces.
  void composite_gradient(const Input& input, const Operand& value);
  /// Builds no kernels for the VJP and the JVP, which then run as calls of other registered ops.
  void composite_derivatives();
  /// Has the forward pass keep `value` for the gradient, however large it is.
  void save(const Tensor& value, Where where = {});
  /// Has the gradient compute `value` again, whatever that costs.
  void recompute(const Tensor& value, Where where = {});
  /// In a backward op: `given` is the value of the forward expression `value`.
  void known(const Tensor& value, const Tensor& given);
  /// In a backward op: a forward input that is not passed, and whose value is not needed.
  Tensor unknown(const Shape& shape);
};

Tensor operator+(const Tensor& a, const Tensor& b);
Tensor operator-(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, const Tensor& b);
/// Rounds down if both sides are integers.
Tensor operator/(const Tensor& a, const Tensor& b);
Tensor operator%(const Tensor& a, const Tensor& b);
Tensor operator-(const Tensor& a);
Tensor operator<(const Tensor& a, const Tensor& b);
Tensor operator<=(const Tensor& a, const Tensor& b);
Tensor operator>(const Tensor& a, const Tensor& b);
Tensor operator>=(const Tensor& a, const Tensor& b);
Tensor operator==(const Tensor& a, const Tensor& b);
Tensor operator!=(const Tensor& a, const Tensor& b);
Tensor operator&&(const Tensor& a, const Tensor& b);
Tensor operator||(const Tensor& a, const Tensor& b);
Tensor operator!(const Tensor& a);

Tensor select(const Tensor& condition, const Tensor& if_true, const Tensor& if_false);
/// NaN wins, and a tie shares the gradient.
Tensor minimum(const Tensor& a, const Tensor& b);
Tensor maximum(const Tensor& a, const Tensor& b);
Tensor lerp(const Tensor& from, const Tensor& to, const Tensor& weight);
Tensor to_real(const Tensor& x);
/// Rounds toward zero. NaN and what int64 cannot hold give an integer beyond every axis.
Tensor to_integer(const Tensor& x);

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Scalar size(const Axes& axes);
Tensor sum(const Tensor& x, const Axes& over, Where where = {});
Tensor mean(const Tensor& x, const Axes& over, Where where = {});
/// NaN wins, and ties share the gradient.
Tensor max(const Tensor& x, const Axes& over, Where where = {});
Tensor min(const Tensor& x, const Axes& over, Where where = {});
/// With four or more zeros among the terms, its derivatives above the third order are too small.
Tensor product(const Tensor& x, const Axes& over, Where where = {});
/// `payload` where `key` has its first maximum, or its last NaN. Later axes vary fastest.
Tensor at_max(const Tensor& key, const Tensor& payload, const Axes& over, Where where = {});

/// Running sums along one dimension.
Tensor cumulative_sum(const Tensor& x, const Axis& along, Where where = {});

/// The end of its axis at which a scan begins.
enum class From : unsigned char { Start, End };
/// The state after each step along one dimension. `body` gives it from the previous one, point by
/// point. `initial` is a number, or a tensor without that axis.
Tensor scan(const Axis& along, const Tensor& initial,
            const std::function<Tensor(const Tensor&)>& body, From from = From::Start,
            Where where = {});
/// Likewise, with several states.
std::vector<Tensor> scan(const Axis& along, const std::vector<Tensor>& initial,
                         const std::function<std::vector<Tensor>(const std::vector<Tensor>&)>& body,
                         From from = From::Start, Where where = {});

/// Along `result`, the first positions of `along` by `keys`, with NaN largest. Stable if it is all.
Tensor sorted_positions(const Tensor& keys, const Axis& along, const Axis& result,
                        const Scalar& descending, Where where = {});

/// What a scatter does about an index from a tensor that is out of range.
enum class Outside : unsigned char { Refused, Dropped };
/// Adds each of `terms` at its `indices`, in row-major order of the axes `over`, which the result
/// lacks.
Tensor scatter_sum(const Tensor& terms, const std::vector<Index>& indices, const Axes& over,
                   Outside outside = Outside::Refused, Where where = {});
/// Likewise, but keeps the largest term. Without terms that is -infinity, or -1 for integers, which
/// also takes the place of a smaller one.
Tensor scatter_max(const Tensor& terms, const std::vector<Index>& indices, const Axes& over,
                   Outside outside = Outside::Refused, Where where = {});
/// `base`, but with each term at its indices. Of several that meet, the last along `over` stays.
Tensor scatter_over(const Tensor& base, const Tensor& terms, const std::vector<Index>& indices,
                    const Axes& over, Where where = {});

struct Moments {
  Tensor mean;
  Tensor variance;  ///< Divides by the count.
};
/// Stays accurate when the mean dwarfs the spread. The sums run over `x` times `scale`, a power of
/// two that can keep them from overflowing.
Moments moments(const Tensor& x, const Axes& over, const Tensor& scale = 1);

/// The input position that `tap` of the window at `position` covers.
Tensor window(const Axis& position, const Axis& tap, const Scalar& stride, const Scalar& padding,
              const Scalar& dilation);

/// The tangent of `x`, inside a tangent rule.
Tensor d(const Tensor& x);
/// Gives `value` a forward rule of its own, which must be linear in the tangents. Returns `value`.
/// An input, a value that has a rule, and one whose rule takes `d(value)` keep their tangents: then
/// only the result has the rule.
Tensor with_tangent(const Tensor& value, const Tensor& rule);
/// The derived gradient of `x`, given the gradient of `y`.
Tensor pullback(const Tensor& y, const Tensor& cotangent, const Tensor& x);

/// Internal.
bool register_op(const char* name, void (*body)(Op&), const char* file, int line) noexcept;

}  // namespace halograd::dsl

#include "halograd/words.h"

/// Defines an op. The body that follows describes it through `op`.
#define HG_OP(name)                                                              \
  static void hg_define_##name(::halograd::dsl::Op& op);                         \
  [[maybe_unused]] static const bool hg_registered_##name =                      \
      ::halograd::dsl::register_op(#name, hg_define_##name, __FILE__, __LINE__); \
  static void hg_define_##name(::halograd::dsl::Op& op)
