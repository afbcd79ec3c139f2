/* The C interface between the runtime and a pack of compiled ops. Internal. */
#ifndef HALOGRAD_INTERNAL_PACK_H
#define HALOGRAD_INTERNAL_PACK_H

/* NOLINTBEGIN(modernize-*,performance-enum-size): this header is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define HG_PACK_FORMAT 4

/* What a kernel needs of an x86 processor. All other architectures have only the baseline. */
enum { HG_ISA_BASELINE, HG_ISA_AVX2, HG_ISA_AVX512, HG_ISA_COUNT };

/* Where a pack's kernels run. */
enum { HG_PACK_CPU, HG_PACK_CUDA, HG_PACK_OPENCL, HG_PACK_DEVICES };

/* Takes pointers to its arguments. Returns 0, or one of Halide's error codes. */
typedef int (*hg_kernel)(void** arguments);

/* The ops of one source file, for one instruction set. `kernels` is NULL if it was not built. */
typedef struct hg_op_file {
  const char* descriptors;
  size_t descriptors_size;
  uint64_t checksum;
  const hg_kernel* kernels;
  const char* const* loop_nests; /* One for each kernel. */
} hg_op_file;

/* A loadable pack exports this as `hg_pack`. A device's pack has the name and the ops of a CPU
 * pack, but steps and forms of its own, and kernels only under HG_ISA_BASELINE. */
typedef struct hg_pack_index {
  uint32_t format;
  const char* name;
  size_t file_count;
  const hg_op_file* const* files; /* Each points to HG_ISA_COUNT entries. */
  uint32_t is_library;            /* Its ops give way to those of the same name in other packs. */
  uint32_t device;
  const hg_kernel* const* copy_kernels; /* By instruction set. Only the library's device packs. */
} hg_pack_index;

/* The last bytes of a loadable pack. They are checked first, as a damaged library crashes dlopen.
 */
typedef struct hg_pack_seal {
  uint64_t checksum; /* Of all that precedes the seal. */
  uint64_t format;
  uint64_t magic;
} hg_pack_seal;
#define HG_PACK_MAGIC UINT64_C(0x646172676F6C6168) /* "halograd" */

/* Packs that are linked into a program call this when it starts. */
__attribute__((visibility("default"))) void hg_register_pack(const hg_pack_index* pack);

typedef int (*hg_task)(void* context, int index, uint8_t* closure);

/* One grid of threads on a device. It is never empty. */
typedef struct hg_launch {
  const char* source; /* PTX or OpenCL C, ended by a zero. Its address stands for it. */
  const char* name;
  int blocks[3];
  int threads[3];
  int shared_bytes;
  int argument_count;
  void* const* arguments; /* Each points to its value. A buffer's value is a device address. */
  const size_t* sizes;
  /* In OpenCL a buffer is two parameters, a cl_mem and a long of bytes into it, and the shared
   * memory is a last one. */
  const uint8_t* is_buffer;
} hg_launch;

/* The `type` of a buffer tells a kernel how its elements are stored. */
enum {
  HG_STORED_AS_COMPUTED,
  HG_STORED_F16,
  HG_STORED_BF16,
  HG_STORED_BOOL,
  HG_STORED_U8,
  HG_STORED_I8,
  HG_STORED_I16,
  HG_STORED_I32
};

/* Every kernel's first argument. Halide's hooks forward to it, so packs hold no state. */
typedef struct hg_kernel_context {
  void* (*allocate)(void* context, size_t bytes);
  void (*release)(void* memory);
  int (*parallel_for)(void* context, hg_task task, int first, int count, uint8_t* closure);
  int threads; /* That parallel_for spreads over. No result depends on it. */
  /* On a device. `allocate` and `release` then deal in its memory, in the order of the launches. */
  int (*launch)(void* context, const hg_launch* launch);
  /* For a kernel of a program that packs a frozen tensor: memory for that, which goes to `release`
   * too, and whether an earlier run has filled it. */
  void* (*keep)(void* context, size_t bytes);
  int is_kept;
} hg_kernel_context;

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size) */

#endif
