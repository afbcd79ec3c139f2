#include "runtime/call/request.h"

#include <bit>

#include "runtime/base/errors.h"
#include "runtime/call/shorthands.h"
#include "runtime/device/devices.h"
#include "runtime/shapes/binding.h"
#include "runtime/tensor/strided.h"

namespace halograd::internal {
namespace {

static_assert(std::endian::native == std::endian::little, "a bool is read from a Number's bits");

Number real_number(double value) { return {std::bit_cast<int64_t>(value), Number::Kind::Real}; }

[[noreturn]] void refuse_count(const LoadedOp& op, size_t count) {
  fail(op.name, "arguments",
       "it takes " + std::to_string(op.parameters.size()) + " at most, not " +
           std::to_string(count));
}

[[gnu::noinline]] Number read_item(const LoadedOp& op, size_t parameter, const Tensor& tensor) {
  if (!has_values(tensor)) return {0, Number::Kind::Unknown};
  if (is_cpu(tensor.device())) return real_number(tensor.item());
  // Reading it would wait for the device.
  fail(op.name, op.parameters[parameter].name,
       "is read as a number, so it must be on the CPU, not on " + tensor.device().name(),
       ErrorKind::Unsupported);
}

}  // namespace

Sym Number::sym() const {
  switch (kind) {
    case Kind::Integer:
      return bits;
    case Kind::Real:
      return std::bit_cast<double>(bits);
    case Kind::Bool:
      return bits != 0;
    default:
      return Sym::unknown();
  }
}

Request::Request(const LoadedOp& loaded, const Arguments& given, std::span<const Tensor> outputs)
    : op(loaded) {
  read(given);
  finish(outputs);
}

Request::Request(const LoadedOp& loaded, std::span<const ArgumentView> given) : op(loaded) {
  using Kind = ArgumentView::Kind;
  if (given.size() > op.items.size()) refuse_count(op, given.size());
  for (const ArgumentView& argument : given) {
    Share& share = shares.push_back({.given = argument.kind != Kind::Default});
    const size_t before = numbers.size();
    if (argument.kind == Kind::Tensors) {
      add_tensors(share, {argument.tensors, argument.count});
    } else if (argument.kind == Kind::Integers) {
      for (const int64_t integer : std::span(argument.integers, argument.count))
        numbers.push_back({integer, Number::Kind::Integer});
    } else if (argument.kind == Kind::Real) {
      numbers.push_back(real_number(argument.real));
    } else if (argument.kind == Kind::DType) {
      share.dtype = static_cast<int16_t>(argument.integer);
    } else if (argument.kind != Kind::Default) {
      numbers.push_back({argument.integer,
                         argument.kind == Kind::Flag ? Number::Kind::Bool : Number::Kind::Integer});
    }
    share.numbers = numbers.size() - before;
  }
  finish();
}

Request::Request(const Request& model, std::span<const Tensor> others)
    : op(model.op),
      twin(model.twin),
      device(model.device),
      shares(model.shares),
      numbers(model.numbers),
      hash(model.hash) {
  for (const Tensor& tensor : others) tensors.push_back(&tensor);
}

void Request::read(const Arguments& given) {
  if (given.size() > op.items.size()) refuse_count(op, given.size());
  for (const Argument& argument : given) {
    Share& share = shares.push_back({.given = argument.given});
    const size_t before = numbers.size();
    if (argument.dtype) share.dtype = static_cast<int16_t>(*argument.dtype);
    for (const Sym& number : argument.numbers) {
      if (!number.is_constant())
        fail(op.name, op.parameters[shares.size() - 1].name, "must be a number in a real call");
      const Number::Kind whole = number.is_bool() ? Number::Kind::Bool : Number::Kind::Integer;
      numbers.push_back(number.is_real() ? real_number(number.real())
                                         : Number{number.integer(), whole});
    }
    add_tensors(share, argument.tensors);
    share.numbers = numbers.size() - before;
  }
}

inline void Request::add_tensors(Share& share, std::span<const Tensor> list) {
  const size_t index = shares.size() - 1;
  for (const Tensor& tensor : list) {
    if (!tensor.defined()) {
      if (list.size() > 1) fail(op.name, op.parameters[index].name, "holds an undefined tensor");
      share.given = 0;
      return;
    }
    tensors.push_back(&tensor);
    ++share.tensors;
    if (op.items[index] == 0 || tensor.numel() != 1) continue;
    numbers.push_back(read_item(op, index, tensor));
    ++share.items;
  }
}

void Request::read_instead(std::shared_ptr<const Arguments> changed) {
  spelled_out_ = std::move(changed);
  shares.resize(0);
  numbers.resize(0);
  tensors.resize(0);
  read(*spelled_out_);
  shares.resize(op.items.size());
}

[[gnu::cold, gnu::noinline]] void Request::settle_device(std::span<const Tensor> outputs) {
  if (tensors.empty()) {
    const auto output = std::ranges::find_if(outputs, &Tensor::defined);
    device = output == outputs.end() ? default_device() : output->device();
  }
  const auto for_each_tensor = [&](auto visit) {
    const Tensor* const* next = tensors.data();
    for (size_t index = 0; index < shares.size(); ++index) {
      for (size_t entry = 0; entry < shares[index].tensors; ++entry) visit(index, **next++);
    }
  };
  std::string_view decider = "device";
  for_each_tensor([&](size_t index, const Tensor& tensor) {
    if (!is_cpu(device) || is_cpu(tensor.device())) return;
    device = tensor.device();
    decider = op.parameters[index].name;
  });
  // As in ATen, a tensor of no dimensions on the CPU counts as a number.
  std::vector<size_t> lone_values;
  for_each_tensor([&](size_t index, const Tensor& tensor) {
    if (op.items[index] != 0 || can_serve_on(tensor, device)) return;
    if (!is_cpu(tensor.device()) || tensor.rank() != 0 || !takes_number(op, index))
      refuse_device(op.name, op.parameters[index].name, tensor, decider, device);
    lone_values.push_back(index);
  });
  twin = &twin_of(op, device, decider);
  if (lone_values.empty()) return;
  const auto changed = std::make_shared<Arguments>(arguments());
  for (const size_t index : lone_values) {
    for (Tensor& tensor : (*changed)[index].tensors) tensor = tensor.to(device);
  }
  read_instead(changed);
}

void Request::finish(std::span<const Tensor> outputs) {
  const auto is_mask = [](const Tensor* tensor) { return may_be_mask(*tensor); };
  if (op.takes_masks && std::any_of(tensors.begin(), tensors.end(), is_mask)) {
    const auto changed = std::make_shared<Arguments>(arguments());
    spell_out_masks(op, *changed);
    read_instead(changed);
  }
  shares.resize(op.items.size());

  bool is_plain = !tensors.empty() && op.device == Device::Kind::Cpu;
  uint64_t sum = op.serial.number;
  for (const Tensor* tensor : tensors) {
    const TensorBody& body = tensor->body();
    sum = std::rotl(sum, 7) + body.layout->hash;
    is_plain &= is_cpu(body.device);
  }
  if (!is_plain) [[unlikely]]
    settle_device(outputs);
  const Number* number = numbers.data();
  for (size_t index = 0; number != numbers.end(); ++index) {
    for (const Number* end = number + shares[index].numbers; number != end; ++number) {
      if (!holds_values(op.parameters[index])) sum = hashed(sum, number->bits);
    }
  }
  hash = hashed(0, sum);
}

Arguments Request::arguments() const {
  Arguments all(shares.size());
  const Tensor* const* tensor = tensors.data();
  const Number* number = numbers.data();
  for (size_t index = 0; index < all.size(); ++index) {
    const Share& share = shares[index];
    all[index].given = share.given != 0;
    if (share.dtype > static_cast<int16_t>(kAllDTypes.back()))
      fail(op.name, op.parameters[index].name, "is no dtype");
    if (share.dtype != kNone) all[index].dtype = static_cast<DType>(share.dtype);
    for (size_t entry = 0; entry < share.tensors; ++entry) all[index].tensors.push_back(**tensor++);
    for (size_t entry = 0; entry < share.numbers - share.items; ++entry)
      all[index].numbers.push_back(number[entry].sym());
    number += share.numbers;
  }
  return all;
}

bool Request::requires_grad() const {
  return std::any_of(tensors.begin(), tensors.end(),
                     [](const Tensor* tensor) { return tensor->body().node != nullptr; });
}

}  // namespace halograd::internal
