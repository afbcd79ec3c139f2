/* A C99 client: the shapes, value, VJP and JVP of a matrix product. */
#include <stdio.h>
#include <string.h>

#include "halograd/halograd.h"

static int failures = 0;

static void expect(int holds, const char* what, int line) {
  if (holds) return;
  printf("line %d: %s does not hold (last error: %s)\n", line, what, hg_last_error());
  ++failures;
}
#define EXPECT(condition) expect(condition, #condition, __LINE__)

static int64_t row_shape[] = {1, 2};
static int64_t square_shape[] = {2, 2};
static float row[] = {1, 2};
static float square[] = {3, 4, 5, 6};

static hg_tensor matrix(float* data, int64_t* shape) {
  const hg_tensor tensor = {data, {HG_CPU, 0}, 2, {HG_FLOAT, 32, 1}, shape, NULL, 0};
  return tensor;
}

static void infer_shapes(const hg_op* mm) {
  const hg_tensor a = matrix(NULL, row_shape);
  const hg_tensor b = matrix(NULL, square_shape);
  const hg_argument arguments[] = {hg_tensors(&a, 1), hg_tensors(&b, 1)};
  hg_layout layout = {0};
  EXPECT(hg_infer(mm, arguments, 2, &layout, 1) == HG_OK);
  EXPECT(layout.ndim == 2 && layout.shape[0] == 1 && layout.shape[1] == 2);
  EXPECT(layout.strides[1] == 1 && layout.dtype.code == HG_FLOAT && layout.dtype.bits == 32);

  const char* words[] = {"self=f32[N,K]", "mat2=f32[8,?]"};
  const char* text = "";
  EXPECT(hg_infer_symbolic(mm, words, 2, &text) == HG_OK);
  EXPECT(strstr(text, "out: f32[N,?]\nrequires ") == text);
  words[1] = "mat3=f32[8,4]";
  EXPECT(hg_infer_symbolic(mm, words, 2, &text) == HG_INVALID_ARGUMENT);
  EXPECT(strstr(hg_last_error(), "mat2") != NULL);
}

static void compute(const hg_op* mm) {
  float result[2] = {0};
  const hg_tensor a = matrix(row, row_shape);
  const hg_tensor b = matrix(square, square_shape);
  const hg_tensor out = matrix(result, row_shape);
  const hg_argument arguments[] = {hg_tensors(&a, 1), hg_tensors(&b, 1)};
  const hg_slot output = {&out, 1};
  EXPECT(hg_call(mm, arguments, 2, &output, 1) == HG_OK);
  EXPECT(result[0] == 13 && result[1] == 16);

  const hg_argument swapped[] = {arguments[1], arguments[0]};
  EXPECT(hg_call(mm, swapped, 2, &output, 1) == HG_INVALID_ARGUMENT);
  EXPECT(strstr(hg_last_error(), "mm: mat2: ") != NULL);
  EXPECT(result[0] == 13 && result[1] == 16);
}

static void differentiate(const hg_op* mm) {
  float direction[] = {1, -1};
  float for_row[2] = {0};
  float for_square[4] = {0};
  const hg_tensor a = matrix(row, row_shape);
  const hg_tensor b = matrix(square, square_shape);
  const hg_tensor seed = matrix(direction, row_shape);
  const hg_tensor da = matrix(for_row, row_shape);
  const hg_tensor db = matrix(for_square, square_shape);
  const hg_argument arguments[] = {hg_tensors(&a, 1), hg_tensors(&b, 1)};

  uint8_t argument_saved[2] = {0};
  uint8_t output_saved = 1;
  EXPECT(hg_saved_for_vjp(mm, arguments, NULL, 2, argument_saved, &output_saved, 1) == HG_OK);
  EXPECT(argument_saved[0] && argument_saved[1] && !output_saved);
  const uint8_t stopped[] = {0, 1};
  EXPECT(hg_saved_for_vjp(mm, arguments, stopped, 2, argument_saved, &output_saved, 1) == HG_OK);
  EXPECT(!argument_saved[0] && argument_saved[1]);

  const hg_slot none = {NULL, 0};
  const hg_slot seeds[] = {{&seed, 1}, none};
  const hg_slot gradients[] = {{&da, 1}, {&db, 1}};
  EXPECT(hg_vjp(mm, arguments, 2, &none, seeds, 1, gradients) == HG_OK);
  EXPECT(for_row[0] == -1 && for_row[1] == -1);
  EXPECT(for_square[0] == 1 && for_square[1] == -1 && for_square[2] == 2 && for_square[3] == -2);

  const hg_slot tangent = {&da, 1};
  EXPECT(hg_jvp(mm, arguments, seeds, 2, &none, &tangent, 1) == HG_OK);
  EXPECT(for_row[0] == -2 && for_row[1] == -2);
}

static void pass_attributes(void) {
  const hg_op* pad = NULL;
  const int64_t widths[] = {1, -1};
  float result[2] = {0};
  const hg_tensor x = matrix(row, row_shape);
  const hg_tensor out = matrix(result, row_shape);
  const hg_argument arguments[] = {hg_tensors(&x, 1), hg_integers(widths, 2), hg_real(0.5)};
  const hg_slot output = {&out, 1};
  EXPECT(hg_find_op("constant_pad_nd", &pad) == HG_OK);
  EXPECT(hg_call(pad, arguments, 3, &output, 1) == HG_OK);
  EXPECT(result[0] == 0.5F && result[1] == 1);
}

int main(void) {
  const hg_op* mm = NULL;
  EXPECT(hg_set_thread_count(2) == HG_OK);
  EXPECT(hg_find_op("mm", &mm) == HG_OK);
  EXPECT(hg_argument_count(mm) == 2 && hg_output_count(mm) == 1);
  infer_shapes(mm);
  compute(mm);
  differentiate(mm);
  pass_attributes();
  return failures == 0 ? 0 : 1;
}
