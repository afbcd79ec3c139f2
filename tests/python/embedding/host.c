/* Embeds two exported models. It lends them a thread pool, and counts their allocations. */
#include <stdatomic.h>
#include <stdio.h>

#include "first.h"
#include "second.h"

static atomic_int allocations;
static int loops;

#define COUNTED(name, parameters, arguments) \
  void* __real_##name parameters;            \
  void* __wrap_##name parameters {           \
    ++allocations;                           \
    return __real_##name arguments;          \
  }

COUNTED(malloc, (size_t bytes), (bytes))
COUNTED(aligned_alloc, (size_t alignment, size_t bytes), (alignment, bytes))
COUNTED(_Znwm, (size_t bytes), (bytes))

static void run_in_turn(void* user, int count, void (*task)(void*, int), void* closure) {
  ++*(int*)user;
  for (int index = 0; index < count; ++index) task(closure, index);
}

static int three(void* user) { return user ? 3 : 0; }

enum { ROWS = 256, WIDTH = 128 };
static float x[ROWS * WIDTH];

int main(int argc, char** argv) {
  int64_t shape[] = {ROWS, WIDTH};
  float results[2] = {0};
  const hg_dtype f32 = {HG_FLOAT, 32, 1};
  const hg_tensor input = {x, {HG_CPU, 0}, 2, f32, shape, NULL, 0};
  const hg_tensor outputs[] = {{results, {HG_CPU, 0}, 0, f32, NULL, NULL, 0},
                               {results + 1, {HG_CPU, 0}, 0, f32, NULL, NULL, 0}};
  const hg_thread_pool pool = {run_in_turn, &loops, three};
  for (int index = 0; index < ROWS * WIDTH; ++index) x[index] = (float)(index % 7);

  first* a = NULL;
  second* b = NULL;
  int failed = argc != 3 || first_set_thread_pool(&pool) || first_open(argv[1], &a) ||
               second_open(argv[2], &b);
  int at_first = 0;
  for (int round = 0; round < 5 && !failed; ++round) {
    failed = first_run(a, &input, 1, outputs, 1) || second_step(b, &input, 1, outputs + 1, 1);
    if (round == 0) at_first = allocations;
  }
  if (failed) fprintf(stderr, "%s%s\n", first_last_error(), second_last_error());
  printf("%.9g %.9g %d %d %d\n", results[0], results[1], at_first, allocations - at_first, loops);
  first_close(a);
  second_close(b);
  return failed;
}
