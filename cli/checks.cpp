#include "cli/checks.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "cli/calls/call_spec.h"
#include "runtime/base/errors.h"
#include "runtime/device/devices.h"
#include "schedules/tuning/text_file.h"

namespace halograd::cli {
namespace {

std::string shell_word(const std::string& word) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_-./").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (std::all_of(word.begin(), word.end(), is_plain)) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return quoted + "'";
}

struct Tally {
  void add(const check::Outcome& outcome) {
    ++(!outcome.failure.empty() ? failed : !outcome.skipped.empty() ? skipped : passed);
  }

  size_t passed = 0;
  size_t failed = 0;
  size_t skipped = 0;
};

void print_outcomes(const Op& op, const std::vector<check::Outcome>& outcomes, std::ostream& out) {
  Tally own;
  for (const check::Outcome& outcome : outcomes) own.add(outcome);
  out << own.passed << " of " << outcomes.size() << " checks hold";
  if (own.skipped > 0) out << ", " << own.skipped << " skipped";
  out << '\n';
  std::set<std::string> reasons;
  for (const check::Outcome& outcome : outcomes) {
    out << outcome.failure;
    if (outcome.skipped.empty() || !reasons.insert(outcome.skipped).second) continue;
    out << "SKIPPED " << op.name() << ", " << outcome.check << ", " << dtype_name(outcome.dtype)
        << ": " << outcome.skipped << '\n';
  }
}

}  // namespace

std::string command_with_packs(const std::string& verb, const Words& packs) {
  std::string command = "halograd " + verb;
  for (const std::string& pack : packs) command += " --pack " + shell_word(pack);
  return command;
}

DType dtype_named(const std::string& name) {
  Words names;
  for (const DType dtype : kAllDTypes) {
    if (name == names.emplace_back(dtype_name(dtype))) return dtype;
  }
  refuse("--dtype takes one of " + internal::comma_separated(names) + ", not '" + name + "'");
}

bool run_checks(const std::vector<Op>& ops, const check::CheckOptions& options, std::ostream& out) {
  const Words known = check::check_names(options.device);
  for (const std::string& name : options.checks) {
    if (std::ranges::count(known, name) != 0) continue;
    refuse("there is no check named '" + name + "' on " + options.device.name() + ", only " +
           internal::bracketed(known, shell_word, " "));
  }
  // A missing pack or driver is one error, and not a failure of every check.
  for (const Op& op : ops) tuner::on_device(op, options.device);
  if (!internal::is_cpu(options.device)) {
    const std::string description = internal::device_description(options.device);
    out << options.device.name() << " is " << description << '\n';
  }

  Tally total;
  for (const Op& op : ops) {
    // The name goes out first, so that a kernel that crashes is known.
    out << op.name() << ": " << std::flush;
    const std::vector<check::Outcome> outcomes = check::check_op(op.loaded(), options);
    print_outcomes(op, outcomes, out);
    for (const check::Outcome& outcome : outcomes) total.add(outcome);
  }
  if (total.skipped > 0) out << total.skipped << " skipped\n";
  out << total.passed << " passed, " << total.failed << " failed\n";
  return total.failed == 0;
}

bool run_search(const std::vector<Op>& ops, const check::SearchOptions& options,
                std::ostream& out) {
  const auto [valid, invalid, failed] = check::search(ops, options, out);
  out << valid << " valid and " << invalid << " invalid calls passed, " << failed << " failed\n";
  return failed == 0;
}

}  // namespace halograd::cli
