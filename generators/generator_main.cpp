#include "generators/generator_main.h"

#include <iostream>

#include "generators/candidates.h"
#include "generators/compile.h"
#include "generators/copy_kernels.h"
#include "generators/halide_generator.h"
#include "generators/orders.h"
#include "generators/plan_op.h"
#include "halograd/internal/pack.h"
#include "ops/ir/serialize.h"

namespace halograd::internal {
namespace {

void write_unit(const Options& options, const std::string& source,
                const std::vector<std::filesystem::path>& objects) {
  write_if_changed(options.output + ".cpp", source);
  write_if_changed(options.output + ".objects", emit_object_list(objects));
}

void build_ops(const Options& options) {
  const Compiled compiled = compile(options.definitions(), options.target);
  std::cerr << compiled.warnings;
  std::vector<OpDescriptor> listed = compiled.ops;
  std::erase_if(listed, [](const OpDescriptor& op) { return op.is_rule_op; });
  std::string names;
  for (const OpDescriptor& op : listed) names += op.name + "\n";
  write_if_changed(options.output + ".ops", names);
  if (!options.header.empty()) {
    write_if_changed(options.header + ".h", emit_cpp_api(options.cpp_namespace, listed));
    write_if_changed(options.header + "_c.h", emit_c_api(options.cpp_namespace, listed));
  }
  const std::string symbol = "hg_ops_" + options.target.name;
  write_unit(options, emit_op_file(symbol, compiled.ops, compiled.kernels, compiled.loop_nests),
             compiled.objects);
}

void build_copies(const Options& options) {
  KernelCache cache(options.target.folder, options.target.name);
  KernelTables tables;
  for (const auto& [isa, target] : halide_targets(options.target))
    tables[isa] = add_copy_kernels(cache, target);
  cache.build();
  write_unit(options, emit_copy_tables("hg_" + options.target.name, tables), cache.objects());
}

/// Writes the library `--input` to `--output`, followed by its hg_pack_seal.
void seal(const Options& options) {
  const std::string library = read_file(options.input);
  const hg_pack_seal trailer{checksum(library), HG_PACK_FORMAT, HG_PACK_MAGIC};
  write_if_changed(options.output,
                   library + std::string(reinterpret_cast<const char*>(&trailer), sizeof trailer));
}

CompilerOrder read_order(const Options& options) {
  return deserialize<CompilerOrder>(read_file(options.input));
}

void emit(const Options& options) {
  if (options.emit == "seal") return seal(options);
  if (options.emit == "knobs") return print_knobs(options, std::cout);
  if (options.emit == "candidate") return build_candidate(options);
  if (options.emit == "copies") return build_copies(options);
  if (options.emit == "offers") return make_offers(read_order(options));
  if (options.emit == "ordered") return compile_ordered(read_order(options));
  build_ops(options);
}

}  // namespace

int generator_main(int argc, char** argv) {
  try {
    if (argc > 1 && std::string(argv[1]) == "--emit") {
      emit(Options(argc, argv));
      return 0;
    }
    std::vector<KernelJob> jobs;
    const Options all;
    for (const OpSource& definition : all.definitions()) {
      for (const PlannedOp& op : plan_op(definition, all.target.arithmetics))
        jobs.insert(jobs.end(), op.jobs.begin(), op.jobs.end());
    }
    return halide_command_line(argc, argv, jobs);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

}  // namespace halograd::internal
