/* The C interface. No function aborts or throws, and a refused call writes nothing. */
#ifndef HALOGRAD_HALOGRAD_H
#define HALOGRAD_HALOGRAD_H

/* NOLINTBEGIN(modernize-*,performance-enum-size): this header is C. */
#include <stddef.h>
#include <stdint.h>

#include "types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Of the library that is running, such as "0.1.0". */
HG_EXPORT const char* hg_version(void);

/* The message of this thread's last failed call. */
HG_EXPORT const char* hg_last_error(void);

/* The tensors of one argument or output: none, one, or a list. */
typedef struct hg_slot {
  const hg_tensor* tensors;
  size_t count;
} hg_slot;

typedef enum hg_kind {
  HG_DEFAULT = 0, /* Absent if the argument is optional, and else its default. */
  HG_TENSORS,
  HG_INTEGER, /* Flags too. */
  HG_INTEGERS,
  HG_REAL,
  HG_DTYPE
} hg_kind;

typedef struct hg_argument {
  int32_t kind; /* An hg_kind. */
  size_t count; /* Of `tensors` or `integers`. */
  union {
    const hg_tensor* tensors;
    int64_t integer;
    const int64_t* integers;
    double real;
    hg_dtype dtype;
  } value;
} hg_argument;

static inline hg_argument hg_tensors(const hg_tensor* tensors, size_t count) {
  hg_argument argument = {HG_TENSORS, count, {tensors}};
  return argument;
}

static inline hg_argument hg_integer(int64_t integer) {
  hg_argument argument = {HG_INTEGER, 1, {NULL}};
  argument.value.integer = integer;
  return argument;
}

static inline hg_argument hg_integers(const int64_t* integers, size_t count) {
  hg_argument argument = {HG_INTEGERS, count, {NULL}};
  argument.value.integers = integers;
  return argument;
}

static inline hg_argument hg_real(double real) {
  hg_argument argument = {HG_REAL, 1, {NULL}};
  argument.value.real = real;
  return argument;
}

/* One tensor, or none if it is NULL. */
static inline hg_argument hg_tensor_argument(const hg_tensor* tensor) {
  hg_argument argument = {tensor == NULL ? HG_DEFAULT : HG_TENSORS, 1, {tensor}};
  return argument;
}

static inline hg_slot hg_tensor_slot(const hg_tensor* tensor) {
  hg_slot slot = {tensor, tensor == NULL ? 0U : 1U};
  return slot;
}

static inline hg_argument hg_optional_integer(const int64_t* integer) {
  return integer == NULL ? hg_tensor_argument(NULL) : hg_integer(*integer);
}

static inline hg_argument hg_optional_real(const double* real) {
  return real == NULL ? hg_tensor_argument(NULL) : hg_real(*real);
}

static inline hg_argument hg_optional_dtype(const hg_dtype* dtype) {
  hg_argument argument = {dtype == NULL ? HG_DEFAULT : HG_DTYPE, 1, {NULL}};
  if (dtype != NULL) argument.value.dtype = *dtype;
  return argument;
}

typedef struct hg_op hg_op;

/* The handle stays valid until the process ends. A user's op hides the library's of the same name,
 * which "halograd::name" still finds. */
HG_EXPORT hg_status hg_find_op(const char* name, const hg_op** op);
/* Registers the ops of a pack that halograd_add_ops built. A pack is native code. */
HG_EXPORT hg_status hg_load_pack(const char* path);
HG_EXPORT size_t hg_argument_count(const hg_op* op);
HG_EXPORT size_t hg_output_count(const hg_op* op);

/* Fills one layout for each output. It reads no data, so the tensors' pointers may be NULL. */
HG_EXPORT hg_status hg_infer(const hg_op* op, const hg_argument* arguments, size_t argument_count,
                             hg_layout* outputs, size_t output_count);

/* Infers over symbols. Arguments read "input=f32[N,C,?]" or "stride=2,1". The result has a line
 * "out: f32[N,C,?]" for each output, then a line "requires ..." for each constraint, and stays
 * valid until this thread's next call of this function. */
HG_EXPORT hg_status hg_infer_symbolic(const hg_op* op, const char* const* arguments,
                                      size_t argument_count, const char** result);

/* Runs the op into the caller's outputs, which may have any strides. An empty slot is not computed.
 */
HG_EXPORT hg_status hg_call(const hg_op* op, const hg_argument* arguments, size_t argument_count,
                            const hg_slot* outputs, size_t output_count);

/* Writes the arguments' gradients. `outputs` and `grad_outputs` have a slot for each output; an
 * empty one in `grad_outputs` counts as zero. `grad_arguments` has a slot for each argument, and a
 * gradient is stopped if its slot is empty or its `data` is NULL. Tensors whose values the VJP does
 * not read may have NULL data. */
HG_EXPORT hg_status hg_vjp(const hg_op* op, const hg_argument* arguments, size_t argument_count,
                           const hg_slot* outputs, const hg_slot* grad_outputs, size_t output_count,
                           const hg_slot* grad_arguments);

/* Sets a flag for each argument and output: whether hg_vjp() reads its values. `stopped` has a flag
 * for each argument whose gradient will not be asked for, or is NULL if all will be. */
HG_EXPORT hg_status hg_saved_for_vjp(const hg_op* op, const hg_argument* arguments,
                                     const uint8_t* stopped, size_t argument_count,
                                     uint8_t* argument_saved, uint8_t* output_saved,
                                     size_t output_count);

/* Writes the outputs' tangents. `tangents` has a slot for each argument; empty ones count as zero.
 */
HG_EXPORT hg_status hg_jvp(const hg_op* op, const hg_argument* arguments, const hg_slot* tangents,
                           size_t argument_count, const hg_slot* outputs,
                           const hg_slot* output_tangents, size_t output_count);

/* Sends this thread's further work on a CUDA device to a CUstream. NULL is the default stream. */
HG_EXPORT hg_status hg_set_stream(hg_device device, void* stream);
/* Waits for all work on the device, and reports the first bad index that it has met. */
HG_EXPORT hg_status hg_synchronize(hg_device device);

HG_EXPORT int hg_thread_count(void);
HG_EXPORT hg_status hg_set_thread_count(int count);

/* Runs all kernels of this process on the caller's threads. NULL restores halograd's own. */
HG_EXPORT hg_status hg_set_thread_pool(const hg_thread_pool* pool);

typedef struct hg_allocator {
  void* (*allocate)(void* user, size_t bytes, size_t alignment); /* NULL if there is no memory. */
  void (*release)(void* user, void* memory);
  void* user;
} hg_allocator;

/* Takes all further CPU tensors and scratch of this process from the caller, on any thread. A
 * buffer goes back to the allocator that it came from. NULL restores halograd's own. */
HG_EXPORT hg_status hg_set_allocator(const hg_allocator* allocator);

/* Returns to the system the buffers that are kept for reuse. */
HG_EXPORT void hg_release_cached_memory(void);

/* Lends memory for the temporaries of this thread's C calls. What does not fit is allocated. */
HG_EXPORT hg_status hg_set_scratch(void* memory, size_t bytes);
/* The scratch with which this thread's last hg_call, hg_vjp or hg_jvp would have allocated no
 * buffer. */
HG_EXPORT size_t hg_scratch_needed(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size) */

#endif
