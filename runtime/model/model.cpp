#include "runtime/model/model.h"

#include <cmath>

#include "ops/ir/serialize.h"
#include "runtime/base/c_calls.h"
#include "runtime/base/errors.h"
#include "runtime/base/thread_pool.h"
#include "runtime/model/entry_point.h"

namespace halograd::internal {

class Model {
 public:
  Model(ModelCode given, const char* weights)
      : code(std::move(given)),
        memory(code.states, TensorFile(code.name + "_open", weights)),
        run(code.name + "_run", code, code.runs),
        step(code.name + "_step", code, code.steps) {
    for (const TraceCode& prologue : code.prologues)
      EntryPoint(code.name + "_open", code, {&prologue, 1}).run(memory, {}, {});
  }

  template <class T>
  void set(int state, T value) const {
    std::memcpy(memory.state.data(state), &value, sizeof value);
  }

  const ModelCode code;
  ModelMemory memory;
  EntryPoint run, step;
  std::mutex mutex;  ///< Calls take turns, since they share the memory.
};

namespace {

template <class Body>
hg_status with_model(Model* model, Body body) noexcept {
  return guarded([&] {
    if (model == nullptr) throw Error(ErrorKind::InvalidArgument, "the model is NULL");
    const std::lock_guard lock(model->mutex);
    body();
  });
}

template <class T>
std::span<T> listed(const std::string& function, const char* argument, T* first, size_t count) {
  if (first == nullptr && count != 0) fail(function, argument, "is NULL");
  return {first, count};
}

}  // namespace

hg_status open_model(const hg_pack_index& ops, std::string_view code, const char* weights,
                     Model** model) noexcept {
  return guarded([&] {
    auto read = deserialize<ModelCode>(code);
    if (model == nullptr) fail(read.name + "_open", "model", "is NULL");
    *model = nullptr;
    if (weights == nullptr) fail(read.name + "_open", "weights", "is NULL");
    add_pack(ops, "", {});
    *model = std::make_unique<Model>(std::move(read), weights).release();
  });
}

hg_status run_model(Model* model, bool is_step, const hg_tensor* inputs, size_t input_count,
                    const hg_tensor* outputs, size_t output_count) noexcept {
  return with_model(model, [&] {
    EntryPoint& entry = is_step ? model->step : model->run;
    entry.run(model->memory, listed(entry.name, "inputs", inputs, input_count),
              listed(entry.name, "outputs", outputs, output_count));
  });
}

hg_status infer_model(Model* model, const hg_tensor* inputs, size_t input_count, hg_layout* outputs,
                      size_t output_count) noexcept {
  return with_model(model, [&] {
    model->run.infer(listed(model->run.name, "inputs", inputs, input_count),
                     listed(model->run.name, "outputs", outputs, output_count));
  });
}

hg_status save_model(Model* model, const char* path) noexcept {
  return with_model(model, [&] {
    const std::string function = model->code.name + "_save";
    if (path == nullptr) fail(function, "path", "is NULL");
    model->memory.state.save(function, path);
  });
}

hg_status set_learning_rate(Model* model, int group, double rate) noexcept {
  return with_model(model, [&] {
    const std::vector<int>& groups = model->code.learning_rates;
    const auto refuse = [&](const char* argument, const std::string& why) {
      fail(model->code.name + "_set_learning_rate", argument, why);
    };
    if (groups.empty()) refuse("model", "was exported with no optimizer");
    if (group < -1 || group >= std::ssize(groups))
      refuse("group", "must be from -1 to " + std::to_string(groups.size() - 1));
    if (!std::isfinite(rate) || rate < 0) refuse("rate", "must be finite and not negative");
    for (int each = 0; each < std::ssize(groups); ++each) {
      if (group == -1 || group == each) model->set(groups[each], rate);
    }
  });
}

hg_status set_seed(Model* model, uint64_t seed) noexcept {
  return with_model(model, [&] {
    // Each call counts the state on, so seeds that are neighbours must lie far apart in it.
    if (model->code.seed != kNone) model->set(model->code.seed, hashed(0, seed));
  });
}

hg_status set_model_threads(int count) noexcept {
  return guarded([&] { set_thread_count(count); });
}

hg_status set_model_pool(const hg_thread_pool* pool) noexcept {
  return guarded([&] { set_thread_pool(pool); });
}

void close_model(Model* model) noexcept { delete model; }

const char* last_model_error() noexcept { return last_error.data(); }

}  // namespace halograd::internal
