#include "schedules/tuning/tuning.h"

#include <algorithm>
#include <optional>

#include "ops/ir/op_kernels.h"
#include "schedules/tuning/text_file.h"

namespace halograd::internal {
namespace {

using Row = std::pair<const TuningKey, TuningRow>;

std::optional<Pattern> pattern_of(const Row& row) {
  if (row.first.pattern == kEvery) return std::nullopt;
  std::vector<std::string> words;
  for (int pattern = 0; pattern <= static_cast<int>(Pattern::PlainHalide); ++pattern) {
    words.push_back(pattern_word(pattern_name(static_cast<Pattern>(pattern))));
    if (words.back() == row.first.pattern) return static_cast<Pattern>(pattern);
  }
  refuse_at(row.second.place,
            "the pattern " + shown(row.first.pattern) + " is none of " + comma_separated(words));
}

const Knob& knob_named(const std::string& name, const Row& row) {
  const std::optional<Pattern> pattern = pattern_of(row);
  std::vector<std::string> names;
  for (const Knob& knob : knob_table(row.first.machine)) {
    if (knob.name == name) return knob;
    if (!pattern || knob.affects(*pattern)) names.push_back(knob.name);
  }
  const bool for_cpu = row.first.is_for_cpu();
  if (std::ranges::count(knob_table(for_cpu ? "cuda" : "cpu"), name, &Knob::name) != 0) {
    refuse_at(row.second.place, "the knob " + shown(name) + " is only for " +
                                    (for_cpu ? "cuda and opencl" : "the CPU"));
  }
  if (names.empty()) refuse_at(row.second.place, "its pattern has no knobs");
  refuse_at(row.second.place, "the knob " + shown(name) + " is none of " + comma_separated(names));
}

/// Nothing stands for the default.
std::optional<int> value_named(const std::string& word, const Knob& knob, const Row& row) {
  if (word == kDefaultValue) return std::nullopt;
  std::vector<std::string> words;
  for (size_t choice = 0; choice < knob.values.size(); ++choice) {
    if (knob.word(choice) == word) return knob.values[choice];
    words.push_back(knob.word(choice));
  }
  refuse_at(row.second.place, knob.name + " cannot be " + shown(word) + ", only " +
                                  comma_separated(words) + " or " + kDefaultValue);
}

bool applies(const TuningKey& key, const KernelJob& job, const Machine& machine) {
  return covers(key.machine, machine.name) && covers(key.op, job.op + "/" + job.pass) &&
         key.dtype == arithmetic_name(job.arithmetic) &&
         covers(key.pattern, pattern_word(pattern_name(job.graph.pattern))) &&
         covers(key.shapes, kShapeClassNames.at(static_cast<size_t>(job.shapes)));
}

/// Among rows that apply to one kernel, a longer name is a narrower one.
auto narrowness(const Row* row) {
  const auto length = [](const std::string& name) { return name == kEvery ? 0 : name.size(); };
  const TuningKey& key = row->first;
  return std::tuple(length(key.op), length(key.pattern), length(key.shapes), length(key.machine));
}

/// Empty if the setting counts.
std::string why_ignored(const std::string& name, const std::string& word, const Row& row,
                        const std::vector<std::string>& retired) {
  if (std::ranges::count(kArithmeticNames, row.first.dtype) == 0)
    return "the dtype is none of " + comma_separated(kArithmeticNames);
  if (std::ranges::count(kShapeClassNames, row.first.shapes) == 0)
    return "the shape class is none of " + comma_separated(kShapeClassNames);
  for (const std::string& each : {row.first.pattern, name, name + "=" + word}) {
    if (std::ranges::count(retired, each) != 0) return "this halograd no longer has " + each;
  }
  const Knob& knob = knob_named(name, row);
  value_named(word, knob, row);
  // No error, since an earlier release's schedule for the pattern may have read the knob.
  const std::optional<Pattern> pattern = pattern_of(row);
  return !pattern || knob.affects(*pattern) ? "" : row.first.pattern + " has no such knob";
}

}  // namespace

Tuning::Tuning(std::vector<TuningTable> tables, const std::vector<std::string>& retired)
    : tables_(std::move(tables)) {
  for (TuningTable& table : tables_) {
    for (Row& row : table.rows) {
      std::erase_if(row.second.settings, [&](const auto& setting) {
        const std::string why = why_ignored(setting.first, setting.second, row, retired);
        if (why.empty()) return false;
        warnings_ +=
            row.second.place + ": warning: " + setting.first + " is ignored: " + why + "\n";
        return true;
      });
    }
  }
}

Knobs Tuning::knobs_for(const KernelJob& job, const Machine& machine) const {
  const Knobs defaults = default_knobs(machine, job.arithmetic);
  Knobs knobs = defaults;
  const Row* to_blame = nullptr;
  for (const TuningTable& table : tables_) {
    std::vector<const Row*> rows;
    for (const Row& row : table.rows) {
      if (applies(row.first, job, machine)) rows.push_back(&row);
    }
    std::ranges::sort(rows, {}, narrowness);
    for (const Row* row : rows) {
      if (conflict_among(knobs) == nullptr) to_blame = row;
      for (const auto& [name, word] : row->second.settings) {
        const Knob& knob = knob_named(name, *row);
        if (!knob.affects(job.graph.pattern)) continue;
        knobs.*knob.member = value_named(word, knob, *row).value_or(defaults.*knob.member);
      }
    }
  }
  if (const char* rule = conflict_among(knobs); rule != nullptr && to_blame != nullptr) {
    refuse_at(to_blame->second.place, "for " + job.name + ", " + rule);
  }
  return knobs;
}

void Tuning::add_shape_classes(PlannedOp& op, const std::vector<Machine>& machines) const {
  for (const OpKernel& each : kernels_of(op.descriptor)) {
    for (const int general : std::vector(each.kernel->entries)) {
      for (size_t shapes = 1; shapes < kShapeClassNames.size() && general != kNone; ++shapes) {
        KernelJob& job = op.jobs[general];
        const auto differs = [&](const Machine& machine) {
          job.shapes = static_cast<ShapeClass>(shapes);
          const Knobs own = knobs_for(job, machine);
          job.shapes = ShapeClass::Any;
          return own != knobs_for(job, machine);
        };
        if (std::ranges::none_of(machines, differs)) continue;
        KernelJob added = job;
        added.shapes = static_cast<ShapeClass>(shapes);
        added.name.append("_").append(kShapeClassNames[shapes]);
        set_entry(*each.kernel, added.arithmetic, added.shapes, static_cast<int>(op.jobs.size()));
        op.jobs.push_back(std::move(added));
      }
    }
  }
}

Knobs with_settings(Knobs knobs, const Settings& settings, const KernelJob& job,
                    const Machine& machine) {
  const std::string pattern = pattern_word(pattern_name(job.graph.pattern));
  const Row row{{.machine = machine.name, .pattern = pattern}, {.place = job.name}};
  const Knobs defaults = default_knobs(machine, job.arithmetic);
  for (const auto& [name, word] : settings) {
    const Knob& knob = knob_named(name, row);
    if (!knob.affects(job.graph.pattern)) refuse_at(job.name, pattern + " has no knob " + name);
    knobs.*knob.member = value_named(word, knob, row).value_or(defaults.*knob.member);
  }
  if (const char* rule = conflict_among(knobs)) refuse_at(job.name, rule);
  return knobs;
}

std::string tuned_part(const Knobs& knobs, const Machine& machine, Arithmetic arithmetic) {
  const Knobs defaults = default_knobs(machine, arithmetic);
  std::string text;
  for (const Knob& knob : knob_table(machine.name)) {
    if (knobs.*knob.member == defaults.*knob.member) continue;
    text += " " + knob.name + "=" + std::to_string(knobs.*knob.member);
  }
  return text;
}

}  // namespace halograd::internal
