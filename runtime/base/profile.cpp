#include "runtime/base/profile.h"

#include <algorithm>
#include <iomanip>
#include <sstream>
#include <vector>

#include "halograd/runtime.h"

namespace halograd {
namespace {

thread_local Profile* active = nullptr;
thread_local bool timing = false;

}  // namespace

internal::OpTimer::OpTimer(std::string_view op, std::string_view suffix)
    : op_(op), suffix_(suffix), running_(active != nullptr && !timing) {
  if (!running_) return;
  timing = true;
  start_ = std::chrono::steady_clock::now();
}

internal::OpTimer::~OpTimer() {
  if (!running_) return;
  timing = false;
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
  try {
    active->add(std::string(op_).append(suffix_), elapsed.count());
  } catch (const std::bad_alloc&) {
    return;  // A lost sample is better than a lost process.
  }
}

Profile::Profile() : outer_(active) { active = this; }

Profile::~Profile() { active = outer_; }

void Profile::add(const std::string& name, double seconds) {
  Entry& entry = entries_[name];
  ++entry.calls;
  entry.seconds += seconds;
  if (outer_ != nullptr) outer_->add(name, seconds);
}

std::string Profile::table(int64_t steps) const {
  std::vector<std::pair<std::string, Entry>> rows(entries_.begin(), entries_.end());
  std::sort(rows.begin(), rows.end(),
            [](const auto& a, const auto& b) { return a.second.seconds > b.second.seconds; });
  double total = 0;
  for (const auto& [name, entry] : rows) total += entry.seconds;

  const auto per_step = static_cast<double>(std::max<int64_t>(steps, 1));
  std::ostringstream text;
  text << std::fixed << std::left << std::setw(36) << "op" << std::right << std::setw(12)
       << "calls/step" << std::setw(10) << "ms/step" << std::setw(8) << "share" << '\n';
  for (const auto& [name, entry] : rows) {
    text << std::left << std::setw(36) << name << std::right << std::setprecision(1)
         << std::setw(12) << static_cast<double>(entry.calls) / per_step << std::setprecision(3)
         << std::setw(10) << 1e3 * entry.seconds / per_step << std::setprecision(1) << std::setw(7)
         << 100 * entry.seconds / total << "%\n";
  }
  return text.str();
}

}  // namespace halograd
