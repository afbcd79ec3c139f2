// Prints a tuning table that sets every knob of an op at random.
#include <iostream>

#include "cli/check/random.h"
#include "schedules/tuning/knob_table.h"
#include "schedules/tuning/table.h"

int main(int argc, char** argv) {
  using namespace halograd::internal;
  if (argc != 2) {
    std::cerr << "usage: random_table OP\n";
    return 2;
  }
  halograd::check::Random random(0);
  random.absorb(argv[1]);
  Settings settings;
  Knobs knobs;
  do {
    for (const Knob& knob : knob_table("cpu")) {
      const size_t choice = random.below(knob.values.size());
      knobs.*knob.member = knob.values[choice];
      settings[knob.name] = knob.word(choice);
    }
  } while (conflict_among(knobs) != nullptr);
  TuningTable table;
  for (const char* dtype : {"f32", "f64"})
    table.rows[{"cpu", argv[1], kEvery, dtype, kEvery}].settings = settings;
  std::cout << table.text();
}
