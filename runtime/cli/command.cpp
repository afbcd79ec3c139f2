#include "runtime/cli/command.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <iomanip>
#include <set>
#include <utility>

#include "runtime/api/text.h"
#include "runtime/check/check.h"
#include "runtime/check/search.h"
#include "runtime/cli/bench.h"
#include "runtime/cli/explain.h"
#include "runtime/core/errors.h"
#include "runtime/device/devices.h"
#include "runtime/tuner/call_spec.h"
#include "runtime/tuner/text_file.h"
#include "runtime/tuner/tune.h"

namespace halograd::cli {
namespace {

using internal::LoadedOp;
using internal::Source;

struct Context {
  std::ostream& out;
  std::ostream& errors;
  Words packs;
  std::vector<Op> ops;  ///< Those of the packs, if any is named, and else all.
};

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

/// Names are identifiers, so none needs escaping.
std::string json_string(const std::string& name) { return '"' + name + '"'; }

std::string json_source(Source source) {
  return source == Source::None ? "null" : json_string(source_name(source));
}

void list_as_json(const std::vector<Op>& ops, std::ostream& out) {
  out << '[';
  const char* separator = "\n";
  for (const Op& op : ops) {
    out << std::exchange(separator, ",\n") << R"(  {"name": )" << json_string(op.name())
        << R"(, "signature": )" << json_string(op.signature()) << R"(, "dtypes": )"
        << internal::bracketed(
               op.dtypes(), [](DType dtype) { return json_string(dtype_name(dtype)); }, ", ")
        << R"(, "vjp": )" << json_source(op.loaded().vjp) << R"(, "jvp": )"
        << json_source(op.loaded().jvp) << '}';
  }
  out << "\n]\n";
}

int list(const Words& words, const Context& context) {
  for (const std::string& word : words) {
    if (word != "--json") refuse_word("list", word, {"--json", "--pack"});
  }
  if (!words.empty()) {
    list_as_json(context.ops, context.out);
    return kSuccess;
  }
  constexpr int kSourceWidth = 11;
  int name_width = 0;
  for (const Op& op : context.ops)
    name_width = std::max(name_width, static_cast<int>(op.name().size()) + 2);
  const auto row = [&](const std::string& name, const char* vjp, const char* jvp,
                       const std::string& dtypes) {
    context.out << std::left << std::setw(name_width) << name << std::setw(kSourceWidth) << vjp
                << std::setw(kSourceWidth) << jvp << dtypes << '\n';
  };
  row("op", "vjp", "jvp", "dtypes");
  for (const Op& op : context.ops)
    row(op.name(), source_name(op.loaded().vjp), source_name(op.loaded().jvp), dtypes_text(op));
  return kSuccess;
}

int shape(const Words& words, const Context& context) {
  if (words.empty())
    refuse("shape needs an op, as in: halograd shape mm 'self=f32[M,K]' 'mat2=f32[K,N]'");
  const LoadedOp& op = internal::find_op(words[0]);
  const Inference inference =
      internal::infer(op, internal::parse_arguments(op, {words.begin() + 1, words.end()}));
  context.out << internal::outputs_text(op, inference) << std::flush;
  context.errors << internal::constraints_text(inference);
  return kSuccess;
}

/// The ops that `names` lists, or all if it is empty.
std::vector<Op> named_ops(const std::string& verb, const Words& names, const Words& options,
                          const Context& context) {
  std::vector<Op> ops = names.empty() ? context.ops : std::vector<Op>();
  for (const std::string& name : names) {
    if (name.starts_with('-')) refuse_word(verb, name, options);
    ops.push_back(Op::find(name));
  }
  return ops;
}

std::string command_with_packs(const std::string& verb, const Context& context) {
  std::string command = "halograd " + verb;
  for (const std::string& pack : context.packs) command += " --pack " + shell_word(pack);
  return command;
}

DType dtype_named(const std::string& name) {
  Words names;
  for (const DType dtype : kAllDTypes) {
    if (name == names.emplace_back(dtype_name(dtype))) return dtype;
  }
  refuse("--dtype takes one of " + internal::comma_separated(names) + ", not '" + name + "'");
}

check::CheckOptions take_check_options(Words& words, const Context& context) {
  check::CheckOptions options{.seed = take_number(words, "--seed", check::kDefaultSeed),
                              .device = take_device(words),
                              .checks = take_option(words, "--only"),
                              .small = std::erase(words, "--small") > 0,
                              .command = command_with_packs("check", context)};
  for (const std::string& name : take_option(words, "--dtype"))
    options.dtypes.push_back(dtype_named(name));
  const Words known = check::check_names(options.device);
  for (const std::string& name : options.checks) {
    if (std::ranges::count(known, name) != 0) continue;
    refuse("there is no check named '" + name + "' on " + options.device.name() + ", only " +
           internal::bracketed(known, shell_word, " "));
  }
  return options;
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

int run_checks(const Words& words, const Context& context) {
  Words names = words;
  const check::CheckOptions options = take_check_options(names, context);
  const Words known{"--seed", "--device", "--only", "--dtype", "--small", "--pack"};
  const std::vector<Op> ops = named_ops("check", names, known, context);
  // A missing pack or driver is one error, and not a failure of every check.
  for (const Op& op : ops) tuner::on_device(op, options.device);
  if (!internal::is_cpu(options.device)) {
    const std::string description = internal::device_description(options.device);
    context.out << options.device.name() << " is " << description << '\n';
  }

  Tally total;
  for (const Op& op : ops) {
    // The name goes out first, so that a kernel that crashes is known.
    context.out << op.name() << ": " << std::flush;
    const std::vector<check::Outcome> outcomes = check::check_op(op.loaded(), options);
    print_outcomes(op, outcomes, context.out);
    for (const check::Outcome& outcome : outcomes) total.add(outcome);
  }
  if (total.skipped > 0) context.out << total.skipped << " skipped\n";
  context.out << total.passed << " passed, " << total.failed << " failed\n";
  return total.failed == 0 ? kSuccess : kChecksFailed;
}

int run_search(const Words& words, const Context& context) {
  Words names = words;
  check::SearchOptions options{.large = std::erase(names, "--large") > 0,
                               .command = command_with_packs("search", context)};
  options.seed = take_number(names, "--seed", options.seed);
  options.first_round = take_number(names, "--round", 0);
  options.minutes = take_number(names, "--minutes", 0);
  options.calls = take_number(names, "--calls", options.minutes > 0 ? UINT64_MAX : options.calls);
  const Words known{"--calls", "--minutes", "--seed", "--round", "--large", "--pack"};
  const auto [valid, invalid, failed] =
      check::search(named_ops("search", names, known, context), options, context.out);
  context.out << valid << " valid and " << invalid << " invalid calls passed, " << failed
              << " failed\n";
  return failed == 0 ? kSuccess : kChecksFailed;
}

int explain(const Words& words, const Context& context) {
  Words names = words;
  const Device device = take_device(names);
  if (names.size() != 1) refuse("explain takes one op, as in: halograd explain relu");
  context.out << explanation(tuner::on_device(Op::find(names[0]), device).loaded());
  return kSuccess;
}

int run_bench(const Words& words, const Context& context) {
  bench(words, context.out);
  return kSuccess;
}

int run_tune(const Words& words, const Context& context) {
  return tuner::tune(words, context.packs, context.out, context.errors);
}

constexpr const char* kPackHelp =
    "  --pack FILE   Load a pack of ops. Its ops then stand for \"all ops\"\n";

struct Verb {
  const char* name;
  int (*run)(const Words&, const Context&);
  const char* usage;
  const char* summary;
  const char* details;
};

constexpr std::array kVerbs = {
    Verb{"list", list, "list [--json]", "List the ops, with their dtypes and derivatives",
         "A derivative is derived, halide, explicit or composite, by where it comes from.\n"
         "  --json        Print an array of objects: name, signature, dtypes, vjp and jvp\n"},
    Verb{"shape", shape, "shape OP NAME=VALUE...", "Infer the shapes and dtypes of an op's outputs",
         "An extent is a number, a name or ?. A list of tensors repeats its name.\n"
         "Arguments that do not affect the shapes may be left out.\n"
         "Constraints on the names go to standard error. For example:\n"
         "  halograd shape sum 'self=bf16[N,C,7]' dim=1 keepdim=true\n\n"},
    Verb{"check", run_checks, "check [OP...] [--seed N] [--device D]",
         "Test ops against their definitions",
         "Checks all ops unless some are named, and exits with 1 if a check fails.\n"
         "  --seed N      Draw other samples (default 1)\n"
         "  --device D    Where the kernels run: cpu (the default), cuda, opencl, or such as "
         "cuda:1\n"
         "  --only CHECK  Run only this check; may be repeated\n"
         "  --dtype T     Run only in this dtype; may be repeated\n"
         "  --small       Draw fewer and smaller samples, for a device that is simulated\n"},
    Verb{"search", run_search, "search [OP...] [--calls N] [--minutes M]",
         "Search for faults with random calls",
         "Calls all ops unless some are named, and exits with 1 if a call fails.\n"
         "  --calls N     Stop after N calls (default 10000, or none with --minutes)\n"
         "  --minutes M   Stop after M minutes\n"
         "  --seed N      Draw other calls (default 1)\n"
         "  --round N     Skip the first N samples of each op\n"
         "  --large       Draw only sizes that span several blocks and tasks\n"},
    Verb{
        "explain", explain, "explain OP", "Show an op's formulas, saved tensors and loop nests",
        "Each variant has its forward, VJP and JVP, its composite rules, and its kernels.\n"
        "  --device D    Show the kernels of cuda or opencl. It needs their pack, but no driver\n"},
    Verb{"bench", run_bench, "bench OP NAME=VALUE...", "Time an op at your shapes",
         "The arguments are those of shape, with numbers for extents. A tensor may end in\n"
         ":channels_last or in its strides, and several calls may follow each other. For example:\n"
         "  halograd bench mm 'self=f32[64,512]' 'mat2=f32[512,256]:1,512'\n\n"
         "  --forward     After a call: leave out its backward pass\n"
         "  --shapes FILE Take calls from a file, one a line\n"
         "  --seconds N   Time each call for N seconds (default 1)\n"
         "  --device D    Where the kernels run: cpu (the default), cuda or opencl\n"},
    Verb{"tune", run_tune, "tune OP NAME=VALUE... [--seconds N]", "Search for faster schedules",
         "Takes calls as bench does, and writes what it finds to a tuning table for the next "
         "build.\n"
         "  --calls N     After a call: its weight among the others\n"
         "  --shapes FILE Take calls from a file, such as accelerate()'s stats write\n"
         "  --seconds N   The whole budget (default 60)\n"
         "  --device D    Tune the kernels of cuda or opencl, on that device\n"
         "  --table FILE  The table to write (default: the last of the pack's TUNING)\n"
         "  --any-op      Write rows for all ops with the patterns of these\n"
         "  --any-shape   Write rows for all shapes, not only for the classes of these\n"
         "  --cold        Take no hints from the defaults, other rows and earlier runs\n"
         "  --build DIR   The folder TARGET.pack of the ops' build (default: beside the pack)\n"},
};

const Verb& find_verb(const std::string& name) {
  Words names{"help"};
  for (const Verb& verb : kVerbs) {
    if (name == verb.name) return verb;
    names.emplace_back(verb.name);
  }
  const std::string near = internal::suggestions(name, names);
  refuse("there is no command named '" + name + "'" +
         (near.empty() ? "; see halograd --help" : near));
}

void print_overview(std::ostream& out) {
  constexpr int kUsageWidth = 42;
  out << "usage: halograd COMMAND [ARGUMENTS]\n\n" << std::left;
  for (const Verb& verb : kVerbs)
    out << "  " << std::setw(kUsageWidth) << verb.usage << verb.summary << '\n';
  out << "  " << std::setw(kUsageWidth) << "help [COMMAND]" << "Describe a command\n\n"
      << kPackHelp;
}

void print_help(const Verb& verb, std::ostream& out) {
  out << "usage: halograd " << verb.usage << "\n\n"
      << verb.summary << ".\n"
      << verb.details << kPackHelp;
}

bool is_help_option(const std::string& word) { return word == "--help" || word == "-h"; }

int dispatch(Words words, std::ostream& out, std::ostream& errors) {
  Context context{out, errors, take_option(words, "--pack")};
  const auto asks_for_help = [](const std::string& word) {
    return word == "help" || is_help_option(word);
  };
  if (std::all_of(words.begin(), words.end(), asks_for_help)) {
    print_overview(out);
    return kSuccess;
  }
  const Verb& verb = find_verb(words[asks_for_help(words[0]) ? 1 : 0]);
  if (asks_for_help(words[0]) || std::any_of(words.begin(), words.end(), is_help_option)) {
    print_help(verb, out);
    return kSuccess;
  }
  for (const std::string& pack : context.packs) {
    const std::vector<Op> loaded = load_pack(pack);
    context.ops.insert(context.ops.end(), loaded.begin(), loaded.end());
  }
  if (context.packs.empty()) context.ops = Op::all();
  return verb.run({words.begin() + 1, words.end()}, context);
}

}  // namespace

int run_command(const Words& words, std::ostream& out, std::ostream& errors) {
  try {
    const int code = dispatch(words, out, errors);
    if (!out.flush()) refuse("its output could not be written");
    return code;
  } catch (const std::exception& error) {
    errors << "halograd: " << error.what() << '\n';
    return kBadUsage;
  }
}

}  // namespace halograd::cli
