#include <algorithm>
#include <stdexcept>

#include "fuzzer.h"
#include "schedules/tuning/table.h"

void try_input(std::string_view input) {
  using namespace halograd::internal;
  TuningTable table;
  try {
    table = parse_tuning_table(input, "table");
  } catch (const std::runtime_error& error) {
    const std::string_view message = error.what();
    require(message.starts_with("table:") && message.find(": error: ") != std::string_view::npos,
            "an error gives the file and the line");
    return;
  }
  const TuningTable again = parse_tuning_table(table.text(), "again");
  const auto same = [](const auto& a, const auto& b) {
    return a.first == b.first && a.second.settings == b.second.settings;
  };
  require(std::ranges::equal(table.rows, again.rows, same), "a saved table has the same rows");
  require(again.text() == table.text(), "saving twice changes nothing");
}
