// NAME_run or NAME_step of a model: checks the caller's tensors, picks a trace, and runs it.
#pragma once

#include <deque>

#include "runtime/compiled/compiled_program.h"
#include "runtime/model/model_state.h"
#include "runtime/model/workspace.h"
#include "runtime/plan/kept_stages.h"

namespace halograd::internal {

/// What a model's entry points share.
struct ModelMemory {
  ModelMemory(const std::vector<StateCode>& code, const TensorFile& file) : state(code, file) {}

  ModelState state;
  KeptStages kept;
  Workspace workspace;
  OwnedMemory arena;
  int64_t arena_bytes = 0;
};

using CallersTensors = std::span<const hg_tensor>;

class EntryPoint {
 public:
  /// The model's code must outlive it.
  EntryPoint(std::string function, const ModelCode& model, std::span<const TraceCode> traces);

  void run(ModelMemory& memory, CallersTensors inputs, CallersTensors outputs);
  void infer(CallersTensors inputs, std::span<hg_layout> outputs);

  const std::string name;

 private:
  /// A caller's tensor that is not row-major goes through a copy that is.
  struct Detour {
    OwnedMemory memory;
    std::unique_ptr<Plan> in, out;
  };
  struct Planned {
    const TraceCode* trace = nullptr;
    std::shared_ptr<const SizedProgram> program;
    std::vector<SharedLayout> outputs;
    bool is_new = true;
  };

  [[nodiscard]] std::string name_of(PortCode port) const;
  void check(PortCode port, const hg_tensor& tensor) const;
  void check_count(const char* argument, size_t given, size_t needed) const;
  Planned& planned_for(CallersTensors inputs);
  /// Why the trace does not fit. Empty if it does, and then `symbols` are its sizes.
  std::string misfit(const TraceCode& trace, CallersTensors inputs, Sizes& symbols) const;
  void check_outputs(const Planned& planned, CallersTensors inputs, CallersTensors outputs) const;
  Detour* detour_for(PortCode port, const hg_tensor& tensor, const SharedLayout& dense);

  const ModelCode& model_;
  std::span<const TraceCode> traces_;
  std::deque<CompiledProgram> programs_;
  std::map<Sizes, Planned> by_inputs_;
  std::map<Sizes, Detour> detours_;
  // Kept, so that a call need not allocate them.
  Sizes key_;
  std::vector<char*> ports_;
  std::vector<Detour*> taken_;
};

}  // namespace halograd::internal
