#include <halograd/halograd.h>
#include <halograd/ops_c.h>
#include <old/ops_c.h>
#include <stdio.h>
#include <string.h>

static int failures;

static void expect(int holds, int line) {
  if (holds) return;
  printf("line %d does not hold; the last error is '%s'\n", line, hg_last_error());
  ++failures;
}
#define EXPECT(condition) expect(condition, __LINE__)

static int64_t shape[] = {2, 2};

static hg_tensor matrix(float* data) {
  const hg_tensor tensor = {data, {HG_CPU, 0}, 2, {HG_FLOAT, 32, 1}, shape, NULL, 0};
  return tensor;
}

/* Programs that are compiled already have these numbers built in. */
static void numbers(void) {
  EXPECT(HG_OK == 0 && HG_INVALID_ARGUMENT == 1 && HG_INDEX_OUT_OF_RANGE == 2);
  EXPECT(HG_UNSUPPORTED == 3 && HG_OUT_OF_MEMORY == 4 && HG_INTERNAL_ERROR == 5);
  EXPECT(HG_CPU == 1 && HG_INT == 0 && HG_UINT == 1 && HG_FLOAT == 2 && HG_BFLOAT == 4);
  EXPECT(HG_BOOL == 6 && HG_DEFAULT == 0 && HG_TENSORS == 1 && HG_INTEGER == 2);
  EXPECT(HG_INTEGERS == 3 && HG_REAL == 4 && HG_DTYPE == 5);
  EXPECT(sizeof(hg_tensor) == 48 && offsetof(hg_tensor, dtype) == 20);
  EXPECT(sizeof(hg_slot) == 16 && offsetof(hg_slot, count) == 8);
  EXPECT(sizeof(hg_argument) == 24 && offsetof(hg_argument, value) == 16);
  EXPECT(sizeof(hg_layout) == 1040 && offsetof(hg_layout, strides) == 528);
  EXPECT(sizeof(hg_thread_pool) == 24 && sizeof(hg_allocator) == 24);
}

static void by_name(void) {
  float data[][4] = {{1, 2, 3, 4}, {0}, {1, 1, 1, 1}, {0}};
  const hg_tensor x = matrix(data[0]), y = matrix(data[1]), g = matrix(data[2]);
  const hg_tensor dx = matrix(data[3]);
  const hg_argument arguments[] = {hg_tensors(&x, 1), hg_tensor_argument(&x)};
  const hg_slot output = hg_tensor_slot(&y), given = hg_tensor_slot(&g);
  const hg_slot wanted[] = {{&dx, 1}, {NULL, 0}}, tangents[] = {{&g, 1}, {NULL, 0}};
  const char* const specs[] = {"self=f32[B,K]", "mat2=f32[K,10]"};
  const char* text = "";
  const hg_op* mm = NULL;
  hg_layout layout;

  EXPECT(hg_find_op("mm", &mm) == HG_OK && hg_argument_count(mm) == 2 && hg_output_count(mm) == 1);
  EXPECT(hg_infer(mm, arguments, 2, &layout, 1) == HG_OK && layout.strides[0] == 2);
  EXPECT(hg_infer_symbolic(mm, specs, 2, &text) == HG_OK && strcmp(text, "out: f32[B,10]\n") == 0);
  EXPECT(hg_call(mm, arguments, 2, &output, 1) == HG_OK && data[1][3] == 22);
  EXPECT(hg_vjp(mm, arguments, 2, &output, &given, 1, wanted) == HG_OK && data[3][1] == 7);
  EXPECT(hg_jvp(mm, arguments, tangents, 2, &output, wanted, 1) == HG_OK && data[3][1] == 6);
  EXPECT(hg_call(mm, arguments, 1, &output, 1) == HG_INVALID_ARGUMENT);
  EXPECT(strncmp(hg_last_error(), "mm: mat2: ", 10) == 0);
}

static void typed(void) {
  float data[][4] = {{1, 2, 3, 4}, {0}};
  const hg_tensor x = matrix(data[0]), y = matrix(data[1]);
  EXPECT(halograd_mm(&x, &x, &y) == HG_OK && data[1][0] == 7);
  EXPECT(old_centered(&x, NULL, 2.0, &y, NULL) == HG_OK && data[1][0] == -1);
}

int main(void) {
  EXPECT(hg_set_thread_count(2) == HG_OK && hg_thread_count() == 2);
  numbers();
  by_name();
  typed();
  hg_release_cached_memory();
  return failures;
}
