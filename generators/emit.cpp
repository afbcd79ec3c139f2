#include "generators/emit.h"

#include <iomanip>
#include <sstream>

#include "halograd/internal/pack.h"
#include "ops/ir/serialize.h"

namespace halograd::internal {
namespace {

constexpr const char* kHidden = "__attribute__((visibility(\"hidden\")))\n";

std::string string_literal(const std::string& bytes) {
  constexpr size_t kBytesPerLine = 64;
  std::ostringstream text;
  text << '"';
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (i != 0 && i % kBytesPerLine == 0) text << "\"\n\"";
    text << '\\' << std::oct << static_cast<int>(static_cast<uint8_t>(bytes[i]));
  }
  text << '"';
  return text.str();
}

/// Starts a source file with the array kernels_N for each instruction set N.
void emit_tables(std::ostream& text, const KernelTables& tables) {
  text << kBanner << "#include \"halograd/internal/kernel_hooks.h\"\n\nextern \"C\" {\n";
  for (const auto& [isa, symbols] : tables) {
    std::string entries;
    for (const std::string& symbol : symbols) {
      if (!symbol.empty()) text << "int " << symbol << "_argv(void**);\n";
      entries += "    " + (symbol.empty() ? "nullptr" : symbol + "_argv") + ",\n";
    }
    text << "static const hg_kernel kernels_" << isa << "[] = {\n" << entries << "    nullptr};\n";
  }
}

}  // namespace

std::string emit_op_file(const std::string& symbol, const std::vector<OpDescriptor>& ops,
                         const KernelTables& tables,
                         const std::map<std::string, std::string>& loop_nests) {
  const std::string descriptors = serialize(ops);
  std::ostringstream text;
  emit_tables(text, tables);
  text << "static const char descriptors[] =\n" << string_literal(descriptors) << ";\n";
  for (const auto& [kernel, loops] : loop_nests) {
    text << "static const char " << kernel << "_loops[] = R\"(" << loops << ")\";\n";
  }
  for (const auto& [isa, kernels] : tables) {
    text << "static const char* const loop_nests_" << isa << "[] = {\n";
    for (const std::string& kernel : kernels)
      text << "    " << (kernel.empty() ? "\"\"" : kernel + "_loops") << ",\n";
    text << "    nullptr};\n";
  }
  text << kHidden << "extern const hg_op_file " << symbol << "[] = {\n";
  for (int isa = 0; isa < HG_ISA_COUNT; ++isa) {
    text << "    {descriptors, " << descriptors.size() << ", " << checksum(descriptors) << "U, ";
    if (tables.contains(isa)) {
      text << "kernels_" << isa << ", loop_nests_" << isa << "},\n";
    } else {
      text << "nullptr, nullptr},\n";
    }
  }
  text << "};\n}\n";
  return text.str();
}

std::string emit_copy_tables(const std::string& symbol, const KernelTables& tables) {
  std::ostringstream text;
  emit_tables(text, tables);
  text << kHidden << "extern const hg_kernel* const " << symbol << "[] = {";
  for (int isa = 0; isa < HG_ISA_COUNT; ++isa) {
    text << (tables.contains(isa) ? "kernels_" + std::to_string(isa) : "nullptr") << ", ";
  }
  text << "};\n}\n";
  return text.str();
}

std::string emit_exported_table(const std::string& symbol,
                                const std::vector<std::string>& kernels) {
  std::ostringstream text;
  emit_tables(text, {{0, kernels}});
  text << "extern const hg_kernel* const " << symbol << " = kernels_0;\n}\n";
  return text.str();
}

std::string emit_object_list(const std::vector<std::filesystem::path>& objects) {
  std::ostringstream text;
  for (const std::filesystem::path& object : objects) text << std::quoted(object.string()) << '\n';
  return text.str();
}

}  // namespace halograd::internal
