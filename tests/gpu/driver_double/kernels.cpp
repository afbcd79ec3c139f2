// The driver's functions for modules and launches.
#include <cstdio>
#include <cstring>

#include "tests/gpu/driver_double/state.h"

namespace halograd::internal::cuda {

using namespace driver_double;

namespace {

Module compile(const char* text) {
  constexpr int kCapability = 80;
  const ptx::Module parsed = ptx::parse(text);
  if (parsed.target == 0 || parsed.target > kCapability)
    throw ptx::Unsupported("its target is not sm_80 or an earlier one");
  Module module{.context = &current_context()};
  for (const auto& [name, function] : parsed.functions) {
    if (function.is_entry) module.kernels.emplace(name, ptx::decode(parsed, name));
  }
  return module;
}

void write_log(const char* text, std::span<int> options, void** values) {
  char* log = nullptr;
  size_t size = 0;
  for (size_t index = 0; index < options.size(); ++index) {
    if (options[index] == kErrorLog) log = static_cast<char*>(values[index]);
    if (options[index] == kErrorLogSize) size = reinterpret_cast<uintptr_t>(values[index]);
  }
  if (log != nullptr) std::snprintf(log, size, "%s", text);
}

void require_within_limits(const ptx::Grid& grid, const ptx::Kernel& kernel) {
  constexpr std::array<uint32_t, 3> kMostBlocks{INT32_MAX, 65535, 65535};
  constexpr std::array<uint32_t, 3> kMostThreads{1024, 1024, 64};
  for (size_t axis = 0; axis < 3; ++axis) {
    require(grid.blocks[axis] >= 1 && grid.blocks[axis] <= kMostBlocks[axis], kInvalidValue,
            "the grid's size is out of range");
    require(grid.threads[axis] >= 1 && grid.threads[axis] <= kMostThreads[axis], kInvalidValue,
            "the block's size is out of range");
  }
  require(grid.threads[0] * grid.threads[1] * grid.threads[2] <= kernel.most_threads, kInvalidValue,
          "the block has too many threads");
  require(grid.shared_bytes <= 48 << 10, kInvalidValue, "it asks for too much shared memory");
  require(kernel.parameter_bytes <= 4096, kInvalidValue, "its parameters exceed 4 KiB");
}

/// Like the driver, it takes their number and their sizes from the PTX.
std::vector<uint8_t> packed_arguments(const ptx::Kernel& kernel, void** arguments) {
  std::vector<uint8_t> packed(kernel.parameter_bytes);
  for (const ptx::Place& place : kernel.parameters) {
    require(arguments != nullptr && *arguments != nullptr, kInvalidValue, "an argument is missing");
    std::memcpy(&packed[place.offset], *arguments++, place.bytes);
  }
  return packed;
}

}  // namespace

extern "C" {

Result cuModuleLoadDataEx(Handle* module, const void* image, unsigned option_count, int* options,
                          void** values) {
  return enter({"cuModuleLoadDataEx"}, [&] {
    current_context();
    require_no_capture();
    try {
      *module = state().modules.add(compile(static_cast<const char*>(image)));
    } catch (const std::exception& error) {
      write_log(error.what(), {options, option_count}, values);
      throw Refusal(kInvalidPtx, error.what());
    }
  });
}

Result cuModuleGetFunction(Handle* function, Handle module, const char* name) {
  return enter({"cuModuleGetFunction"}, [&] {
    const Module& own = state().modules.at(module);
    require(own.kernels.contains(name), kNotFound, "the module has no such entry");
    *function = state().functions.add({own.context, &own.kernels.at(name)});
  });
}

Result cuLaunchKernel(Handle function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,
                      unsigned threads_x, unsigned threads_y, unsigned threads_z,
                      unsigned shared_bytes, Handle stream, void** arguments, void** extra) {
  const ptx::Grid grid{
      {blocks_x, blocks_y, blocks_z}, {threads_x, threads_y, threads_z}, shared_bytes};
  const Call call{"cuLaunchKernel", nullptr,     stream,      shared_bytes,
                  function,         grid.blocks, grid.threads};
  return enter(call, [&] {
    const Function& own = state().functions.at(function);
    Stream& on = stream_of(stream);
    require(own.context == on.context, kInvalidHandle, "the function belongs to another context");
    require(extra == nullptr, kInvalidValue, "the double takes no `extra`");
    require_within_limits(grid, *own.kernel);
    std::vector<uint8_t> packed = packed_arguments(*own.kernel, arguments);
    if (!state().executes) return;
    on.add([own, grid, parameters = std::move(packed)] {
      ptx::launch(*own.kernel, grid, parameters,
                  [&](Address address) { return state().memory.region_of(address, *own.context); });
    });
  });
}

}  // extern "C"
}  // namespace halograd::internal::cuda
