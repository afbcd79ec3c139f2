/* The types of the C interface. An exported model's header repeats them. */
#ifndef HALOGRAD_TYPES_H
#define HALOGRAD_TYPES_H

/* NOLINTBEGIN(modernize-*,performance-enum-size): this header is C. */
#include <stddef.h>
#include <stdint.h>

#define HG_EXPORT __attribute__((visibility("default")))
#define HG_MAX_RANK 64

/* Later releases may add codes. All but HG_OK are failures. */
typedef enum hg_status {
  HG_OK = 0,
  HG_INVALID_ARGUMENT = 1,
  HG_INDEX_OUT_OF_RANGE = 2,
  HG_UNSUPPORTED = 3,
  HG_OUT_OF_MEMORY = 4,
  HG_INTERNAL_ERROR = 5,
  HG_DEVICE_ERROR = 6
} hg_status;

/* The codes and the three structs below are laid out as DLPack's, so a DLTensor* can be cast. */
enum { HG_CPU = 1, HG_CUDA = 2 };
enum { HG_INT = 0, HG_UINT = 1, HG_FLOAT = 2, HG_BFLOAT = 4, HG_BOOL = 6 };

typedef struct hg_device {
  int32_t device_type;
  int32_t device_id;
} hg_device;

typedef struct hg_dtype {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
} hg_dtype;

typedef struct hg_tensor {
  void* data;
  hg_device device;
  int32_t ndim;
  hg_dtype dtype;
  int64_t* shape;
  int64_t* strides; /* In elements. NULL means row-major. */
  uint64_t byte_offset;
} hg_tensor;

/* An output as the op would lay it out. `ndim` is -1 if it is masked off. */
typedef struct hg_layout {
  hg_device device;
  hg_dtype dtype;
  int32_t ndim;
  int64_t shape[HG_MAX_RANK];
  int64_t strides[HG_MAX_RANK];
} hg_layout;

typedef struct hg_thread_pool {
  /* Calls task(closure, i) once for each i in [0, count), and returns when all have returned. */
  void (*parallel_for)(void* user, int count, void (*task)(void* closure, int index),
                       void* closure);
  void* user;
  /* How many tasks can run at once; `count` is never more. If NULL, hg_thread_count() says. */
  int (*thread_count)(void* user);
} hg_thread_pool;

/* NOLINTEND(modernize-*,performance-enum-size) */

#endif
