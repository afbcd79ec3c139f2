// All that the runtime uses of OpenCL 1.2, so that it builds without its headers. The functions are
// looked up in libOpenCL.so.1, and never linked.
#pragma once

#include <cstddef>
#include <cstdint>

namespace halograd::internal::opencl {

using Result = int32_t;
/// A platform, device, context, queue, buffer, program, kernel or event.
using Handle = void*;

constexpr Result kSuccess = 0;
constexpr Result kNoMemoryForBuffer = -4;
constexpr Result kNoMemoryOnHost = -6;
constexpr Result kBadBufferSize = -61;

constexpr uint64_t kAllDevices = 0xFFFFFFFF;
constexpr uint64_t kGpu = 1 << 2;
constexpr uint64_t kReadAndWrite = 1;
constexpr uint64_t kRoundsDivisionAndRoots = 1 << 7;

// What can be asked of a device, a program and a kernel.
constexpr uint32_t kDeviceType = 0x1000;
constexpr uint32_t kSingleFeatures = 0x101B;
constexpr uint32_t kLocalBytes = 0x1023;
constexpr uint32_t kDeviceName = 0x102B;
constexpr uint32_t kDoubleFeatures = 0x1032;
constexpr uint32_t kBuildLog = 0x1183;
constexpr uint32_t kMostThreadsOfKernel = 0x11B0;

extern "C" {
Result clGetPlatformIDs(uint32_t room, Handle* platforms, uint32_t* count);
Result clGetDeviceIDs(Handle platform, uint64_t type, uint32_t room, Handle* devices,
                      uint32_t* count);
Result clGetDeviceInfo(Handle device, uint32_t what, size_t room, void* value, size_t* size);
Handle clCreateContext(const intptr_t* properties, uint32_t count, const Handle* devices,
                       void* callback, void* user, Result* result);
Handle clCreateCommandQueue(Handle context, Handle device, uint64_t properties, Result* result);
Handle clCreateBuffer(Handle context, uint64_t flags, size_t bytes, void* host, Result* result);

Handle clCreateProgramWithSource(Handle context, uint32_t count, const char* const* sources,
                                 const size_t* lengths, Result* result);
Result clBuildProgram(Handle program, uint32_t count, const Handle* devices, const char* options,
                      void* callback, void* user);
Result clGetProgramBuildInfo(Handle program, Handle device, uint32_t what, size_t room, void* value,
                             size_t* size);
Handle clCreateKernel(Handle program, const char* name, Result* result);
Result clGetKernelWorkGroupInfo(Handle kernel, Handle device, uint32_t what, size_t room,
                                void* value, size_t* size);
Result clSetKernelArg(Handle kernel, uint32_t index, size_t size, const void* value);

// Each of these ends with the events to wait for, and a place for its own.
Result clEnqueueNDRangeKernel(Handle queue, Handle kernel, uint32_t rank, const size_t* offsets,
                              const size_t* all_threads, const size_t* threads_in_block, uint32_t,
                              const Handle*, Handle*);
Result clEnqueueFillBuffer(Handle queue, Handle buffer, const void* pattern, size_t pattern_bytes,
                           size_t offset, size_t bytes, uint32_t, const Handle*, Handle*);
Result clEnqueueWriteBuffer(Handle queue, Handle buffer, uint32_t blocks, size_t offset,
                            size_t bytes, const void* from, uint32_t, const Handle*, Handle*);
Result clEnqueueReadBuffer(Handle queue, Handle buffer, uint32_t blocks, size_t offset,
                           size_t bytes, void* to, uint32_t, const Handle*, Handle*);
Result clEnqueueCopyBuffer(Handle queue, Handle from, Handle to, size_t from_offset,
                           size_t to_offset, size_t bytes, uint32_t, const Handle*, Handle*);
Result clEnqueueMarkerWithWaitList(Handle queue, uint32_t, const Handle*, Handle*);

Result clWaitForEvents(uint32_t count, const Handle* events);
Result clFlush(Handle queue);
Result clFinish(Handle queue);

Result clReleaseEvent(Handle event);
Result clReleaseProgram(Handle program);
Result clReleaseMemObject(Handle buffer);
Result clReleaseContext(Handle context);
}

}  // namespace halograd::internal::opencl
