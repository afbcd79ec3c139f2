#pragma once

#include <ostream>

#include "halograd/op.h"

namespace halograd::cli {

void list_as_table(const std::vector<Op>& ops, std::ostream& out);
void list_as_json(const std::vector<Op>& ops, std::ostream& out);

}  // namespace halograd::cli
