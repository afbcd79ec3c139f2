#include "ops/dsl/record.h"

#include <utility>

namespace halograd::internal {
namespace {

thread_local Definition* recording = nullptr;

Definition record(const OpSource& op, const std::vector<int>& selection) {
  Definition definition;
  definition.op.name = op.name;
  definition.variant.selection = selection;
  const Recording scope(definition);
  dsl::Op builder;
  op.body(builder);
  return definition;
}

/// Counts through all selections like an odometer. False after the last.
bool advance(std::vector<int>& selection, const std::vector<int>& choices) {
  for (size_t i = 0; i < selection.size(); ++i) {
    if (++selection[i] < choices[i]) return true;
    selection[i] = 0;
  }
  return false;
}

}  // namespace

Recording::Recording(Definition& definition) : outer_(std::exchange(recording, &definition)) {}
Recording::~Recording() { recording = outer_; }

std::vector<OpSource>& registered_ops() {
  static std::vector<OpSource> ops;
  return ops;
}

std::map<std::string, OwnSchedule>& own_schedules() {
  static std::map<std::string, OwnSchedule> schedules;
  return schedules;
}

std::vector<Definition> record_variants(const OpSource& op) {
  std::vector<Definition> definitions{record(op, {})};
  const std::vector<int> choices = definitions[0].selector_choices;
  for (std::vector<int> selection(choices.size()); advance(selection, choices);) {
    definitions.push_back(record(op, selection));
    if (definitions.back().op.selectors != definitions[0].op.selectors ||
        definitions.back().op.parameters.size() != definitions[0].op.parameters.size()) {
      throw DefinitionError("its variants declare different parameters");
    }
  }
  return definitions;
}

Definition& current_definition() {
  if (recording == nullptr) throw DefinitionError("the DSL was used outside an HG_OP body");
  return *recording;
}

}  // namespace halograd::internal
