// All that the runtime uses of NVIDIA's driver, so that it builds without the CUDA Toolkit. The
// functions are looked up in libcuda.so.1 under these names, and never linked.
#pragma once

#include <cstddef>
#include <cstdint>

// NOLINTBEGIN(readability-identifier-naming): the names are the driver's.
namespace halograd::internal::cuda {

using Result = int;
using Address = uint64_t;
/// A context, stream, event, module or function.
using Handle = void*;

constexpr Result kSuccess = 0;
constexpr Result kOutOfMemory = 2;
constexpr Result kNoDevice = 100;
constexpr Result kAssertionFailed = 710;

// Attributes of a device. Those for y and z follow the one for x.
constexpr int kMostThreadsInBlock = 1;
constexpr int kMostThreadsInX = 2;
constexpr int kMostBlocksInX = 5;
constexpr int kMostSharedBytes = 8;
constexpr int kCapabilityMajor = 75;
constexpr int kCapabilityMinor = 76;

// Options of cuModuleLoadDataEx.
constexpr int kErrorLog = 5;
constexpr int kErrorLogSize = 6;

constexpr int kNotCaptured = 0;
/// The mode in which a thread may allocate and load modules while a stream is captured.
constexpr int kRelaxedCapture = 2;

constexpr unsigned kEventWithoutTiming = 2;
/// The handle that stands for another stream on each thread.
constexpr uintptr_t kPerThreadStream = 2;

extern "C" {
Result cuInit(unsigned flags);
Result cuGetErrorName(Result error, const char** name);
Result cuGetErrorString(Result error, const char** text);

Result cuDeviceGetCount(int* count);
Result cuDeviceGet(int* device, int index);
Result cuDeviceGetName(char* name, int length, int device);
Result cuDeviceGetAttribute(int* value, int attribute, int device);
Result cuDevicePrimaryCtxRetain(Handle* context, int device);

Result cuCtxGetCurrent(Handle* context);
Result cuCtxGetDevice(int* device);
/// Drivers before CUDA 12 lack it.
Result cuCtxGetId(Handle context, unsigned long long* id);
Result cuCtxPushCurrent_v2(Handle context);
Result cuCtxPopCurrent_v2(Handle* context);
Result cuCtxSynchronize();

Result cuModuleLoadDataEx(Handle* module, const void* image, unsigned option_count, int* options,
                          void** values);
Result cuModuleGetFunction(Handle* function, Handle module, const char* name);
Result cuLaunchKernel(Handle function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,
                      unsigned threads_x, unsigned threads_y, unsigned threads_z,
                      unsigned shared_bytes, Handle stream, void** arguments, void** extra);

Result cuMemAlloc_v2(Address* memory, size_t bytes);
Result cuMemFree_v2(Address memory);
Result cuMemAllocHost_v2(void** memory, size_t bytes);
Result cuMemsetD32Async(Address to, unsigned word, size_t count, Handle stream);
Result cuMemcpyHtoDAsync_v2(Address to, const void* from, size_t bytes, Handle stream);
Result cuMemcpyDtoHAsync_v2(void* to, Address from, size_t bytes, Handle stream);
Result cuMemcpyDtoDAsync_v2(Address to, Address from, size_t bytes, Handle stream);

Result cuStreamIsCapturing(Handle stream, int* status);
Result cuThreadExchangeStreamCaptureMode(int* mode);
Result cuStreamSynchronize(Handle stream);
Result cuStreamWaitEvent(Handle stream, Handle event, unsigned flags);
Result cuEventCreate(Handle* event, unsigned flags);
Result cuEventRecord(Handle event, Handle stream);
Result cuEventSynchronize(Handle event);
Result cuEventDestroy_v2(Handle event);
}

}  // namespace halograd::internal::cuda
// NOLINTEND(readability-identifier-naming)
