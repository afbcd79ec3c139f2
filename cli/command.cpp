// The command line.
#include "cli/command.h"

#include <CLI/CLI.hpp>

#include "cli/bench.h"
#include "cli/calls/call_spec.h"
#include "cli/checks.h"
#include "cli/explain.h"
#include "cli/explain_call.h"
#include "cli/list.h"
#include "cli/tuner/tune.h"
#include "runtime/api/text.h"

namespace halograd::cli {
namespace {

/// One of the commands. The words that are none of its options are left for it to read, in order.
class Verb {
 public:
  Verb(CLI::App& parent, const std::string& name, const std::string& summary,
       const std::string& details)
      : app_(*parent.add_subcommand(name, summary)) {
    app_.footer(details);
    repeated("--pack", packs_, "FILE", "Load a pack, whose ops then stand for all ops");
  }
  Verb(const Verb&) = delete;
  Verb& operator=(const Verb&) = delete;
  ~Verb() = default;

  void flag(const std::string& name, bool& value, const std::string& help) {
    app_.add_flag(name, value, help);
  }
  void text(const std::string& name, std::string& value, const char* kind,
            const std::string& help) {
    app_.add_option(name, value, help)->type_name(kind)->take_last();
  }
  void repeated(const std::string& name, Words& values, const char* kind, const std::string& help) {
    app_.add_option(name, values, help)->type_name(kind)->allow_extra_args(false);
  }
  /// CLI11 would wrap a negative number around.
  void number(const std::string& name, uint64_t& value, const std::string& help) {
    const auto read = [name, &value](const std::string& given) {
      value = whole_number(name, given);
    };
    app_.add_option_function<std::string>(name, read, help)->type_name("N")->take_last();
  }
  void device(std::string& value) {
    text("--device", value, "D", "cpu (the default), cuda, opencl, or such as cuda:1");
  }

  [[nodiscard]] bool is_chosen() const { return app_.parsed(); }
  [[nodiscard]] const Words& packs() const { return packs_; }
  [[nodiscard]] Words words() const { return app_.remaining(); }

  /// The same, where none may be an option.
  [[nodiscard]] Words names() const {
    for (const std::string& word : words()) {
      if (word.starts_with('-')) refuse_stray(word);
    }
    return words();
  }

  [[noreturn]] void refuse_stray(const std::string& word) const {
    Words options;
    for (const CLI::Option* option : std::as_const(app_).get_options())
      options.push_back(option->get_name());
    refuse_word(app_.get_name(), word, options);
  }

 private:
  CLI::App& app_;
  Words packs_;
};

class Command {
 public:
  Command(std::ostream& out, std::ostream& errors) : out_(out), errors_(errors) {
    list_.flag("--json", as_json_,
               "Print an array of objects: name, signature, dtypes, vjp and jvp");

    check_.number("--seed", checks_.seed, "Draw other samples (default 1)");
    check_.device(device_);
    check_.repeated("--only", checks_.checks, "CHECK", "Run only this check");
    check_.repeated("--dtype", dtypes_, "T", "Run only in this dtype");
    check_.flag("--small", checks_.small, "Draw fewer and smaller samples");

    search_.number("--calls", searches_.calls,
                   "Stop after N calls (default 10000, or none with --minutes)");
    search_.number("--minutes", searches_.minutes, "Stop after N minutes");
    search_.number("--seed", searches_.seed, "Draw other calls (default 1)");
    search_.number("--round", searches_.first_round, "Skip the first N samples of each op");
    search_.flag("--large", searches_.large, "Draw only sizes that span several blocks and tasks");

    explain_.device(device_);

    bench_.repeated("--shapes", bench_files_, "FILE", "Take calls from a file, one a line");
    bench_.number("--seconds", bench_seconds_, "Time each call for N seconds (default 1)");
    bench_.device(device_);

    tune_.repeated("--shapes", tuning_.shapes, "FILE",
                   "Take calls from a file, such as accelerate()'s stats write");
    tune_.number("--seconds", tuning_.seconds, "The whole budget (default 60)");
    tune_.device(tuning_.device);
    tune_.text("--table", tuning_.table, "FILE",
               "The table to write (default: the last of the pack's TUNING)");
    tune_.flag("--any-op", tuning_.any_op, "Write rows for all ops with the patterns of these");
    tune_.flag("--any-shape", tuning_.any_shape,
               "Write rows for all shapes, not only for the classes of these");
    tune_.flag("--cold", tuning_.cold,
               "Take no hints from the defaults, other rows and earlier runs");
    tune_.text("--build", tuning_.build, "DIR",
               "The folder TARGET.pack of the ops' build (default: beside the pack)");

    app_.add_option("--pack", packs_, "Load a pack of ops")
        ->type_name("FILE")
        ->allow_extra_args(false);
    app_.require_subcommand(0, 1);
    app_.footer("halograd help COMMAND describes a command.");
  }

  int run(Words words) {
    if (!words.empty() && words[0] == "help") {
      words.erase(words.begin());
      words.emplace_back("--help");
    }
    try {
      app_.parse(Words(words.rbegin(), words.rend()));
      refuse_unknown_verb();
      if (!app_.get_subcommands().empty()) return run_verb();
    } catch (const CLI::CallForHelp&) {
      refuse_unknown_verb();
    }
    out_ << app_.help();
    return kSuccess;
  }

 private:
  void refuse_unknown_verb() const {
    if (app_.remaining().empty()) return;
    Words names{"help"};
    for (const CLI::App* verb : app_.get_subcommands({})) names.push_back(verb->get_name());
    const std::string name = app_.remaining()[0];
    const std::string near = internal::suggestions(name, names);
    refuse("there is no command named '" + name + "'" +
           (near.empty() ? "; see halograd --help" : near));
  }

  int run_verb() {
    for (const Verb* verb : {&list_, &shape_, &check_, &search_, &explain_, &bench_, &tune_})
      packs_.insert(packs_.end(), verb->packs().begin(), verb->packs().end());
    for (const std::string& pack : packs_)
      std::ranges::copy(load_pack(pack), std::back_inserter(ops_));
    if (packs_.empty()) ops_ = Op::all();

    if (check_.is_chosen()) return check() ? kSuccess : kChecksFailed;
    if (search_.is_chosen()) return search() ? kSuccess : kChecksFailed;
    if (tune_.is_chosen()) {
      tuning_.calls = tune_.words();
      tuning_.packs = packs_;
      return tuner::tune(tuning_, out_, errors_);
    }
    if (list_.is_chosen()) list();
    if (shape_.is_chosen()) shape();
    if (explain_.is_chosen()) explain();
    if (bench_.is_chosen())
      bench(bench_.words(), bench_files_, bench_seconds_, Device::parse(device_), out_);
    return kSuccess;
  }

  /// Those that the verb names, or else all.
  [[nodiscard]] std::vector<Op> ops_of(const Verb& verb) const {
    std::vector<Op> named;
    for (const std::string& name : verb.names()) named.push_back(Op::find(name));
    return named.empty() ? ops_ : named;
  }

  void list() const {
    if (!list_.words().empty()) list_.refuse_stray(list_.words()[0]);
    (as_json_ ? list_as_json : list_as_table)(ops_, out_);
  }

  void shape() const {
    const Words words = shape_.names();
    if (words.empty())
      refuse("shape needs an op, as in: halograd shape mm 'self=f32[M,K]' 'mat2=f32[K,N]'");
    const internal::LoadedOp& op = internal::find_op(words[0]);
    const Inference inference =
        internal::infer(op, internal::parse_arguments(op, {words.begin() + 1, words.end()}));
    out_ << internal::outputs_text(op, inference) << std::flush;
    errors_ << internal::constraints_text(inference);
  }

  bool check() {
    checks_.device = Device::parse(device_);
    checks_.command = command_with_packs("check", packs_);
    for (const std::string& name : dtypes_) checks_.dtypes.push_back(dtype_named(name));
    return run_checks(ops_of(check_), checks_, out_);
  }

  bool search() {
    const bool has_calls = app_.get_subcommand("search")->count("--calls") > 0;
    if (searches_.minutes > 0 && !has_calls) searches_.calls = UINT64_MAX;
    searches_.command = command_with_packs("search", packs_);
    return run_search(ops_of(search_), searches_, out_);
  }

  void explain() const {
    const Words names = explain_.names();
    if (names.empty()) refuse("explain takes one op, as in: halograd explain relu");
    if (names.size() > 1) {
      for (const tuner::CallSpec& call : tuner::parse_calls(names))
        out_ << explanation(call, Device::parse(device_));
      return;
    }
    out_ << explanation(tuner::on_device(Op::find(names[0]), Device::parse(device_)).loaded());
  }

  /// The verbs inherit this.
  struct App : CLI::App {
    App() : CLI::App("Inspects, checks and tunes halograd's ops", "halograd") { allow_extras(); }
  };

  std::ostream& out_;
  std::ostream& errors_;
  App app_;
  Verb list_{app_, "list", "List the ops, with their dtypes and derivatives",
             "A derivative is derived, halide, explicit or composite, by where it comes from."};
  Verb shape_{app_, "shape", "Infer the shapes and dtypes of an op's outputs",
              "It takes OP NAME=VALUE..., as in:\n"
              "  halograd shape sum 'self=bf16[N,C,7]' dim=1 keepdim=true\n"
              "An extent is a number, a name or ?. A list of tensors repeats its name.\n"
              "Arguments that do not affect the shapes may be left out.\n"
              "Constraints on the names go to standard error."};
  Verb check_{app_, "check", "Test ops against their definitions",
              "It checks all ops unless some are named, and exits with 1 if a check fails."};
  Verb search_{app_, "search", "Search for faults with random calls",
               "It calls all ops unless some are named, and exits with 1 if a call fails."};
  Verb explain_{app_, "explain", "Show an op's formulas, saved tensors and loop nests",
                "With arguments as for bench, it shows what that call runs, saves and streams.\n"
                "A device needs its pack, but no driver."};
  Verb bench_{app_, "bench", "Time an op at your shapes",
              "It takes calls as shape does, with numbers for extents:\n"
              "  halograd bench mm 'self=f32[64,512]' 'mat2=f32[512,256]:1,512'\n"
              "A tensor may end in :channels_last or in its strides.\n"
              "--forward after a call leaves out its backward pass."};
  Verb tune_{app_, "tune", "Search for faster schedules",
             "It takes calls as bench does, and writes a tuning table for the next build.\n"
             "--calls N after a call is its weight among the others."};

  Words packs_;
  std::vector<Op> ops_;  ///< Those of the packs, if any is named, and else all.
  std::string device_ = "cpu";
  bool as_json_ = false;
  Words dtypes_;
  check::CheckOptions checks_;
  check::SearchOptions searches_;
  Words bench_files_;
  uint64_t bench_seconds_ = 1;
  tuner::TuneOptions tuning_;
};

}  // namespace

int run_command(const Words& words, std::ostream& out, std::ostream& errors) {
  try {
    const int code = Command(out, errors).run(words);
    if (!out.flush()) refuse("its output could not be written");
    return code;
  } catch (const std::exception& error) {
    errors << "halograd: " << error.what() << '\n';
    return kBadUsage;
  }
}

}  // namespace halograd::cli
