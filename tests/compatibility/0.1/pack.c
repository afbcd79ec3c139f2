/* A pack of format 1, with none of halograd's headers. The descriptor is what release 0.1 made of
 *
 *   HG_OP(scaled_square) {
 *     const Tensor x = op.input("self", {op.axes("S")});
 *     const Scalar factor = op.real("factor", 1);
 *     op.output("out", factor * x * x);
 *   }
 *
 * for f32. The kernels stand in for Halide's, and take their arguments in the same way. */
#include <stddef.h>
#include <stdint.h>

static const char kDescriptors[] =
    "\1\15scaled_square\2\4self\0\0\0\0\0\0\0\0\0\0\6factor\3\0\0\1\1\200\200\200\200\200\200\200"
    "\370\77\0\0\0\0\0\0\1\0\1\1S\1A\0\0\0\0\0\0\1\0\24\10\0\0\1\0\1\1\0\0\0\2\0\0\0\0\2\1\0\1\0"
    "\12\0\3\1\0\0\1\0\0\2\2\1\12\0\3\1\0\0\1\0\0\2\3\1\10\0\0\1\0\3\1\0\0\0\12\0\3\1\0\0\1\0\0\2"
    "\3\5\12\0\3\1\0\0\1\0\0\2\2\5\1\0\0\0\0\0\1\0\1\0\12\0\3\1\0\0\1\0\0\2\7\1\12\0\1\1\0\0\1\0\0"
    "\2\11\6\10\0\0\1\0\2\1\0\0\0\10\0\0\1\0\5\1\0\0\0\12\0\3\1\0\0\1\0\0\2\14\1\12\0\3\1\0\0\1\0"
    "\0\2\15\2\12\0\3\1\0\0\1\0\0\2\14\3\12\0\1\1\0\0\1\0\0\2\16\17\12\0\3\1\0\0\1\0\0\2\1\14\12\0"
    "\3\1\0\0\1\0\0\2\21\2\12\0\3\1\0\0\1\0\0\2\3\14\12\0\1\1\0\0\1\0\0\2\23\23\6\4self\0\0\1\0\1"
    "\1\0\1\0\0\0\0\0\0\0\0\1\0\0\0\0\200\200\200\200\200\200\200\200\300\1\200\200\200\200\200"
    "\200\200\200\100\0\3out\2\0\1\0\1\1\0\0\0\1\0\0\4\0\0\0\1\0\0\0\0\200\200\200\200\200\200\200"
    "\200\300\1\200\200\200\200\200\200\200\200\100\0\6d_self\6\0\1\0\1\1\0\0\1\1\0\0\0\0\0\0\0\0"
    "\0\0\0\200\200\200\200\200\200\200\200\300\1\200\200\200\200\200\200\200\200\100\0\11grad_sel"
    "f\5\0\1\0\1\1\0\0\1\1\0\0\24\0\0\0\0\0\0\0\0\200\200\200\200\200\200\200\200\300\1\200\200"
    "\200\200\200\200\200\200\100\0\10grad_out\4\0\1\0\1\1\0\0\2\2\0\0\0\0\0\0\0\0\0\0\0\200\200"
    "\200\200\200\200\200\200\300\1\200\200\200\200\200\200\200\200\100\0\5d_out\7\0\1\0\1\1\0\0\2"
    "\2\0\0\12\0\0\0\0\0\0\0\0\200\200\200\200\200\200\200\200\300\1\200\200\200\200\200\200\200"
    "\200\100\0\0\0\0\0\0\1\1\1\1\2\1\13elementwise\3\1\0\1\0\1\0\1\2\2\1\3\1\2\4\2\0\0\2\3\1\2\4"
    "\1\1\0\1\1\3\1\0\0\0\0\0\0\0\0\0\0\0\1\2\1\5\1\4\1\13elementwise\3\1\0\1\0\1\0\1\2\3\1\3\1\2"
    "\4\2\0\0\5\3\1\2\4\2\0\0\4\3\1\2\4\1\1\0\1\1\3\2\0\0\0\0\0\0\0\0\0\0\0\1\2\1\3\1\6\1\13elemen"
    "twise\3\1\0\1\0\1\0\1\2\3\3\3\1\2\4\2\0\0\1\3\1\2\4\2\0\0\6\3\1\2\4\1\1\0\2\1\3\3\0\0\0\0\0\0"
    "\0\0\0\0\0\0\0\1\0\1\0\1\1\0";

typedef int (*Task)(void* context, int index, uint8_t* closure);
typedef int (*Kernel)(void** arguments);

typedef struct {
  void* (*allocate)(void* context, size_t bytes);
  void (*release)(void* memory);
  int (*parallel_for)(void* context, Task task, int first, int count, uint8_t* closure);
  int threads;
} Context;

typedef struct {
  int32_t min, extent, stride;
  uint32_t flags;
} Dimension;

typedef struct {
  uint64_t device;
  const void* device_interface;
  float* host;
  uint64_t flags;
  uint32_t type;
  int32_t dimensions;
  const Dimension* dim;
} Buffer;

/* A product of two tensors and a number, over three loops. */
typedef struct {
  int32_t columns, rows;
  float factor;
  const Buffer *a, *b, *out;
} Product;

static float* at(const Buffer* buffer, ptrdiff_t column, ptrdiff_t row, ptrdiff_t plane) {
  const Dimension* dim = buffer->dim;
  return buffer->host + column * dim[0].stride + row * dim[1].stride + plane * dim[2].stride;
}

static int multiply_plane(void* given, int plane, uint8_t* closure) {
  const Context* context = given;
  const Product* p = (const Product*)closure;
  float* line = context->allocate(given, sizeof(float) * (p->columns + 1));
  if (line == NULL) return -11;
  for (int row = 0; row < p->rows; ++row) {
    for (int x = 0; x < p->columns; ++x)
      line[x] = p->factor * *at(p->a, x, row, plane) * *at(p->b, x, row, plane);
    for (int x = 0; x < p->columns; ++x) *at(p->out, x, row, plane) = line[x];
  }
  context->release(line);
  return 0;
}

/* The arguments are the context, three extents, the factor, the inputs and the output. */
static int multiply(void** arguments, double times, int inputs) {
  Context* context = *(Context**)arguments[0];
  Product product = {*(int32_t*)arguments[1],
                     *(int32_t*)arguments[2],
                     (float)(times * *(double*)arguments[4]),
                     arguments[5],
                     arguments[4 + inputs],
                     arguments[5 + inputs]};
  if (context->threads < 1) return -1;
  return context->parallel_for(context, multiply_plane, 0, *(int32_t*)arguments[3],
                               (uint8_t*)&product);
}

static int forward(void** arguments) { return multiply(arguments, 1, 1); }
static int derivative(void** arguments) { return multiply(arguments, 2, 2); }

static const Kernel kKernels[] = {forward, derivative, derivative, NULL};
static const char* const kLoopNests[] = {"", "", "", NULL};

/* For the baseline, AVX2 and AVX-512. */
static const struct File {
  const char* descriptors;
  size_t descriptors_size;
  uint64_t checksum;
  const Kernel* kernels;
  const char* const* loop_nests;
} kFile[3] = {{kDescriptors, sizeof kDescriptors - 1, 15045116931296354180U, kKernels, kLoopNests}};
static const struct File* const kFiles[] = {kFile};

const struct Index {
  uint32_t format;
  const char* name;
  size_t file_count;
  const struct File* const* files;
  uint32_t is_library;
  uint32_t device;
  const Kernel* const* copy_kernels;
} hg_pack = {1, "old", 1, kFiles, 0, 0, NULL};
