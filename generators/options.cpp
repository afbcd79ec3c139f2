#include "generators/options.h"

#include <getopt.h>

#include <algorithm>

#include "ops/ir/op_kernels.h"

namespace halograd::internal {

Options::Options(int argc, char** argv) {
  using Text = const std::string&;
  std::vector<Arithmetic> arithmetics;
  const auto named = [](Text name) {
    const auto* found = std::ranges::find(kArithmeticNames, name);
    if (found == kArithmeticNames.end()) throw std::runtime_error("there is no dtype " + name);
    return static_cast<Arithmetic>(found - kArithmeticNames.begin());
  };
  const std::vector<std::pair<const char*, std::function<void(Text)>>> readers = {
      {"emit", [&](Text text) { emit = text; }},
      {"name", [&](Text text) { target.name = text; }},
      {"target", [&](Text text) { target.processors = text; }},
      {"device", [&](Text text) { target.device = text; }},
      {"dtype", [&](Text text) { arithmetics.push_back(named(text)); }},
      {"tuned", [&](Text text) { tuned = named(text); }},
      {"table", [&](Text text) { target.tables.emplace_back(text); }},
      {"op", [&](Text text) { ops.push_back(text); }},
      {"input", [&](Text text) { input = text; }},
      {"output", [&](Text text) { output = text; }},
      {"header", [&](Text text) { header = text; }},
      {"namespace", [&](Text text) { cpp_namespace = text; }},
      {"checksum", [&](Text text) { checksum = text; }},
      {"kernel", [&](Text text) { kernels.push_back(std::stoul(text)); }},
      {"shapes", [&](Text text) { shapes = text; }},
      {"isa", [&](Text text) { widest_isa = std::stoi(text); }}};
  std::vector<option> known(readers.size() + 1);
  for (size_t at = 0; at < readers.size(); ++at) known[at] = {readers[at].first, required_argument};
  // NOLINTNEXTLINE(concurrency-mt-unsafe): a generator has one thread.
  for (int at = 0, code = 0; (code = getopt_long(argc, argv, "", known.data(), &at)) != -1;) {
    if (code != 0)
      throw std::runtime_error("build the ops again, with this halograd's CMake files");
    readers[at].second(optarg);
  }
  const auto is_unwanted = [&](Arithmetic each) {
    return std::ranges::count(arithmetics, each) == 0;
  };
  if (!arithmetics.empty()) std::erase_if(target.arithmetics, is_unwanted);
  target.folder = output + ".cache";
}

std::vector<OpSource> Options::definitions() const {
  std::vector<OpSource> all = registered_ops();
  for (const auto& [name, schedule] : own_schedules()) {
    const auto op = std::ranges::find(all, name, &OpSource::name);
    if (op == all.end())
      throw DefinitionError("error: HG_SCHEDULE(" + name + ") names no op of its file");
    op->schedule = schedule;
  }
  const auto is_unwanted = [&](const OpSource& op) {
    return std::ranges::count(ops, op.name) == 0;
  };
  if (!ops.empty()) std::erase_if(all, is_unwanted);
  return all;
}

}  // namespace halograd::internal
