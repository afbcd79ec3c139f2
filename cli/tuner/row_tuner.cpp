#include "cli/tuner/row_tuner.h"

#include <fstream>
#include <iomanip>
#include <sstream>

#include "cli/tuner/contest.h"
#include "cli/tuner/search.h"
#include "cli/tuner/table_file.h"
#include "generators/process/children.h"
#include "halograd/runtime.h"
#include "ops/ir/serialize.h"
#include "schedules/tuning/text_file.h"

namespace halograd::tuner {
namespace {

namespace fs = std::filesystem;
using internal::Settings;

constexpr double kLongestCompile = 120;

std::string times_as_fast(double ratio) {
  std::ostringstream text;
  text << std::fixed << std::setprecision(2) << 1 / ratio << " times as fast";
  return text.str();
}

class RowTuner {
 public:
  RowTuner(const Subject& subject, double seconds, Session& session)
      : subject_(subject),
        session_(session),
        seconds_(seconds),
        key_(subject.key),
        search_(ask_for_knobs()) {
    const internal::TuningTable table = read_table_if_any(session.table);
    if (table.rows.contains(key_)) row_before_ = table.rows.at(key_).settings;
  }

  void run() {
    if (!search_.has_knobs()) return session_.progress.say(subject_.name() + ": has no knobs");
    if (!session_.cold) start_from_earlier_results();
    show_status();
    const Contest contest(subject_, tick());
    // The loaded kernels may be older than the tables, so the present knobs are compiled too.
    std::vector<Candidate> batch = next_batch({make_candidate(search_.best())});
    compile(batch, kLongestCompile);
    if (!batch[0].built.failure.empty()) throw std::runtime_error(batch[0].built.failure);
    best_ = batch[0].library;
    batch.erase(batch.begin());
    do {
      judge(batch, contest);
      batch = seconds_left() > 0 ? next_batch({}) : std::vector<Candidate>();
      compile(batch, std::min(seconds_left(), kLongestCompile));
    } while (!batch.empty());
    session_.progress.say(subject_.name() + ": " + summary());
  }

 private:
  struct Candidate {
    Search::Point point;
    fs::path library;
    fs::path table;
    process::Outcome built;
    Verdict verdict;
  };

  [[nodiscard]] double seconds_left() const { return seconds_ - watch_.seconds(); }
  [[nodiscard]] std::function<void()> tick() const {
    return [this] { session_.progress.draw(); };
  }

  [[nodiscard]] std::string summary() const {
    return std::to_string(tried_) + " tried, " +
           (ratio_ < 1 ? times_as_fast(ratio_) : "none faster");
  }

  void show_status() const { session_.progress.set_status(summary() + ": " + subject_.name()); }

  [[nodiscard]] Paths tables_with(const fs::path& replacement) const {
    Paths tables = session_.tables;
    std::ranges::replace(tables, session_.table, replacement);
    std::erase_if(tables,
                  [&](const fs::path& path) { return path == replacement && !fs::exists(path); });
    return tables;
  }

  /// Also completes the key.
  std::string ask_for_knobs() {
    const auto ask = [&] {
      session_.build.print_knobs(subject_, tables_with(session_.table));
      return std::string();
    };
    const process::Outcome answer =
        process::run_in_children({ask}, {kLongestCompile, tick()}).at(0);
    if (!answer.failure.empty()) throw std::runtime_error(answer.failure);
    const size_t line_end = answer.output.find('\n');
    key_.machine = answer.output.substr(0, line_end);
    return answer.output.substr(line_end + 1);
  }

  /// A line for each candidate that has lost at these calls. It only changes the order of a later
  /// search, so it does no harm if it is stale or missing.
  [[nodiscard]] fs::path list_of_losers() const {
    std::set<std::string> runs;
    for (const auto& [call, pass] : subject_.runs) runs.insert(call->text);
    const std::string name = key_.machine + subject_.name() + internal::comma_separated(runs);
    return session_.build.folder() / ("lost_" + std::to_string(internal::checksum(name)) + ".txt");
  }

  void start_from_earlier_results() {
    std::ifstream losers(list_of_losers());
    for (std::string line; std::getline(losers, line);) search_.put_off(line);
    search_.start_from_defaults();
    const std::string op = key_.op.substr(0, key_.op.find('/'));
    for (const bool of_this_op : {true, false}) {
      for (auto path = session_.tables.rbegin(); path != session_.tables.rend(); ++path) {
        for (const auto& [key, row] : read_table_if_any(*path).rows) {
          if (key.is_for_cpu() == key_.is_for_cpu() && internal::covers(op, key.op) == of_this_op &&
              key.dtype == key_.dtype && internal::covers(key.pattern, key_.pattern)) {
            search_.start_from(row.settings);
          }
        }
      }
    }
  }

  [[nodiscard]] Settings row_at(const Search::Point& point) const {
    Settings settings = search_.changes(point);
    settings.insert(row_before_.begin(), row_before_.end());
    return settings;
  }

  /// A candidate is the table as it would be, so it compiles to what a build would make of that.
  Candidate make_candidate(const Search::Point& point) {
    const fs::path folder = session_.scratch / std::to_string(made_++);
    fs::remove_all(folder);
    fs::create_directory(folder);
    Candidate candidate{point, folder / "kernels.so", folder / "table.txt"};
    if (fs::exists(session_.table)) fs::copy_file(session_.table, candidate.table);
    set_row(candidate.table, key_, row_at(point));
    return candidate;
  }

  /// Compiling takes all processors, and timing then has them to itself.
  std::vector<Candidate> next_batch(std::vector<Candidate> batch) {
    constexpr int kLargestBatch = 8;
    while (std::ssize(batch) < std::min(thread_count(), kLargestBatch)) {
      const std::optional<Search::Point> point = search_.propose();
      if (!point) break;
      batch.push_back(make_candidate(*point));
    }
    return batch;
  }

  void compile(std::vector<Candidate>& batch, double seconds) const {
    std::vector<std::function<std::string()>> works;
    works.reserve(batch.size());
    for (const Candidate& candidate : batch) {
      works.emplace_back([&] {
        session_.build.compile(subject_, tables_with(candidate.table), candidate.library);
        return std::string();
      });
    }
    const std::vector<process::Outcome> outcomes =
        process::run_in_children(works, {seconds, tick()});
    for (size_t index = 0; index < batch.size(); ++index) batch[index].built = outcomes[index];
  }

  void judge(std::vector<Candidate>& batch, const Contest& contest) {
    for (Candidate& candidate : batch) screen(candidate, contest);
    std::ranges::stable_sort(batch, {}, [](const Candidate& each) { return each.verdict.ratio; });
    const Candidate* winner = nullptr;
    std::vector<Search::Point> runners_up;
    for (Candidate& candidate : batch) {
      if (!candidate.verdict.wins) continue;
      if (winner != nullptr) {
        runners_up.push_back(candidate.point);
      } else if (note(candidate, contest.confirm(candidate.library, best_))) {
        winner = &candidate;
      }
    }
    if (winner != nullptr) keep(*winner, runners_up);
    for (const Candidate& candidate : batch) {
      if (&candidate != winner) fs::remove_all(candidate.library.parent_path());
    }
  }

  void screen(Candidate& candidate, const Contest& contest) {
    const std::string& problem = candidate.built.failure;
    const bool knobs_conflict = problem.starts_with(candidate.table.string());
    if (knobs_conflict || (seconds_left() <= 0 && (tried_ > 0 || !problem.empty()))) return;
    ++tried_;
    show_status();
    note(candidate, problem.empty() ? contest.screen(candidate.library, best_)
                                    : Verdict{.failure = "compiling fails: " + problem});
  }

  /// Gives whether the candidate has won.
  bool note(Candidate& candidate, const Verdict& verdict) const {
    candidate.verdict = verdict;
    if (verdict.wins) return true;
    std::ofstream(list_of_losers(), std::ios::app) << search_.text(candidate.point) << '\n';
    if (!verdict.failure.empty()) {
      session_.progress.warn(subject_.name() + ": dropped " + knobs_of(candidate) + ": " +
                             verdict.failure.substr(0, verdict.failure.find('\n')));
    }
    return false;
  }

  void keep(const Candidate& winner, const std::vector<Search::Point>& runners_up) {
    set_row(session_.table, key_, row_at(winner.point));
    session_.has_written = true;
    search_.accept(winner.point, runners_up);
    best_ = winner.library;
    ratio_ *= winner.verdict.ratio;
    session_.progress.say(subject_.name() + ": kept " + knobs_of(winner) + ", " +
                          times_as_fast(ratio_));
    show_status();
  }

  [[nodiscard]] std::string knobs_of(const Candidate& candidate) const {
    return internal::settings_text(row_at(candidate.point));
  }

  const Subject& subject_;
  Session& session_;
  double seconds_;
  Stopwatch watch_;
  internal::TuningKey key_;
  Search search_;
  Settings row_before_;
  fs::path best_;
  double ratio_ = 1;  ///< The best's time over that at the start.
  int made_ = 0;
  int tried_ = 0;
};

}  // namespace

void tune_row(const Subject& subject, double seconds, Session& session) {
  RowTuner(subject, seconds, session).run();
}

}  // namespace halograd::tuner
