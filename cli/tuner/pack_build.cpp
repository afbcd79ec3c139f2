#include "cli/tuner/pack_build.h"

#include <dlfcn.h>

#include <sstream>

#include "generators/process/children.h"
#include "ops/ir/op_kernels.h"
#include "runtime/device/devices.h"
#include "runtime/packs/isa.h"
#include "runtime/packs/registry.h"
#include "schedules/tuning/text_file.h"

namespace halograd::tuner {
namespace {

std::string array_name(const std::string& op) { return "hg_candidate_" + op; }

}  // namespace

PackBuild::PackBuild(const std::filesystem::path& pack, Device device) : folder_(pack) {
  if (device != Device()) folder_ /= internal::kind_name(device.kind);
  const std::filesystem::path description = folder_ / "tuner.txt";
  if (!std::filesystem::exists(description)) {
    throw std::runtime_error("tuning needs the build tree of the ops, but there is no " +
                             description.string() + "; name the folder TARGET.pack with --build");
  }
  std::istringstream lines(internal::read_text_file(description));
  std::string ops;
  for (std::string key, value; lines >> key && lines.ignore() && std::getline(lines, value);) {
    if (key == "target") target_ = value;
    if (key == "device") device_ = value;
    if (key == "link") link_.push_back(value);
    if (key == "table") tables_.emplace_back(value);
    if (key == "own_table") own_table_ = value;
    if (key == "ops") ops = internal::read_text_file(value);
    if (key != "generator") continue;
    std::istringstream names(ops);
    for (std::string name; names >> name;) generators_[name] = value;
  }
  if (link_.empty()) internal::refuse_at(description, "is damaged; configure the build again");
}

std::vector<std::string> PackBuild::request(const Subject& subject, const std::string& op,
                                            const Paths& tables) const {
  const int isa = internal::choose_isa("halograd", [](int /*isa*/) { return true; });
  const Op tuned = on_device(Op::find(op), subject.device);
  std::vector<std::string> words = {
      "--op",       op,
      "--checksum", std::to_string(internal::definition_checksum(tuned.loaded())),
      "--tuned",    subject.key.dtype,
      "--shapes",   subject.key.shapes,
      "--target",   target_,
      "--isa",      std::to_string(isa)};
  for (const internal::Arithmetic built : tuned.loaded().arithmetics)
    words.insert(words.end(), {"--dtype", internal::arithmetic_name(built)});
  if (!device_.empty()) words.insert(words.end(), {"--device", device_});
  for (const size_t number : subject.kernels.at(op))
    words.insert(words.end(), {"--kernel", std::to_string(number)});
  for (const std::filesystem::path& table : tables) words.insert(words.end(), {"--table", table});
  return words;
}

void PackBuild::print_knobs(const Subject& subject, const Paths& tables) const {
  const std::string& op = subject.kernels.begin()->first;
  std::vector<std::string> command = request(subject, op, tables);
  command.insert(command.begin(), {generators_.at(op), "--emit", "knobs"});
  process::run_program(command);
}

void PackBuild::compile(const Subject& subject, const Paths& tables,
                        const std::filesystem::path& library) const {
  std::vector<std::string> link = link_;
  for (const auto& [op, numbers] : subject.kernels) {
    const std::string stem = library.parent_path() / op;
    std::vector<std::string> command = request(subject, op, tables);
    command.insert(command.begin(), {generators_.at(op), "--emit", "candidate", "--name",
                                     array_name(op), "--output", stem});
    process::run_program(command);
    link.insert(link.end(), {stem + ".cpp", "@" + stem + ".objects"});
  }
  link.insert(link.end(), {"-o", library});
  process::run_program(link);
}

const hg_kernel* load_kernels(const std::filesystem::path& library, const std::string& op) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  const void* array = handle == nullptr ? nullptr : dlsym(handle, array_name(op).c_str());
  if (array == nullptr) throw std::runtime_error(std::string("it cannot be loaded: ") + dlerror());
  return *static_cast<const hg_kernel* const*>(array);
}

}  // namespace halograd::tuner
