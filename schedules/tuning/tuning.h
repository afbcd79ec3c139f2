// Finds each kernel's knobs in the tuning tables.
#pragma once

#include "schedules/partition/partition.h"
#include "schedules/tuning/knob_table.h"
#include "schedules/tuning/table.h"

namespace halograd::internal {

/// The value that undoes what a more general row has set.
constexpr const char* kDefaultValue = "default";

class Tuning {
 public:
  /// A later table goes before an earlier one. Refuses a pattern, knob or value that is neither
  /// known nor retired.
  explicit Tuning(std::vector<TuningTable> tables,
                  const std::vector<std::string>& retired = retired_words());

  /// A line for each setting that is ignored.
  [[nodiscard]] const std::string& warnings() const { return warnings_; }
  [[nodiscard]] Knobs knobs_for(const KernelJob& job, const Machine& machine) const;
  /// Gives a kernel one more job for each shape class whose knobs differ on one of the machines.
  void add_shape_classes(PlannedOp& op, const std::vector<Machine>& machines) const;

 private:
  std::vector<TuningTable> tables_;
  std::string warnings_;
};

/// `knobs` with the settings of a command line, each of which must apply to the job.
Knobs with_settings(Knobs knobs, const Settings& settings, const KernelJob& job,
                    const Machine& machine);

/// Those knobs that differ from their defaults, as text.
std::string tuned_part(const Knobs& knobs, const Machine& machine, Arithmetic arithmetic);

}  // namespace halograd::internal
