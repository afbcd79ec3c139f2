// Runs an op into tensors of PyTorch's, by ATen's rules for new, in-place and out= results.
#include <algorithm>

#include "python/native/gil.h"
#include "python/native/needs.h"
#include "python/native/torch_cuda.h"
#include "python/native/torch_host.h"
#include "runtime/api/calls.h"
#include "runtime/base/errors.h"
#include "runtime/call/execute.h"
#include "runtime/call/residuals.h"
#include "runtime/call/shorthands.h"
#include "runtime/tensor/strided.h"

namespace halograd::python {
namespace {

using internal::BoundCall;
using internal::category;
using internal::fail;
using internal::ParameterKind;
using internal::Role;
using internal::Slot;
using internal::ValueType;

/// A call whose arguments are read and checked.
class TorchCall {
 public:
  TorchCall(const TorchHost& host, const Op& op, const nb::list& values, Layout layout)
      : host_(host),
        op_(op),
        values_(values),
        layout_(layout),
        reader_(host, op),
        given_(reader_.arguments(values)) {
    bind();
    if (layout != Layout::Unstated) {
      for (const internal::Requirement& requirement : call_->variant->aten_requirements)
        call_->entries[0].check(requirement);
    }
    follow_default_dtype();
  }

  /// For each output: its Spec, or None if it is masked off. Then for each state's tensor: whether
  /// the call changes it.
  nb::tuple layouts() {
    nb::list specs;
    for (const Tensor& output : outputs_) specs.append(spec_of(output));
    nb::list changed;
    for_each_state([&](nb::handle, Tensor&, bool changes) { changed.append(changes); });
    return nb::make_tuple(specs, changed);
  }

  nb::list run(bool counts_writes) {
    nb::list results = allocate();
    compute();
    if (counts_writes) count_state_writes();
    return results;
  }

  /// Runs the op for autograd. Gives the results, Specs of the inputs and outputs that backward
  /// does not read, those that it does and then the residuals, the results that have no derivative,
  /// and Needs::refusal.
  nb::tuple record(const nb::tuple& inputs, const nb::tuple& wanted, bool in_place) {
    const Needs needs(*prepared_, reader_, wanted, false);
    if (needs.refusal.empty() && !in_place)
      residuals_ = new_residuals(*prepared_, device_, needs.flags);
    nb::list results = in_place ? nb::list() : run(true);
    if (in_place) {
      results.append(inputs[0]);
      run_into(results, true, false);
    }
    nb::list specs;
    nb::list saved;
    nb::list constants;
    const auto add = [&](nb::handle value, const Tensor& tensor) {
      const bool keeps = needs.saved[specs.size()].ptr() == Py_True;
      saved.append(keeps ? value : nb::none());
      specs.append(keeps ? nb::none() : spec_of(tensor));
    };
    for (const auto& [parameter, entry] : reader_.places)
      add(inputs[specs.size()], entry ? given_[parameter].tensors[*entry] : Tensor());
    for (size_t output = 0; output < outputs_.size(); ++output) {
      add(results[output], outputs_[output]);
      if (outputs_[output].defined() && needs.constant[output].ptr() == Py_True)
        constants.append(results[output]);
    }
    for (const Tensor& residual : residuals_)
      saved.append(residual.defined() ? host_.adopt(residual) : nb::none());
    return nb::make_tuple(nb::tuple(results), specs, saved, constants, needs.refusal.c_str());
  }

  /// Leaves the states alone. Their new values follow the outputs, with None for the unchanged.
  nb::list run_pure() {
    nb::list results = allocate();
    for_each_state([&](nb::handle, Tensor& state, bool changes) {
      if (!changes) return results.append(nb::none());
      const Tensor old = state;
      state = Tensor::borrow(nullptr, old.shape(), dense_strides(old), old.dtype());
      results.append(host_.allocate(state, old.device()));
      state.copy_from(old);
    });
    if (results.size() > outputs_.size()) bind(false);
    compute();
    return results;
  }

  void run_into(const nb::list& destinations, bool in_place, bool counts_writes) {
    Tensors targets;
    for (const nb::handle value : destinations)
      targets.push_back(reader_.tensor(value, in_place ? "self" : "out"));
    if (!targets.empty()) follow_dtype_of(targets[0]);
    if (targets.size() != outputs_.size()) fail(op_.name(), "out", "needs one for each output");
    for (size_t output = 0; output < targets.size(); ++output)
      check_target(targets[output], outputs_[output], in_place);

    std::vector<std::pair<Tensor, Tensor>> conversions;
    for (size_t output = 0; output < targets.size(); ++output) {
      Tensor& result = outputs_[output];
      Tensor& target = targets[output];
      if (target.shape() != result.shape()) {
        host_.resize(destinations[output], result.shape(), result.strides());
        target = reader_.tensor(destinations[output], "out");
      }
      result =
          target.dtype() == result.dtype()
              ? target
              : conversions
                    .emplace_back(target, new_tensor(op_.name(), result.body().layout, device_))
                    .second;
    }
    compute();
    for (const auto& [target, result] : conversions) target.copy_from(result);
    if (!counts_writes) return;
    for (const nb::handle value : destinations) host_.count_write(value);
    count_state_writes();
  }

  [[nodiscard]] int64_t bytes_of_first_result() const {
    return outputs_.empty() || !outputs_[0].defined() ? 0 : outputs_[0].body().layout->high;
  }

 private:
  void bind(bool with_outputs = true) {
    const internal::Request& request = request_.emplace(op_.loaded(), given_);
    prepared_ = prepare(request);
    device_ = request.device;
    call_ = &prepared_->call;
    if (!with_outputs) return;
    const auto layouts =
        prepared_->remembered(static_cast<uint64_t>(layout_), [&] { return output_layouts(); });
    outputs_.resize(0);
    for (const internal::SharedLayout& layout : *layouts)
      outputs_.push_back(layout == nullptr ? Tensor() : borrowed(nullptr, layout));
  }

  [[nodiscard]] std::vector<internal::SharedLayout> output_layouts() const {
    std::vector<internal::SharedLayout> planned = internal::output_layouts(*prepared_);
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): value() checks.
    const Arguments arguments = op_.loaded().takes_masks ? request_.value().arguments() : given_;
    for (internal::SharedLayout& output : planned) {
      if (output == nullptr) continue;
      if (std::optional<Sizes> strides = strides_for(layout_, op_, arguments, output->shape))
        output = internal::make_layout(output->dtype, output->shape, std::move(*strides));
    }
    return planned;
  }

  [[nodiscard]] nb::object spec_of(const Tensor& tensor) const {
    if (!tensor.defined()) return nb::none();
    return nb::cast(Spec{host_.dtype_object(tensor.dtype()), tuple_of(tensor.shape()),
                         tuple_of(tensor.strides())});
  }

  [[nodiscard]] std::optional<size_t> dtype_parameter() const {
    for (size_t index = 0; index < given_.size(); ++index) {
      if (op_.loaded().parameters[index].kind == ParameterKind::DType) return index;
    }
    return {};
  }

  /// Where integers give floating results, the runtime takes f32 and PyTorch its default dtype.
  void follow_default_dtype() {
    if (call_->dtype != DType::F32) return;
    std::vector<Tensor*> inputs;
    for (const Slot& slot : call_->variant->slots) {
      if (slot.role == Role::Output && slot.dtype_like != internal::kNone) return;
      if (slot.parameter == internal::kNone || slot.type != ValueType::Real) continue;
      for (Tensor& tensor : given_[slot.parameter].tensors) {
        if (is_floating(tensor.dtype())) return;
        inputs.push_back(&tensor);
      }
    }
    const DType wanted = host_.default_dtype();
    const std::optional<size_t> parameter = dtype_parameter();
    if (wanted == DType::F32 || (parameter && given_[*parameter].given)) return;
    if (parameter) given_[*parameter] = wanted;
    for (Tensor* input : inputs) {
      *input = internal::has_values(*input)
                   ? input->to(wanted)
                   : Tensor::borrow(nullptr, input->shape(), input->strides(), wanted);
    }
    bind();
  }

  /// An op that can be told its result's dtype takes that of the destination.
  void follow_dtype_of(const Tensor& target) {
    const std::optional<size_t> parameter = dtype_parameter();
    if (!parameter || given_[*parameter].given || target.dtype() == outputs_[0].dtype()) return;
    given_[*parameter] = target.dtype();
    bind();
  }

  void check_target(const Tensor& target, const Tensor& result, bool in_place) const {
    const std::string name = in_place ? "self" : "out";
    if (!result.defined()) fail(op_.name(), name, "is masked off", ErrorKind::Unsupported);
    if (target.body().device != device_) {
      fail(op_.name(), name,
           "is on " + target.device().name() + ", but the result is on " + device_.name());
    }
    if (in_place && target.shape() != result.shape()) {
      fail(op_.name(), name,
           "is " + internal::shape_text(target.shape()) + ", but the result has the shape " +
               internal::shape_text(result.shape()));
    }
    if (target.dtype() != result.dtype()) {
      const std::string why = std::string("is ") + dtype_name(target.dtype()) +
                              ", but the result is " + dtype_name(result.dtype());
      if (category(target.dtype()) < category(result.dtype())) fail(op_.name(), name, why);
      // Of the other ops, some of ATen's convert their results and some refuse.
      const bool converts = op_.loaded().promotes || result.dtype() == DType::Bool ||
                            call_->variant->integer_result == internal::IntegerResult::Float32;
      if (!converts || !is_pointwise(layout_)) fail(op_.name(), name, why, ErrorKind::Unsupported);
    }
    if (internal::repeats_elements(target)) {
      fail(op_.name(), name, "is written, but more than one element has the same memory location",
           ErrorKind::Unsupported);
    }
    check_overlap(target, target.shape() != result.shape(), name);
  }

  /// The runtime copes with any overlap, but ATen refuses those that it can see.
  void check_overlap(const Tensor& target, bool resized, const std::string& name) const {
    const bool moves_elements =
        !call_->variant->index_checks.empty() || op_.loaded().parameters[0].list;
    for (size_t index = 0; index < given_.size(); ++index) {
      for (const Tensor& input : given_[index].tensors) {
        if (!internal::may_overlap(input, target)) continue;
        const auto why = [&] {
          return "shares a memory location with " + op_.loaded().parameters[index].name;
        };
        // Resizing may move the memory from under the input.
        if (resized) fail(op_.name(), name, why(), ErrorKind::Unsupported);
        if (!is_dense(internal::layout_of(input)) || !is_dense(internal::layout_of(target)))
          continue;
        const bool same = input.raw_data() == target.raw_data() &&
                          input.numel() == target.numel() && input.strides() == target.strides();
        const bool is_self = index == 0 && name == "self";
        if (is_self || (!moves_elements && (same || !is_pointwise(layout_)))) continue;
        fail(op_.name(), name, why() + "; clone() it first");
      }
    }
  }

  template <class Visit>
  void for_each_state(Visit visit) {
    for (const int slot : call_->variant->slots_of(Role::State)) {
      const int parameter = call_->variant->slots[slot].parameter;
      const bool changes = call_->variant->derived(Role::NewState, slot) != internal::kNone;
      const nb::object value = values_[parameter];
      Tensors& states = given_[parameter].tensors;
      for (size_t entry = 0; entry < states.size(); ++entry) {
        visit(op_.loaded().parameters[parameter].list ? nb::object(value[entry]) : value,
              states[entry], changes);
      }
    }
  }

  void count_state_writes() {
    for_each_state([&](nb::handle value, Tensor&, bool changes) {
      if (changes) host_.count_write(value);
    });
  }

  nb::list allocate() {
    nb::list results;
    for (Tensor& output : outputs_)
      results.append(output.defined() ? host_.allocate(output, device_) : nb::none());
    return results;
  }

  void compute() const {
    const WithoutGil unlocked;
    if (device_.kind == Device::Kind::Cuda) refuse_stale_replays(op_.loaded(), device_);
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): value() checks.
    call_op_into(*prepared_, request_.value(), outputs_, residuals_);
  }

  const TorchHost& host_;
  const Op& op_;
  const nb::list& values_;
  Layout layout_;
  Reader reader_;
  Arguments given_;
  std::optional<internal::Request> request_;
  std::shared_ptr<internal::PreparedCall> prepared_;
  const BoundCall* call_ = nullptr;
  Device device_;
  internal::FewTensors outputs_;  ///< Without data until they are allocated.
  Tensors residuals_;
};

/// Makes a method of the host from one of TorchCall.
template <class Result, class... Extra>
auto method(Result (TorchCall::*member)(Extra...)) {
  return [member](const TorchHost& host, const Op& op, const nb::list& values, Layout layout,
                  Extra... extra) {
    return host.guarded([&] { return (TorchCall(host, op, values, layout).*member)(extra...); });
  };
}

/// For each dimension of a mask, the positions of its true entries, as the op `index` finds them.
nb::list true_positions(const TorchHost& host, nb::handle value) {
  return host.guarded([&] {
    const Op index(internal::find_library_op("index"));
    const Tensor mask = Reader(host, index).tensor(value, "indices");
    Arguments arguments{internal::shape_only(mask), mask};
    spell_out_masks(index.loaded(), arguments);
    nb::list positions;
    for (int dim = 0; dim < mask.rank(); ++dim)
      positions.append(host.adopt(arguments[1 + dim].tensors[0].to(mask.device())));
    return positions;
  });
}

}  // namespace

int64_t run_for_aten(const TorchHost& host, const Op& op, const nb::list& values, Layout layout,
                     nb::list& results, bool in_place) {
  TorchCall call(host, op, values, layout);
  if (results.empty()) {
    results = call.run(false);
  } else {
    call.run_into(results, in_place, false);
  }
  return call.bytes_of_first_result();
}

void bind_torch_calls(nb::class_<TorchHost, Host>& host) {
  host.def("layouts", method(&TorchCall::layouts))
      .def("run", method(&TorchCall::run))
      .def("record", method(&TorchCall::record))
      .def("true_positions", true_positions)
      .def("run_pure", method(&TorchCall::run_pure))
      .def("run_into", method(&TorchCall::run_into))
      .def("dense_strides", [](const TorchHost&, nb::handle shape, nb::handle strides) {
        return tuple_of(
            dense_strides(Tensor::borrow(nullptr, sizes_of(shape), sizes_of(strides), DType::F32)));
      });
}

}  // namespace halograd::python
