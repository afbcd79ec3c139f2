#pragma once

#include "schedules/tuning/table.h"

namespace halograd::tuner {

/// An empty table if there is no such file.
internal::TuningTable read_table_if_any(const std::filesystem::path& path);

/// Refuses a table that set_row() could not write.
void require_writable(const std::filesystem::path& path);

/// Replaces the file in one step. Its other rows and its comments stay, also those that another
/// tuner is writing. With no settings the row goes.
void set_row(const std::filesystem::path& path, const internal::TuningKey& key,
             const internal::Settings& settings);

}  // namespace halograd::tuner
