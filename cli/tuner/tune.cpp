#include "cli/tuner/tune.h"

#include <cmath>
#include <cstdlib>
#include <system_error>

#include "cli/calls/words.h"
#include "cli/tuner/row_tuner.h"
#include "cli/tuner/table_file.h"
#include "generators/process/children.h"
#include "runtime/packs/registry.h"
#include "schedules/tuning/text_file.h"

namespace halograd::tuner {
namespace {

namespace fs = std::filesystem;
using cli::refuse;

class ScratchFolder {
 public:
  ScratchFolder() : path_(fs::absolute(fs::temp_directory_path()) / "halograd-tune-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr)
      throw std::system_error(errno, std::generic_category(), "cannot make " + path_);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
};

/// A file may hold the calls of other packs too.
std::vector<CallSpec> calls_to_tune(const TuneOptions& options, const PackBuild& build,
                                    const Progress& progress) {
  std::vector<CallSpec> calls = parse_calls(options.calls);
  for (const CallSpec& call : calls) {
    if (!build.has_op(call.op.name())) refuse(call.op.name() + " is not an op of this build");
  }
  std::set<std::string> others;
  const auto is_ours = [&](const std::string& op) {
    if (!build.has_op(op)) others.insert(op);
    return build.has_op(op);
  };
  for (const std::string& file : options.shapes)
    std::ranges::move(read_calls(file, is_ours), std::back_inserter(calls));
  if (!others.empty())
    progress.warn("left out, as this build lacks them: " + internal::comma_separated(others));
  std::erase_if(calls, [](const CallSpec& call) { return call.calls == 0; });
  if (calls.empty()) {
    refuse(
        "tune needs a call or --shapes FILE, as in: tune mm 'self=f32[512,512]' "
        "'mat2=f32[512,512]'");
  }
  return calls;
}

/// A generator sees only the ops of its own file, so a build cannot tell.
void warn_of_unknown_ops(const fs::path& table, const Progress& progress) {
  for (const auto& [key, row] : read_table_if_any(table).rows) {
    try {
      if (key.op != internal::kEvery) Op::find(key.op.substr(0, key.op.find('/')));
    } catch (const Error& error) {
      progress.warn(row.place + ": warning: " + error.what());
    }
  }
}

/// A row gets a share that grows with its kernels' time, and what it leaves goes to the later ones.
void tune_rows(const std::vector<Subject>& subjects, Session& session) {
  constexpr double kFewestSeconds = 15;
  for (auto subject = subjects.begin(); subject != subjects.end(); ++subject) {
    const double left = session.progress.seconds_left();
    if (left <= 0 && subject != subjects.begin()) {
      return session.progress.say("no time was left for " +
                                  std::to_string(subjects.end() - subject) + " more, from " +
                                  subject->name() + " on");
    }
    double weights = 0;
    for (auto later = subject; later != subjects.end(); ++later)
      weights += std::sqrt(later->seconds);
    const double share = left * std::sqrt(subject->seconds) / weights;
    tune_row(*subject, std::min(left, std::max(share, kFewestSeconds)), session);
  }
}

}  // namespace

int tune(const TuneOptions& options, std::ostream& out, std::ostream& errors) {
  if (options.seconds == 0 || options.seconds > 1000000)
    refuse("--seconds must be from 1 to 1000000");
  const Scope scope{.any_op = options.any_op, .any_shape = options.any_shape};
  const Device device = Device::parse(options.device);
  fs::path folder = options.build;
  if (folder.empty() && !options.packs.empty())
    folder = fs::path(options.packs[0]).replace_extension(".pack");
  if (folder.empty()) refuse("tune needs --pack FILE, or --build FOLDER for the library's ops");
  const PackBuild build(folder, device);
  const fs::path table = options.table.empty() ? build.own_table() : fs::path(options.table);
  if (table.empty()) refuse("tune needs --table FILE, as the ops are built with no TUNING");
  require_writable(table);

  Progress progress(static_cast<double>(options.seconds), out, errors);
  const std::vector<CallSpec> calls = calls_to_tune(options, build, progress);
  warn_of_unknown_ops(table, progress);
  const process::CatchInterrupts catching;
  const ScratchFolder scratch;
  Session session{build, build.tables(), table, options.cold, scratch.path(), progress};
  const auto read = std::ranges::find_if(session.tables, [&](const fs::path& path) {
    return fs::weakly_canonical(path) == fs::weakly_canonical(fs::absolute(table));
  });
  const bool is_read = read != session.tables.end();
  (is_read ? *read : session.tables.emplace_back()) = table;

  int code = 0;
  try {
    const std::vector<Subject> subjects = find_subjects(calls, scope, device);
    if (subjects.empty()) progress.say("these calls run no kernels of their own ops");
    tune_rows(subjects, session);
  } catch (const process::Interrupted&) {
    code = kInterrupted;
  }
  const std::string advice = is_read ? "build again to use it" : "name it in the build to use it";
  progress.say((code == 0 ? "" : "interrupted; ") + table.string() +
               (session.has_written ? " has changed; " + advice : " is unchanged"));
  return code;
}

}  // namespace halograd::tuner
