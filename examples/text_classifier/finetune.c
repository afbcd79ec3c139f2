/* Trains the model that export_minilm.py has written for one epoch. To resume, pass a checkpoint as
 * WEIGHTS.
 *
 * usage: finetune WEIGHTS SENTENCES CHECKPOINT */
#include <inttypes.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "classifier.h"

enum { BATCH = 8, LENGTH = 16 };

static const hg_dtype I64 = {HG_INT, 64, 1}, F32 = {HG_FLOAT, 32, 1};

static int64_t tokens[BATCH][LENGTH];
static int64_t labels[BATCH];

/* Each line has a label and then the token ids. */
static bool read_batch(FILE* file) {
  int numbers = 0;
  for (int row = 0; row < BATCH; ++row) {
    numbers += fscanf(file, "%" SCNd64, &labels[row]);
    for (int place = 0; place < LENGTH; ++place) {
      numbers += fscanf(file, "%" SCNd64, &tokens[row][place]);
    }
  }
  return numbers == BATCH * (1 + LENGTH);
}

static hg_tensor tensor(void* data, hg_dtype dtype, int ndim) {
  static int64_t shape[] = {BATCH, LENGTH};
  return (hg_tensor){
      .data = data, .device = {HG_CPU, 0}, .ndim = ndim, .dtype = dtype, .shape = shape};
}

int main(int argc, char** argv) {
  FILE* sentences = argc == 4 ? fopen(argv[2], "r") : NULL;
  if (!sentences) {
    fputs("usage: finetune WEIGHTS SENTENCES CHECKPOINT\n", stderr);
    return 2;
  }
  float loss = 0;
  int64_t guesses[BATCH] = {0};
  const hg_tensor inputs[] = {tensor(tokens, I64, 2), tensor(labels, I64, 1)};
  const hg_tensor outputs[] = {tensor(&loss, F32, 0), tensor(guesses, I64, 1)};

  classifier* model = NULL;
  hg_status status = classifier_open(argv[1], &model);
  while (!status && read_batch(sentences)) {
    status = classifier_step(model, inputs, 2, outputs, 2);
    int right = 0;
    for (int row = 0; row < BATCH; ++row) {
      right += guesses[row] == labels[row];
    }
    if (!status) {
      printf("loss %.4f, %d of %d right\n", loss, right, BATCH);
    }
  }
  status = status ? status : classifier_save(model, argv[3]);
  if (status) {
    fprintf(stderr, "%s\n", classifier_last_error());
  }
  classifier_close(model);
  fclose(sentences);
  return status ? 1 : 0;
}
