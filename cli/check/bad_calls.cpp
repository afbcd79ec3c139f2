#include "cli/check/bad_calls.h"

#include <algorithm>

#include "cli/check/placement.h"
#include "cli/check/reference.h"
#include "runtime/tensor/strided.h"

namespace halograd::check {
namespace {

using namespace internal;

class Spoiler {
 public:
  explicit Spoiler(const Sample& sample)
      : sample_(sample), op_(sample.op.loaded()), call_(sample.bind()) {}

  std::vector<BadCall> all() {
    for (parameter_ = 0; parameter_ < op_.parameters.size(); ++parameter_) {
      spoil_presence_and_kind();
      spoil_dim_and_selector();
      const Slot* slot = sample_.slot_of(parameter_);
      if (slot == nullptr || own().tensors.empty()) continue;
      spoil_dtype(*slot);
      spoil_rank(*slot);
      spoil_extents(*slot);
      spoil_indices(*slot);
      spoil_list();
      spoil_device(*slot);
    }
    return std::move(calls_);
  }

 private:
  [[nodiscard]] const ArgumentOf<Array>& own() const { return sample_.arguments[parameter_]; }
  [[nodiscard]] const Array& tensor() const { return own().tensors[0]; }

  void add(const std::string& fault, ArgumentOf<Array> argument) {
    calls_.push_back({op_.parameters[parameter_].name + " " + fault, sample_.arguments});
    calls_.back().arguments[parameter_] = std::move(argument);
  }

  void add_tensor(const std::string& fault, DType dtype, const Sizes& shape) {
    ArgumentOf<Array> argument = own();
    argument.tensors[0] = Array(dtype, shape);
    add(fault + " " + argument.tensors[0].spec().text(), argument);
  }

  void spoil_presence_and_kind() {
    const Parameter& parameter = op_.parameters[parameter_];
    if (!parameter.optional && !parameter.has_default) add("left out", {});
    if (parameter.kind == ParameterKind::Tensor) {
      add("as a dtype", DType::F32);
      return;
    }
    add("as a tensor", Array(DType::F32, {2}));
    if (parameter.kind != ParameterKind::Real) add("as a fraction", 0.5);
  }

  void spoil_dim_and_selector() {
    const auto index = static_cast<int>(parameter_);
    for (const AxisInfo& axis : sample_.variant.axes) {
      if (axis.picked_by != index || axis.pickers > 0) continue;
      const Binding& entry = call_.entries[0];
      const int64_t rank =
          std::max<int64_t>(std::ssize(entry.extents(axis.whole)) +
                                std::ssize(entry.extents(sample_.variant.axes[axis.whole].picked)),
                            1);
      add("past the last dimension", rank);
      add("before the first dimension", -rank - 1);
    }
    const auto selector = std::find(op_.selectors.begin(), op_.selectors.end(), index);
    if (selector != op_.selectors.end() &&
        op_.parameters[parameter_].kind == ParameterKind::Integer) {
      add("past its choices", op_.variants.back().selection[selector - op_.selectors.begin()] + 1);
      add("below its choices", -1);
    }
  }

  /// The other inputs that are given.
  [[nodiscard]] std::vector<const Slot*> peers(const Slot& slot) const {
    std::vector<const Slot*> found;
    for (const Slot& other : sample_.variant.slots) {
      if (&other != &slot && call_.entries[0].input(other) != nullptr) found.push_back(&other);
    }
    return found;
  }

  void spoil_dtype(const Slot& slot) {
    const std::vector<const Slot*> others = peers(slot);
    const bool must_agree = !op_.promotes && !slot.converts &&
                            std::any_of(others.begin(), others.end(), [](const Slot* other) {
                              return other->type == ValueType::Real && !other->converts;
                            });
    // As in ATen, an index with no elements may have any dtype.
    if (slot.type == ValueType::Real ? must_agree : !tensor().cells.empty()) {
      add_tensor("of the wrong dtype,", tensor().dtype == DType::F64 ? DType::F32 : DType::F64,
                 tensor().shape);
    }
  }

  void spoil_rank(const Slot& slot) {
    int least = 0;
    int most = 0;
    for (const Term& term : slot.shape) {
      const AxisInfo& axis = sample_.variant.axes[term.axes[0]];
      const bool is_half = term.kind == Term::Kind::Replaced ||
                           (term.axes.size() == 1 && (axis.picked != kNone || axis.whole != kNone));
      least += term.kind == Term::Kind::Product ? 1 : is_half ? 0 : axis.min_rank;
      most += term.kind == Term::Kind::Product ? 1 : is_half ? kMaxRank : axis.max_rank;
    }
    if (most < kMaxRank)
      add_tensor("with too many dimensions,", tensor().dtype, Sizes(most + 1, 1));
    if (least > 0 && !slot.broadcasts)
      add_tensor("with too few dimensions,", tensor().dtype, Sizes(least - 1, 1));
  }

  /// The dimension of the input's own shape that is just `wanted`, if its extent is 2 or more.
  [[nodiscard]] std::optional<size_t> dimension_of(const Slot& slot, const DimRef& wanted) const {
    const Placement placed = call_.entries[0].placement(slot);
    const std::vector<Sym>& shape = call_.entries[0].input(slot)->shape;
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      const std::vector<DimRef>& parts = placed[placed.size() - shape.size() + dim];
      if (parts.size() == 1 && parts[0].axis == wanted.axis && parts[0].index == wanted.index &&
          shape[dim].integer() > 1)
        return dim;
    }
    return {};
  }

  /// Whether something other than the slot fixes the extent of `dim`.
  [[nodiscard]] bool is_fixed(const Slot& slot, const DimRef& dim) const {
    const AxisInfo& axis = sample_.variant.axes[dim.axis];
    if (axis.extent != kNone || axis.sized_by != kNone) return true;
    for (const Slot& output : sample_.variant.slots) {
      if (output.joined_along != kNone && call_.entries.size() > 1 &&
          output.joined_along != dim.axis)
        return true;
    }
    const std::vector<const Slot*> others = peers(slot);
    return std::any_of(others.begin(), others.end(),
                       [&](const Slot* other) { return dimension_of(*other, dim).has_value(); });
  }

  void spoil_extents(const Slot& slot) {
    if (call_.entries[0].entry() != 0) return;
    for (const std::vector<DimRef>& parts : call_.entries[0].placement(slot)) {
      if (parts[0].axis == kNone) continue;
      const std::optional<size_t> dim = dimension_of(slot, parts[0]);
      if (!dim || !is_fixed(slot, parts[0])) continue;
      Sizes shape = tensor().shape;
      ++shape[*dim];
      add_tensor("with an extent too long,", tensor().dtype, shape);
      // An extent of 1 may broadcast.
      shape[*dim] -= 2;
      if (shape[*dim] > 1) add_tensor("with an extent too short,", tensor().dtype, shape);
    }
  }

  void spoil_indices(const Slot& slot) {
    for (const IndexCheck& check : sample_.variant.index_checks) {
      if (check.argument != slot.name || check.limit == kNone || tensor().cells.empty()) continue;
      for (const double index : {-1.0, call_.entries[0].evaluate(check.limit).real(), 0x1p40}) {
        ArgumentOf<Array> argument = own();
        argument.tensors[0].strides = row_major_strides(tensor().shape);
        argument.tensors[0].cells.back().value = index;
        add("with the index " + Sym(index).text(), argument);
        calls_.back().is_reported_later = checks_a_device();
        if (Reference().indices_are_in_range(op_, calls_.back().arguments)) calls_.pop_back();
      }
    }
  }

  void spoil_device(const Slot& slot) {
    const auto has_elements = [&](const Slot* other) {
      return sample_.arguments[other->parameter].tensors[0].cells.size() > 1;
    };
    if (!checks_a_device() || !has_elements(&slot) ||
        std::ranges::none_of(peers(slot), has_elements))
      return;
    ArgumentOf<Array> argument = own();
    argument.tensors[0].on_cpu = true;
    add("on the CPU", argument);
  }

  void spoil_list() {
    const Parameter& parameter = op_.parameters[parameter_];
    if (!parameter.list) return;
    if (!parameter.optional) add("as an empty list", Arrays{});
    for (size_t other = 0; other < op_.parameters.size(); ++other) {
      if (other == parameter_ || !op_.parameters[other].list ||
          sample_.arguments[other].tensors.empty())
        continue;
      ArgumentOf<Array> longer = own();
      longer.tensors.push_back(tensor());
      add("longer than the other lists", longer);
      return;
    }
  }

  const Sample& sample_;
  const LoadedOp& op_;
  const BoundCall call_;
  size_t parameter_ = 0;
  std::vector<BadCall> calls_;
};

}  // namespace

std::vector<BadCall> bad_calls(const Sample& sample) { return Spoiler(sample).all(); }

std::string spoil_one(Arrays& arrays, Random& random) {
  std::vector<Array*> defined;
  for (Array& array : arrays) {
    if (array.defined) defined.push_back(&array);
  }
  if (defined.empty()) return "";
  Array& array = *random.pick(defined);
  const std::string right = array.spec().text();
  DType dtype = array.dtype;
  Sizes shape = array.shape;
  if (random.one_in(4)) {
    dtype = dtype == DType::F64 ? DType::F32 : DType::F64;
  } else if (shape.empty() || random.one_in(4)) {
    shape.push_back(random.between(1, 2));
  } else {
    int64_t& extent = shape[random.below(shape.size())];
    extent += extent > 0 && random.one_in(2) ? -1 : 1;
  }
  array = Array(dtype, shape);
  return array.spec().text() + " in place of " + right;
}

}  // namespace halograd::check
