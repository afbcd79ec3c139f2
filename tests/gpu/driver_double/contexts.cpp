// The driver's functions for errors, devices, contexts, streams and events.
#include <cstdio>

#include "tests/gpu/driver_double/state.h"

namespace halograd::internal::cuda {

using namespace driver_double;

namespace {

void require_device(int device) {
  require(device >= 0 && device < kDevices, kInvalidDevice, "there is no such device");
}

Context* new_context(int device) {
  require_device(device);
  Context* context = state().contexts.add({device, state().contexts.objects.size() + 1});
  context->default_stream = state().streams.add({.context = context});
  return context;
}

Context& context_of(Handle handle) {
  Context& context = state().contexts.at(handle, kInvalidContext);
  require(!context.is_destroyed, kInvalidContext, "the context has been destroyed");
  return context;
}

Event& event_of(Handle handle) {
  Event& event = state().events.at(handle);
  require(!event.is_destroyed, kInvalidHandle, "the event has been destroyed");
  return event;
}

const Event& awaited(Handle handle) {
  require(!event_of(handle).is_captured, kCapturedEvent, "the event was recorded in a capture");
  return event_of(handle);
}

void wait_for(const Event& event) {
  if (event.stream != nullptr) event.stream->run_until(event.position);
}

}  // namespace

extern "C" {

Result cuInit(unsigned flags) {
  return enter({"cuInit"}, [&] {
    require(flags == 0, kInvalidValue, "the flags must be 0");
    state().is_initialized = true;
  });
}

Result cuGetErrorName(Result error, const char** name) {
  static const std::map<Result, const char*> kNames{
      {kSuccess, "CUDA_SUCCESS"},
      {kInvalidValue, "CUDA_ERROR_INVALID_VALUE"},
      {kOutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY"},
      {kNotInitialized, "CUDA_ERROR_NOT_INITIALIZED"},
      {kNoDevice, "CUDA_ERROR_NO_DEVICE"},
      {kInvalidDevice, "CUDA_ERROR_INVALID_DEVICE"},
      {kInvalidContext, "CUDA_ERROR_INVALID_CONTEXT"},
      {kInvalidPtx, "CUDA_ERROR_INVALID_PTX"},
      {kInvalidHandle, "CUDA_ERROR_INVALID_HANDLE"},
      {kNotFound, "CUDA_ERROR_NOT_FOUND"},
      {kIllegalAddress, "CUDA_ERROR_ILLEGAL_ADDRESS"},
      {kLaunchOutOfResources, "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"},
      {kAssertionFailed, "CUDA_ERROR_ASSERT"},
      {kIllegalState, "CUDA_ERROR_ILLEGAL_STATE"},
      {kCaptureUnsupported, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED"},
      {kCaptureInvalidated, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED"},
      {kCapturedEvent, "CUDA_ERROR_CAPTURED_EVENT"}};
  *name = kNames.contains(error) ? kNames.at(error) : nullptr;
  return *name == nullptr ? kInvalidValue : kSuccess;
}

Result cuGetErrorString(Result error, const char** text) {
  const Result result = cuGetErrorName(error, text);
  if (result == kSuccess) *text = latest_refusal();
  return result;
}

Result cuDeviceGetCount(int* count) {
  return enter({"cuDeviceGetCount"}, [&] { *count = kDevices; });
}

Result cuDeviceGet(int* device, int index) {
  return enter({"cuDeviceGet"}, [&] {
    require_device(index);
    *device = index;
  });
}

Result cuDeviceGetName(char* name, int length, int device) {
  return enter({"cuDeviceGetName"}, [&] {
    require_device(device);
    std::snprintf(name, length, "No GPU: halograd's PTX interpreter on the CPU");
  });
}

Result cuDeviceGetAttribute(int* value, int attribute, int device) {
  static const std::map<int, int> kValues{{kMostThreadsInBlock, 1024}, {kMostThreadsInX, 1024},
                                          {kMostThreadsInX + 1, 1024}, {kMostThreadsInX + 2, 64},
                                          {kMostBlocksInX, INT32_MAX}, {kMostBlocksInX + 1, 65535},
                                          {kMostBlocksInX + 2, 65535}, {kMostSharedBytes, 48 << 10},
                                          {kCapabilityMajor, 8},       {kCapabilityMinor, 0}};
  return enter({"cuDeviceGetAttribute"}, [&] {
    require_device(device);
    require(kValues.contains(attribute), kInvalidValue, "the double lacks this attribute");
    *value = kValues.at(attribute);
  });
}

Result cuDevicePrimaryCtxRetain(Handle* context, int device) {
  return enter({"cuDevicePrimaryCtxRetain"}, [&] {
    require_device(device);
    Context*& primary = state().primary[device];
    if (primary == nullptr) primary = new_context(device);
    *context = primary;
  });
}

Result cuCtxCreate_v2(Handle* context, unsigned /*flags*/, int device) {
  return enter({"cuCtxCreate_v2"},
               [&] { *context = context_stack().emplace_back(new_context(device)); });
}

Result cuCtxDestroy_v2(Handle context) {
  return enter({"cuCtxDestroy_v2"}, [&] {
    Context& own = context_of(context);
    own.finish_work();
    own.is_destroyed = true;
    state().memory.free_all(own);
    if (!context_stack().empty() && context_stack().back() == &own) context_stack().pop_back();
  });
}

Result cuCtxGetCurrent(Handle* context) {
  return enter({"cuCtxGetCurrent"},
               [&] { *context = context_stack().empty() ? nullptr : context_stack().back(); });
}

Result cuCtxGetDevice(int* device) {
  return enter({"cuCtxGetDevice"}, [&] { *device = current_context().device; });
}

Result cuCtxGetId(Handle context, unsigned long long* id) {
  return enter({"cuCtxGetId"},
               [&] { *id = (context == nullptr ? current_context() : context_of(context)).id; });
}

Result cuCtxPushCurrent_v2(Handle context) {
  return enter({"cuCtxPushCurrent_v2"}, [&] { context_stack().push_back(&context_of(context)); });
}

Result cuCtxPopCurrent_v2(Handle* context) {
  return enter({"cuCtxPopCurrent_v2"}, [&] {
    require(!context_stack().empty(), kInvalidContext, "no context is current");
    if (context != nullptr) *context = context_stack().back();
    context_stack().pop_back();
  });
}

Result cuCtxSynchronize() {
  return enter({"cuCtxSynchronize"}, [] {
    const Context& context = current_context();
    for (Stream& stream : state().streams.objects) {
      if (stream.context == &context) stream.require_not_captured();
    }
    context.finish_work();
    context.require_no_fault();
  });
}

Result cuStreamCreate(Handle* stream, unsigned /*flags*/) {
  return enter({"cuStreamCreate"},
               [&] { *stream = state().streams.add({.context = &current_context()}); });
}

Result cuStreamSynchronize(Handle stream) {
  return enter({"cuStreamSynchronize", nullptr, stream}, [&] {
    Stream& own = stream_of(stream);
    own.require_not_captured();
    own.run_until(own.end());
    own.context->require_no_fault();
  });
}

Result cuStreamWaitEvent(Handle stream, Handle event, unsigned /*flags*/) {
  return enter({"cuStreamWaitEvent", nullptr, stream},
               [&] { stream_of(stream).add([as_now = awaited(event)] { wait_for(as_now); }); });
}

Result cuEventCreate(Handle* event, unsigned /*flags*/) {
  return enter({"cuEventCreate"},
               [&] { *event = state().events.add({.context = &current_context()}); });
}

Result cuEventRecord(Handle event, Handle stream) {
  return enter({"cuEventRecord", nullptr, stream}, [&] {
    Event& own = event_of(event);
    Stream& on = stream_of(stream);
    require(own.context == on.context, kInvalidHandle, "the event belongs to another context");
    own.stream = &on;
    own.position = on.end();
    own.is_captured = on.capture != nullptr;
  });
}

Result cuEventSynchronize(Handle event) {
  return enter({"cuEventSynchronize"}, [&] {
    wait_for(awaited(event));
    event_of(event).context->require_no_fault();
  });
}

Result cuEventDestroy_v2(Handle event) {
  return enter({"cuEventDestroy_v2"}, [&] { event_of(event).is_destroyed = true; });
}

}  // extern "C"
}  // namespace halograd::internal::cuda
