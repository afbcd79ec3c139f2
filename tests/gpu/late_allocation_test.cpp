// OpenCL's drivers may allocate a buffer only when a command first uses it. This program stands
// between the runtime and the real driver, and makes it such a one, with little memory.
#include <dlfcn.h>

#include <array>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <map>
#include <set>
#include <utility>

#include "runtime/device/device_scope.h"
#include "runtime/device/opencl_api.h"

namespace halograd::internal::opencl {
namespace {

constexpr size_t kMebibyte = size_t{1} << 20U;
constexpr size_t kCapacity = 10 * kMebibyte;

struct SmallDevice {
  /// Gives the buffers their memory, if all of them fit.
  bool make_resident(std::set<Handle> used) {
    used.insert(resident.begin(), resident.end());
    size_t total = leaving;
    for (Handle buffer : used) total += sizes.at(buffer);
    if (total <= kCapacity) resident = std::move(used);
    return total <= kCapacity;
  }

  void* driver = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_GLOBAL);
  std::map<Handle, size_t> sizes;
  std::set<Handle> resident;
  std::set<Handle> arguments;
  size_t leaving = 0;  ///< Released, but queued commands may still use it.
  bool fails_to_finish = false;
} small;

}  // namespace

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name.
#define REAL(name) reinterpret_cast<decltype(&name)>(dlsym(small.driver, #name))

extern "C" {

Handle clCreateBuffer(Handle context, uint64_t flags, size_t bytes, void* host, Result* result) {
  Handle buffer = REAL(clCreateBuffer)(context, flags, bytes, host, result);
  small.sizes[buffer] = bytes;
  return buffer;
}

Result clReleaseMemObject(Handle buffer) {
  if (small.resident.erase(buffer) != 0) small.leaving += small.sizes.at(buffer);
  return REAL(clReleaseMemObject)(buffer);
}

Result clFinish(Handle queue) {
  small.leaving = 0;
  return std::exchange(small.fails_to_finish, false) ? kNoMemoryForBuffer : REAL(clFinish)(queue);
}

Result clSetKernelArg(Handle kernel, uint32_t index, size_t size, const void* value) {
  if (index == 0) small.arguments = {*static_cast<const Handle*>(value)};
  return REAL(clSetKernelArg)(kernel, index, size, value);
}

Result clEnqueueNDRangeKernel(Handle queue, Handle kernel, uint32_t rank, const size_t* offsets,
                              const size_t* all_threads, const size_t* threads_in_block,
                              uint32_t count, const Handle* events, Handle* own) {
  if (!small.make_resident(small.arguments)) return kNoMemoryForBuffer;
  return REAL(clEnqueueNDRangeKernel)(queue, kernel, rank, offsets, all_threads, threads_in_block,
                                      count, events, own);
}

Result clEnqueueFillBuffer(Handle queue, Handle buffer, const void* pattern, size_t pattern_bytes,
                           size_t offset, size_t bytes, uint32_t count, const Handle* events,
                           Handle* own) {
  if (!small.make_resident({buffer})) return kNoMemoryForBuffer;
  return REAL(clEnqueueFillBuffer)(queue, buffer, pattern, pattern_bytes, offset, bytes, count,
                                   events, own);
}

Result clEnqueueWriteBuffer(Handle queue, Handle buffer, uint32_t blocks, size_t offset,
                            size_t bytes, const void* from, uint32_t count, const Handle* events,
                            Handle* own) {
  if (!small.make_resident({buffer})) return kNoMemoryForBuffer;
  return REAL(clEnqueueWriteBuffer)(queue, buffer, blocks, offset, bytes, from, count, events, own);
}

}  // extern "C"

namespace {

constexpr uint32_t kSeven = 7;

void launch_seven(DeviceScope& scope, void* to) {
  const std::array<void*, 1> arguments{static_cast<void*>(&to)};
  const uint8_t is_buffer = 1;
  scope.launch({.source = "kernel void seven(global uint* to, long at, local int* s) { *to = 7; }",
                .name = "seven",
                .blocks = {1, 1, 1},
                .threads = {1, 1, 1},
                .argument_count = 1,
                .arguments = arguments.data(),
                .is_buffer = &is_buffer});
}

void fill_seven(DeviceScope& scope, void* to) { scope.fill(to, kSeven, sizeof kSeven); }
void upload_seven(DeviceScope& scope, void* to) {
  scope.copy_to_device(to, &kSeven, sizeof kSeven);
}

struct WithCachedBlock {
  WithCachedBlock() {
    scope.release_cached_memory();
    scope.synchronize();
    fill_seven(scope, scope.allocate("cached", 6 * kMebibyte)->address);
    REQUIRE(small.resident.size() == 1);
  }

  template <class Call>
  static bool runs_out_of_memory(Call call) {
    try {
      call();
    } catch (const Error& error) {
      return error.kind() == ErrorKind::OutOfMemory;
    }
    return false;
  }

  DeviceScope scope{"test", Device::parse("opencl")};
};

TEST_CASE_METHOD(WithCachedBlock, "a command that finds no memory gets that of the cache") {
  const auto write_seven = GENERATE(&launch_seven, &fill_seven, &upload_seven);
  const SharedBlock larger = scope.allocate("larger", 8 * kMebibyte);
  write_seven(scope, larger->address);
  uint32_t found = 0;
  scope.copy_to_host(&found, larger->address, sizeof found);
  CHECK(found == kSeven);

  const SharedBlock excess = scope.allocate("excess", 4 * kMebibyte);
  CHECK(runs_out_of_memory([&] { write_seven(scope, excess->address); }));
}

TEST_CASE_METHOD(WithCachedBlock, "a wait that reports a lack of memory empties the cache") {
  small.fails_to_finish = true;
  CHECK(runs_out_of_memory([&] { scope.synchronize(); }));
  CHECK(small.resident.empty());
}

}  // namespace
}  // namespace halograd::internal::opencl
