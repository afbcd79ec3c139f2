// The calls that `halograd bench` and `halograd tune` take.
#include "cli/calls/call_spec.h"
#include "folder.h"
#include "fuzzer.h"

void try_input(std::string_view input) {
  using namespace halograd;
  static const Folder folder;
  folder.write("calls", input);
  std::vector<tuner::CallSpec> calls;
  try {
    calls = tuner::read_calls(folder.path / "calls");
  } catch (const std::runtime_error& error) {
    require(std::string_view(error.what()).starts_with((folder.path / "calls:").string()),
            error.what());
    return;
  }
  for (const tuner::CallSpec& call : calls) {
    for (size_t index = 0; index < call.arguments.size(); ++index) {
      const std::vector<TensorSpec>& tensors = call.arguments[index].tensors;
      for (size_t entry = 0; entry < tensors.size(); ++entry) {
        require(call.strides.at(index).at(entry).size() == tensors[entry].shape.size(),
                "each dimension has a stride");
      }
    }
  }
}
