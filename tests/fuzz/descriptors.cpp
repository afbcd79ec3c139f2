// The bytes alone. What they mean is trusted, since a pack is native code.
#include "fuzzer.h"
#include "ops/ir/descriptor.h"
#include "ops/ir/serialize.h"

void try_input(std::string_view input) {
  using namespace halograd::internal;
  std::vector<OpDescriptor> ops;
  try {
    Reader(input).read(ops);
  } catch (const std::runtime_error&) {
    return;
  }
  const std::string written = serialize(ops);
  std::vector<OpDescriptor> again;
  Reader(written).read(again);
  require(serialize(again) == written, "descriptors read back as they were written");
}
