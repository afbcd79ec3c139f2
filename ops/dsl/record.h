// Runs an op's body, to get its Definition.
#pragma once

#include <functional>

#include "halograd/dsl.h"
#include "ops/ir/kernel_graph.h"

namespace halograd::internal {

/// An op as its author gives it. The body may build any graph, also from data at run time.
struct OpSource {
  std::string name;
  std::function<void(dsl::Op&)> body;
  std::string location;  ///< For messages.
  OwnSchedule schedule = nullptr;
};

/// The ops that HG_OP declared in this program.
std::vector<OpSource>& registered_ops();
/// The schedules that HG_SCHEDULE declared in this program, by op.
std::map<std::string, OwnSchedule>& own_schedules();

/// Runs the op's body once for each choice of its selectors.
std::vector<Definition> record_variants(const OpSource& op);

void require_determined_axes(const Definition& definition);

/// The definition whose body is running.
Definition& current_definition();

/// Lets the DSL add to `definition` for as long as it lives.
class Recording {
 public:
  explicit Recording(Definition& definition);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

 private:
  Definition* outer_;
};

inline std::string text(const dsl::Where& where) {
  return where.file + (":" + std::to_string(where.line));
}

}  // namespace halograd::internal

namespace halograd::dsl {

/// Runs `body`, and blames its errors on `where`.
template <class Body>
auto located(const Where& where, Body body) {
  try {
    return body();
  } catch (const internal::DefinitionError& error) {
    throw internal::DefinitionError(error.what(), internal::text(where));
  }
}

}  // namespace halograd::dsl
