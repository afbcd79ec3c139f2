#include "cli/list.h"

#include <iomanip>

#include <nlohmann/json.hpp>

#include "cli/explain.h"

namespace halograd::cli {

void list_as_table(const std::vector<Op>& ops, std::ostream& out) {
  constexpr int kSourceWidth = 11;
  int name_width = 0;
  for (const Op& op : ops)
    name_width = std::max(name_width, static_cast<int>(op.name().size()) + 2);
  const auto row = [&](const std::string& name, const char* vjp, const char* jvp,
                       const std::string& dtypes) {
    out << std::left << std::setw(name_width) << name << std::setw(kSourceWidth) << vjp
        << std::setw(kSourceWidth) << jvp << dtypes << '\n';
  };
  row("op", "vjp", "jvp", "dtypes");
  for (const Op& op : ops)
    row(op.name(), source_name(op.loaded().vjp), source_name(op.loaded().jvp), dtypes_text(op));
}

void list_as_json(const std::vector<Op>& ops, std::ostream& out) {
  using Json = nlohmann::ordered_json;
  const auto source = [](internal::Source of) {
    return of == internal::Source::None ? Json() : Json(source_name(of));
  };
  Json all = Json::array();
  for (const Op& op : ops) {
    Json dtypes = Json::array();
    for (const DType dtype : op.dtypes()) dtypes.push_back(dtype_name(dtype));
    all.push_back({{"name", op.name()},
                   {"signature", op.signature()},
                   {"dtypes", dtypes},
                   {"vjp", source(op.loaded().vjp)},
                   {"jvp", source(op.loaded().jvp)}});
  }
  out << all.dump(2) << '\n';
}

}  // namespace halograd::cli
