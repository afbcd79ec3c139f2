// An exported model, behind its C functions. Their generated source calls these.
#pragma once

#include <string_view>

#include "halograd/internal/pack.h"
#include "halograd/types.h"

namespace halograd::internal {

class Model;

/// `code` is a ModelCode.
hg_status open_model(const hg_pack_index& ops, std::string_view code, const char* weights,
                     Model** model) noexcept;
hg_status run_model(Model* model, bool is_step, const hg_tensor* inputs, size_t input_count,
                    const hg_tensor* outputs, size_t output_count) noexcept;
hg_status infer_model(Model* model, const hg_tensor* inputs, size_t input_count, hg_layout* outputs,
                      size_t output_count) noexcept;
hg_status save_model(Model* model, const char* path) noexcept;
hg_status set_learning_rate(Model* model, int group, double rate) noexcept;
hg_status set_seed(Model* model, uint64_t seed) noexcept;
hg_status set_model_threads(int count) noexcept;
hg_status set_model_pool(const hg_thread_pool* pool) noexcept;
void close_model(Model* model) noexcept;
const char* last_model_error() noexcept;

}  // namespace halograd::internal
