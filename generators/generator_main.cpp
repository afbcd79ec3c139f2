#include "generators/generator_main.h"

#include <iostream>

#include "generators/candidates.h"
#include "generators/copy_kernels.h"
#include "generators/emit.h"
#include "generators/halide_adapter.h"
#include "generators/kernel_builder.h"
#include "halograd/internal/pack.h"
#include "halograd/internal/serialize.h"
#include "runtime/tuner/op_kernels.h"

namespace halograd::internal {
namespace {

std::string build_ops(const Options& options, KernelCache& cache) {
  const KernelBuilder builder(options);
  std::cerr << builder.warnings();
  std::vector<PlannedOp> planned = plan_ops(options);
  std::vector<OpDescriptor> descriptors;
  std::vector<OpDescriptor> listed;
  std::vector<const KernelJob*> jobs;
  std::string names;
  for (PlannedOp& op : planned) {
    builder.add_shape_classes(op);
    // The op's entries go behind those of the file's earlier ops.
    for (const OpKernel& each : kernels_of(op.descriptor)) {
      for (int& entry : each.kernel->entries)
        entry += entry == kNone ? 0 : static_cast<int>(jobs.size());
    }
    for (const KernelJob& job : op.jobs) jobs.push_back(&job);
    descriptors.push_back(op.descriptor);
    if (op.descriptor.is_rule_op) continue;
    listed.push_back(op.descriptor);
    names += op.descriptor.name + "\n";
  }
  KernelTables tables;
  for (const auto& [isa, machine] : builder.machines()) {
    std::vector<std::string>& symbols = tables[isa];
    for (const KernelJob* job : jobs) symbols.push_back(builder.add(cache, *job, isa));
  }
  cache.build(builder.cache_sizes());
  write_if_changed(options["--output"] + ".ops", names);
  if (options.has("--header")) {
    write_if_changed(options["--header"] + ".h", emit_cpp_api(options["--namespace"], listed));
    write_if_changed(options["--header"] + "_c.h", emit_c_api(options["--namespace"], listed));
  }
  return emit_op_file("hg_ops_" + options["--name"], descriptors, tables, cache.notes());
}

std::string build_copies(const Options& options, KernelCache& cache) {
  KernelTables tables;
  for (const auto& [isa, target] : targets_of(options))
    tables[isa] = add_copy_kernels(cache, target);
  cache.build();
  return emit_copy_tables("hg_" + options["--name"], tables);
}

/// Writes the library `--input` to `--output`, followed by its hg_pack_seal.
void seal(const Options& options) {
  const std::string library = read_file(options["--input"]);
  const hg_pack_seal trailer{checksum(library), HG_PACK_FORMAT, HG_PACK_MAGIC};
  write_if_changed(options["--output"],
                   library + std::string(reinterpret_cast<const char*>(&trailer), sizeof trailer));
}

void emit(const Options& options) {
  if (options["--emit"] == "seal") return seal(options);
  if (options["--emit"] == "knobs") return print_knobs(options, std::cout);
  if (options["--emit"] == "candidate") return build_candidate(options);
  const std::string& stem = options["--output"];
  KernelCache cache(stem + ".cache", options["--name"]);
  write_if_changed(stem + ".cpp", options["--emit"] == "copies" ? build_copies(options, cache)
                                                                : build_ops(options, cache));
  write_if_changed(stem + ".objects", emit_object_list(cache.objects()));
}

}  // namespace

int generator_main(int argc, char** argv) {
  try {
    if (argc > 1 && std::string(argv[1]) == "--emit") {
      emit(Options(argc, argv));
      return 0;
    }
    std::vector<KernelJob> jobs;
    for (const PlannedOp& op : plan_ops(Options(0, nullptr))) {
      jobs.insert(jobs.end(), op.jobs.begin(), op.jobs.end());
    }
    return halide_command_line(argc, argv, jobs);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

}  // namespace halograd::internal
