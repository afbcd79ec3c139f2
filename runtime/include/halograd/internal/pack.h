/* The C interface between the runtime and a pack of compiled ops. Internal. */
#ifndef HALOGRAD_INTERNAL_PACK_H
#define HALOGRAD_INTERNAL_PACK_H

/* NOLINTBEGIN(modernize-*,performance-enum-size): this header is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define HG_PACK_FORMAT 1

/* What a kernel needs of an x86 processor. All other architectures have only the baseline. */
enum { HG_ISA_BASELINE, HG_ISA_AVX2, HG_ISA_AVX512, HG_ISA_COUNT };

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

/* A loadable pack exports this as `hg_pack`. */
typedef struct hg_pack_index {
  uint32_t format;
  const char* name;
  size_t file_count;
  const hg_op_file* const* files; /* Each points to HG_ISA_COUNT entries. */
  uint32_t is_library;            /* Its ops give way to those of the same name in other packs. */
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

/* Every kernel's first argument. Halide's hooks forward to it, so packs hold no state. */
typedef struct hg_kernel_context {
  void* (*allocate)(void* context, size_t bytes);
  void (*release)(void* memory);
  int (*parallel_for)(void* context, hg_task task, int first, int count, uint8_t* closure);
  int threads; /* That parallel_for spreads over. No result depends on it. */
} hg_kernel_context;

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size) */

#endif
