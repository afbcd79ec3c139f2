// All that kernels need of Halide's runtime. The build renames each halide_X that they call to
// hg_hook_X, so they can live beside another Halide runtime. Every pack has its own hidden copy.
#pragma once

#include "halograd/internal/pack.h"

#define HG_HOOK extern "C" __attribute__((used, visibility("hidden"))) inline

HG_HOOK void* hg_hook_malloc(void* context, size_t bytes) {
  return static_cast<hg_kernel_context*>(context)->allocate(context, bytes);
}

HG_HOOK void hg_hook_free(void* context, void* memory) {
  static_cast<hg_kernel_context*>(context)->release(memory);
}

HG_HOOK int hg_hook_do_par_for(void* context, hg_task task, int first, int count,
                               uint8_t* closure) {
  return static_cast<hg_kernel_context*>(context)->parallel_for(context, task, first, count,
                                                                closure);
}

HG_HOOK int hg_hook_threads(void* context) {
  return static_cast<hg_kernel_context*>(context)->threads;
}

HG_HOOK void* hg_hook_keep(void* context, size_t bytes) {
  return static_cast<hg_kernel_context*>(context)->keep(context, bytes);
}

HG_HOOK int hg_hook_is_kept(void* context) {
  return static_cast<hg_kernel_context*>(context)->is_kept;
}

HG_HOOK int hg_hook_launch(void* context, const char* source, const char* name, int blocks_x,
                           int blocks_y, int blocks_z, int threads_x, int threads_y, int threads_z,
                           int shared_bytes, const size_t* sizes, void* const* arguments,
                           const uint8_t* is_buffer, int argument_count) {
  if (blocks_x <= 0 || blocks_y <= 0 || blocks_z <= 0) return 0;
  const hg_launch launch{source,
                         name,
                         {blocks_x, blocks_y, blocks_z},
                         {threads_x, threads_y, threads_z},
                         shared_bytes,
                         argument_count,
                         arguments,
                         sizes,
                         is_buffer};
  return static_cast<hg_kernel_context*>(context)->launch(context, &launch);
}

// Halide's own would print and abort. The code says all that the planner needs.
HG_HOOK int hg_hook_error_out_of_memory(void* /*context*/) { return -11; }

HG_HOOK int hg_hook_error_buffer_allocation_too_large(void* context, const char* /*name*/,
                                                      uint64_t /*size*/, uint64_t /*limit*/) {
  return hg_hook_error_out_of_memory(context);
}
