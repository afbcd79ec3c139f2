/* Continues a text with the model that export_smollm.py has written.
 *
 * usage: generate WEIGHTS COUNT TOKEN... */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "smollm.h"

enum { LONGEST = 1024, VOCABULARY = 49152 };

static const hg_dtype I64 = {HG_INT, 64, 1}, F32 = {HG_FLOAT, 32, 1}, BOOL = {HG_BOOL, 8, 1};

static int64_t tokens[LONGEST];
static bool seen[LONGEST];
static float scores[VOCABULARY];

static hg_tensor vector(void* data, hg_dtype dtype, int64_t* size) {
  return (hg_tensor){.data = data, .device = {HG_CPU, 0}, .ndim = 1, .dtype = dtype, .shape = size};
}

/* The model has the tokens before `first` in its cache. */
static hg_status predict(smollm* model, int64_t first, int64_t end) {
  int64_t fresh = end - first;
  int64_t classes = VOCABULARY;
  const hg_tensor inputs[] = {vector(tokens + first, I64, &fresh), vector(seen, BOOL, &end)};
  const hg_tensor output = vector(scores, F32, &classes);
  const hg_status status = smollm_run(model, inputs, 2, &output, 1);
  for (int token = 0; token < VOCABULARY; ++token) {
    tokens[end] = scores[token] > scores[tokens[end]] ? token : tokens[end];
  }
  return status;
}

static double seconds(void) {
  struct timespec now;
  timespec_get(&now, TIME_UTC);
  return (double)now.tv_sec + ((double)now.tv_nsec * 1e-9);
}

int main(int argc, char** argv) {
  const int prompt = argc - 3;
  const long count = prompt > 0 ? strtol(argv[2], NULL, 10) : 0;
  if (count < 2 || count > LONGEST - prompt) {
    fprintf(stderr, "usage: generate WEIGHTS COUNT TOKEN..., with %d tokens at most\n", LONGEST);
    return 2;
  }
  for (int place = 0; place < LONGEST; ++place) {
    tokens[place] = place < prompt ? strtol(argv[3 + place], NULL, 10) : 0;
    seen[place] = true;
  }

  smollm* model = NULL;
  hg_status status = smollm_open(argv[1], &model);
  status = status ? status : predict(model, 0, prompt);
  const double start = seconds();
  for (int64_t end = prompt + 1; end < prompt + count && !status; ++end) {
    status = predict(model, end - 1, end);
  }
  if (status) {
    fprintf(stderr, "%s\n", smollm_last_error());
  } else {
    fprintf(stderr, "%.0f tokens a second\n", (double)(count - 1) / (seconds() - start));
    for (int place = prompt; place < prompt + count; ++place) {
      printf("%lld\n", (long long)tokens[place]);
    }
  }
  smollm_close(model);
  return status ? 1 : 0;
}
