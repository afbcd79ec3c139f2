#include "runtime/plan/transfer.h"

#include "runtime/base/errors.h"
#include "runtime/base/inline_vector.h"
#include "runtime/device/device_scope.h"
#include "runtime/plan/copy.h"
#include "runtime/tensor/strided.h"

namespace halograd::internal {
namespace {

/// Whether one copy of bytes serves.
bool lie_alike(const TensorLayout& a, const TensorLayout& b) {
  for (size_t dim = 0; dim < a.shape.size(); ++dim) {
    if (a.shape[dim] > 1 && a.strides[dim] != b.strides[dim]) return false;
  }
  return a.dtype == b.dtype && is_dense(a);
}

/// With one position along each dimension in which it is broadcast.
Tensor distinct_part(const Tensor& tensor) {
  Sizes shape = tensor.shape();
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (tensor.strides()[dim] == 0) shape[dim] = 1;
  }
  return view_of(tensor, std::move(shape), tensor.strides());
}

void spread(const Tensor& to, const Tensor& part) {
  copy_tensor(to, view_of(part, to.shape(),
                          expanded_strides(layout_of(part), to.shape()).value_or(Sizes())));
}

void upload(const Tensor& to, const Tensor& from) {
  const Tensor distinct = distinct_part(from);
  if (distinct.numel() == 1 || distinct.numel() < to.numel() || !is_dense(layout_of(to)))
    return spread(to, transferred(distinct, to.dtype(), to.device()));
  const bool is_ready = lie_alike(layout_of(to), layout_of(from));
  const Tensor ready = is_ready ? from : new_tensor("copy", to.body().layout);
  if (!is_ready) copy_tensor(ready, from);
  DeviceScope scope("copy", to.device(), "self");
  note_use(scope, to);
  scope.copy_to_device(to.raw_data(), ready.raw_data(), layout_of(to).high);
}

void download(const Tensor& to, const Tensor& from) {
  if (!is_dense(layout_of(from))) return download(to, copy_of(from, from.dtype()));
  const bool is_ready = lie_alike(layout_of(to), layout_of(from));
  const Tensor landed = is_ready ? to : new_tensor("copy", from.body().layout);
  DeviceScope("copy", from.device(), "source")
      .copy_to_host(landed.raw_data(), from.raw_data(), layout_of(from).high);
  if (!is_ready) copy_tensor(to, landed);
}

uint64_t bits_as(DType dtype, const void* element, DType own) {
  uint64_t bits = 0;
  copy_elements(&bits, dtype, element, own, {});
  return bits;
}

class PutConstant final : public Instruction {
 public:
  PutConstant(Address to, uint64_t bits, DType dtype) : to_(to), bits_(bits), dtype_(dtype) {}

  void run(const RunState& state) const override {
    DeviceScope::innermost().put(state.at(to_), bits_, element_size(dtype_));
  }

 private:
  Address to_;
  uint64_t bits_;
  DType dtype_;
};

class PutNumber final : public Instruction {
 public:
  PutNumber(std::string_view op, Address to, const Operand& from, DType dtype)
      : conversion_(op, 2), to_(to), from_(from.address), dtype_(dtype) {
    plan_copy(conversion_, {{0}, dtype}, {{1}, from.layout->dtype}, {});
  }

  void run(const RunState& state) const override {
    uint64_t bits = 0;
    InlineVector<char*, 8> buffers(conversion_.buffer_count());
    buffers[0] = reinterpret_cast<char*>(&bits);
    buffers[1] = state.at(from_);
    conversion_.run(buffers);
    DeviceScope::innermost().put(state.at(to_), bits, element_size(dtype_));
  }

 private:
  Plan conversion_;  ///< On the host.
  Address to_;
  Address from_;
  DType dtype_;
};

}  // namespace

void transfer(const Tensor& to, const Tensor& from) {
  if (!has_values(to) || !has_values(from)) fail("copy", "tensor", "has no data");
  if (is_cpu(to.device())) return download(to, from);
  upload(to, is_cpu(from.device()) ? from : transferred(from, from.dtype(), {}));
}

Tensor transferred(const Tensor& tensor, DType dtype, Device device) {
  if (!has_values(tensor)) fail("to", "self", "has no data");
  Tensor result = new_tensor("to", dense_like(layout_of(tensor), dtype), device);
  if (tensor.numel() == 1 && is_cpu(tensor.device())) {
    DeviceScope("to", device)
        .put(result.raw_data(), bits_as(dtype, tensor.raw_data(), tensor.dtype()),
             element_size(dtype));
  } else {
    copy_tensor(result, tensor);
  }
  return result;
}

void fill_new_tensor(const Tensor& tensor, double value) {
  if (tensor.numel() == 0) return;
  uint64_t bits = bits_as(tensor.dtype(), &value, DType::F64);
  for (size_t filled = 8 * element_size(tensor.dtype()); filled < 64; filled *= 2)
    bits |= bits << filled;
  const auto word = static_cast<uint32_t>(bits);
  if (word == bits >> 32) {
    DeviceScope("full", tensor.device()).fill(tensor.raw_data(), word, layout_of(tensor).high);
  } else {
    transfer(tensor, Tensor::borrow(&value, tensor.shape(), Sizes(tensor.rank(), 0), DType::F64));
  }
}

Address plan_device_constant(Plan& plan, double value, DType dtype) {
  const uint64_t bits = bits_as(dtype, &value, DType::F64);
  if (bits == 0) return plan.nothing();
  const Address address = plan.add_temporary(1, dtype);
  plan.add(std::make_unique<PutConstant>(address, bits, dtype));
  return address;
}

Address plan_device_number(Plan& plan, const Operand& number, DType dtype) {
  const Address address = plan.add_temporary(1, dtype);
  plan.add(std::make_unique<PutNumber>(plan.op(), address, number, dtype));
  return address;
}

}  // namespace halograd::internal
