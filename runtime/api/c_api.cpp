#include <algorithm>
#include <cstring>

#include "halograd/halograd.h"
#include "halograd/runtime.h"
#include "runtime/api/text.h"
#include "runtime/base/c_calls.h"
#include "runtime/base/errors.h"
#include "runtime/base/thread_pool.h"
#include "runtime/call/deliveries.h"
#include "runtime/call/execute.h"
#include "runtime/device/devices.h"
#include "runtime/tensor/strided.h"

namespace halograd::internal {
namespace {

thread_local Scratch scratch;

/// Nothing that such a call allocates outlives it, so it can all come from the scratch.
template <class Body>
hg_status computing(Body body) noexcept {
  // A caller's pool may run another of its jobs on this thread, in the middle of a call.
  if (active_scratch() != nullptr) return guarded(body);
  scratch.requested = 0;
  active_scratch() = &scratch;
  const hg_status status = guarded(body);
  active_scratch() = nullptr;
  return status;
}

Device device_from(std::string_view op, std::string_view argument, hg_device given) {
  if (given.device_type == HG_CPU) return {};
  if (given.device_type == HG_CUDA) return {Device::Kind::Cuda, given.device_id};
  fail(op, argument, "is neither on the CPU nor on a CUDA device", ErrorKind::Unsupported);
}

/// Converts the C arguments of one call, naming the op and the argument in its errors.
class Converter {
 public:
  explicit Converter(const hg_op* handle) : op(checked(handle)) {}

  template <class T>
  T* present(T* pointer, size_t count, std::string_view name) const {
    if (pointer == nullptr && count != 0) fail(op.name(), name, "is NULL");
    return pointer;
  }

  [[nodiscard]] Arguments arguments(const hg_argument* given, size_t count) const {
    const std::vector<Parameter>& parameters = op.loaded().parameters;
    if (count > parameters.size())
      fail(op.name(), "arguments", "it takes " + std::to_string(parameters.size()) + " at most");
    Arguments converted;
    converted.reserve(count);
    for (size_t index = 0; index < count; ++index) {
      converted.push_back(
          argument(present(given, count, "arguments")[index], parameters[index].name));
    }
    return converted;
  }

  [[nodiscard]] Slots per_argument(const hg_slot* given, size_t count,
                                   const std::string& prefix) const {
    std::vector<std::string> names = op.argument_names();
    names.resize(count);
    return slots(given, names, prefix);
  }

  [[nodiscard]] Slots per_output(const hg_slot* given, size_t count,
                                 const std::string& prefix) const {
    check_output_count(count);
    return slots(given, op.output_names(), prefix);
  }

  void check_output_count(size_t count) const {
    const size_t expected = op.loaded().output_count;
    if (count != expected)
      fail(op.name(), "output_count",
           "must be " + std::to_string(expected) + ", not " + std::to_string(count));
  }

  /// Checks every destination before it writes any. Those without data are skipped.
  void deliver(const Slots& results, const Slots& destinations,
               const std::vector<std::string>& names) const {
    Deliveries deliveries(op.name());
    for (size_t slot = 0; slot < destinations.size(); ++slot) {
      for (size_t entry = 0; entry < destinations[slot].size(); ++entry) {
        const Tensor& destination = destinations[slot][entry];
        if (destination.raw_data() == nullptr) continue;
        if (entry >= results[slot].size() || !results[slot][entry].defined()) {
          fail(op.name(), names[slot], "has no derivative", ErrorKind::Unsupported);
        }
        deliveries.add(names[slot], destination, results[slot][entry]);
      }
    }
    deliveries.write();
  }

  Op op;

 private:
  static Op checked(const hg_op* handle) {
    if (handle == nullptr) throw Error(ErrorKind::InvalidArgument, "the op is NULL");
    return Op(*reinterpret_cast<const LoadedOp*>(handle));
  }

  [[nodiscard]] DType dtype(hg_dtype given, const std::string& name) const {
    for (const DType candidate : kAllDTypes) {
      const hg_dtype known = c_dtype(candidate);
      if (known.code == given.code && known.bits == given.bits && given.lanes == 1)
        return candidate;
    }
    fail(op.name(), name,
         "has an unknown dtype, with code " + std::to_string(given.code) + " and " +
             std::to_string(given.bits) + " bits");
  }

  [[nodiscard]] Tensor tensor(const hg_tensor& given, const std::string& name) const {
    const Device device = device_from(op.name(), name, given.device);
    if (given.ndim < 0 || given.ndim > kMaxRank)
      fail(op.name(), name, "must have 0 to 64 dimensions");
    if (given.shape == nullptr && given.ndim != 0) fail(op.name(), name + "'s shape", "is NULL");
    const auto rank = static_cast<size_t>(given.ndim);
    const DType element = dtype(given.dtype, name);
    try {
      return checked_borrow(
          given.data == nullptr ? nullptr : static_cast<char*>(given.data) + given.byte_offset,
          {given.shape, rank}, {given.strides, given.strides == nullptr ? 0 : rank}, element,
          device);
    } catch (const Error& error) {
      fail(op.name(), name, std::strchr(error.what(), ' ') + 1, error.kind());
    }
  }

  [[nodiscard]] Tensors tensors(const hg_tensor* given, size_t count,
                                const std::string& name) const {
    Tensors converted;
    for (size_t index = 0; index < count; ++index)
      converted.push_back(tensor(present(given, count, name)[index], name));
    return converted;
  }

  [[nodiscard]] Slots slots(const hg_slot* given, const std::vector<std::string>& names,
                            const std::string& prefix) const {
    Slots converted(names.size());
    for (size_t slot = 0; slot < names.size() && given != nullptr; ++slot) {
      converted[slot] = tensors(given[slot].tensors, given[slot].count, prefix + names[slot]);
    }
    return converted;
  }

  [[nodiscard]] Argument argument(const hg_argument& given, const std::string& name) const {
    switch (given.kind) {
      case HG_DEFAULT:
        return {};
      case HG_TENSORS:
        return tensors(given.value.tensors, given.count, name);
      case HG_INTEGER:
        return given.value.integer;
      case HG_INTEGERS:
        return Sizes(present(given.value.integers, given.count, name),
                     given.value.integers + given.count);
      case HG_REAL:
        return given.value.real;
      case HG_DTYPE:
        return dtype(given.value.dtype, name);
      default:
        fail(op.name(), name, "has the unknown kind " + std::to_string(given.kind));
    }
  }
};

}  // namespace
}  // namespace halograd::internal

using halograd::Arguments;
using halograd::Slots;
using halograd::Tensors;
using halograd::internal::computing;
using halograd::internal::Converter;
using halograd::internal::device_from;
using halograd::internal::fail;
using halograd::internal::guarded;

const char* hg_last_error(void) { return halograd::internal::last_error.data(); }

hg_status hg_find_op(const char* name, const hg_op** op) {
  return guarded([&] {
    if (name == nullptr || op == nullptr)
      fail("hg_find_op", name == nullptr ? "name" : "op", "is NULL");
    *op = reinterpret_cast<const hg_op*>(&halograd::internal::find_op(name));
  });
}

size_t hg_argument_count(const hg_op* op) {
  size_t count = 0;
  guarded([&] { count = Converter(op).op.argument_names().size(); });
  return count;
}

size_t hg_output_count(const hg_op* op) {
  size_t count = 0;
  guarded([&] { count = Converter(op).op.output_names().size(); });
  return count;
}

hg_status hg_infer(const hg_op* op, const hg_argument* arguments, size_t argument_count,
                   hg_layout* outputs, size_t output_count) {
  return guarded([&] {
    const Converter c(op);
    c.check_output_count(output_count);
    c.present(outputs, output_count, "outputs");
    const Arguments given = c.arguments(arguments, argument_count);
    const halograd::internal::Request request(c.op.loaded(), given);
    const auto prepared = prepare(request);
    for (const halograd::internal::SharedLayout& layout : output_layouts(*prepared)) {
      hg_layout& output = *outputs++;
      output.ndim = layout == nullptr ? -1 : static_cast<int32_t>(layout->shape.size());
      if (layout == nullptr) continue;
      output.device = {halograd::internal::is_cpu(request.device) ? HG_CPU : HG_CUDA,
                       request.device.index};
      output.dtype = halograd::internal::c_dtype(layout->dtype);
      std::ranges::copy(layout->shape, output.shape);
      std::ranges::copy(layout->strides, output.strides);
    }
  });
}

hg_status hg_infer_symbolic(const hg_op* op, const char* const* arguments, size_t argument_count,
                            const char** result) {
  return guarded([&] {
    thread_local std::string text;
    const Converter c(op);
    c.present(result, 1, "result");
    std::vector<std::string> words;
    words.reserve(argument_count);
    for (size_t index = 0; index < argument_count; ++index) {
      words.emplace_back(c.present(c.present(arguments, 1, "arguments")[index], 1, "an argument"));
    }
    const halograd::Inference inference =
        c.op.infer(halograd::internal::parse_arguments(c.op.loaded(), words));
    text = halograd::internal::outputs_text(c.op.loaded(), inference) +
           halograd::internal::constraints_text(inference);
    *result = text.c_str();
  });
}

hg_status hg_call(const hg_op* op, const hg_argument* arguments, size_t argument_count,
                  const hg_slot* outputs, size_t output_count) {
  return computing([&] {
    const Converter c(op);
    Tensors destinations;
    for (const Tensors& slot :
         c.per_output(c.present(outputs, output_count, "outputs"), output_count, "")) {
      if (slot.size() > 1) fail(c.op.name(), "outputs", "each slot holds one tensor at most");
      destinations.push_back(slot.empty() ? halograd::Tensor() : slot[0]);
    }
    c.op.call_into(c.arguments(arguments, argument_count), destinations);
  });
}

hg_status hg_vjp(const hg_op* op, const hg_argument* arguments, size_t argument_count,
                 const hg_slot* outputs, const hg_slot* grad_outputs, size_t output_count,
                 const hg_slot* grad_arguments) {
  return computing([&] {
    const Converter c(op);
    const Arguments converted = c.arguments(arguments, argument_count);
    const Slots destinations = c.per_argument(
        c.present(grad_arguments, argument_count, "grad_arguments"), argument_count, "grad_");
    halograd::SlotFlags stopped(argument_count);
    for (size_t slot = 0; slot < argument_count; ++slot) {
      for (size_t entry = 0; entry < converted[slot].tensors.size(); ++entry) {
        stopped[slot].push_back(entry >= destinations[slot].size() ||
                                destinations[slot][entry].raw_data() == nullptr);
      }
    }
    const Slots gradients = c.op.vjp(
        converted, c.per_output(outputs, output_count, ""),
        c.per_output(c.present(grad_outputs, output_count, "grad_outputs"), output_count, "grad_"),
        stopped);
    c.deliver(gradients, destinations, c.op.argument_names());
  });
}

hg_status hg_saved_for_vjp(const hg_op* op, const hg_argument* arguments, const uint8_t* stopped,
                           size_t argument_count, uint8_t* argument_saved, uint8_t* output_saved,
                           size_t output_count) {
  return guarded([&] {
    const Converter c(op);
    c.check_output_count(output_count);
    c.present(argument_saved, argument_count, "argument_saved");
    c.present(output_saved, output_count, "output_saved");
    const Arguments converted = c.arguments(arguments, argument_count);
    halograd::SlotFlags stop_gradients(stopped == nullptr ? 0 : argument_count);
    for (size_t slot = 0; stopped != nullptr && slot < argument_count; ++slot)
      stop_gradients[slot].assign(converted[slot].tensors.size(), stopped[slot] != 0);
    const std::vector<std::string> saved = c.op.saved_for_vjp(converted, stop_gradients);
    const auto mark = [&](const std::vector<std::string>& names, size_t count, uint8_t* flags) {
      for (size_t index = 0; index < count; ++index)
        flags[index] = std::count(saved.begin(), saved.end(), names[index]) != 0 ? 1 : 0;
    };
    mark(c.op.argument_names(), argument_count, argument_saved);
    mark(c.op.output_names(), output_count, output_saved);
  });
}

hg_status hg_jvp(const hg_op* op, const hg_argument* arguments, const hg_slot* tangents,
                 size_t argument_count, const hg_slot* outputs, const hg_slot* output_tangents,
                 size_t output_count) {
  return computing([&] {
    const Converter c(op);
    const Arguments converted = c.arguments(arguments, argument_count);
    const Slots destinations = c.per_output(
        c.present(output_tangents, output_count, "output_tangents"), output_count, "d_");
    const Slots results = c.op.jvp(
        converted, c.per_output(outputs, output_count, ""),
        c.per_argument(c.present(tangents, argument_count, "tangents"), argument_count, "d_"));
    c.deliver(results, destinations, c.op.output_names());
  });
}

hg_status hg_set_stream(hg_device device, void* stream) {
  return guarded([&] {
    halograd::internal::stream_of("hg_set_stream", device_from("hg_set_stream", "device", device)) =
        stream;
  });
}

hg_status hg_synchronize(hg_device device) {
  return guarded([&] { halograd::synchronize(device_from("hg_synchronize", "device", device)); });
}

hg_status hg_set_thread_count(int count) {
  return guarded([&] { halograd::set_thread_count(count); });
}

int hg_thread_count(void) { return halograd::thread_count(); }

void hg_release_cached_memory(void) { guarded(halograd::release_cached_memory); }

const char* hg_version(void) { return HALOGRAD_VERSION; }

hg_status hg_load_pack(const char* path) {
  return guarded([&] {
    if (path == nullptr) fail("hg_load_pack", "path", "is NULL");
    halograd::load_pack(path);
  });
}

hg_status hg_set_thread_pool(const hg_thread_pool* pool) {
  return guarded([&] { halograd::internal::set_thread_pool(pool); });
}

hg_status hg_set_allocator(const hg_allocator* allocator) {
  return guarded([&] {
    if (allocator != nullptr && (allocator->allocate == nullptr || allocator->release == nullptr)) {
      fail("hg_set_allocator", "allocator", "needs both of its functions");
    }
    halograd::internal::set_allocator(allocator);
  });
}

hg_status hg_set_scratch(void* memory, size_t bytes) {
  return guarded([&] {
    if (memory == nullptr && bytes != 0) fail("hg_set_scratch", "memory", "is NULL");
    halograd::internal::scratch.memory = static_cast<char*>(memory);
    halograd::internal::scratch.capacity = bytes;
  });
}

size_t hg_scratch_needed(void) { return halograd::internal::scratch.requested; }
