// The words of `halograd shape`, one to a line. So that most inputs get past the names, a first
// line that is no op picks one by its hash, and "3=" stands for the name of argument 3.
#include <algorithm>
#include <cctype>
#include <sstream>

#include "fuzzer.h"
#include "ops/ir/serialize.h"
#include "runtime/api/text.h"

namespace {

using namespace halograd;

Op op_for(const std::string& word) {
  static const std::vector<Op> ops = Op::all();
  const auto named = std::ranges::lower_bound(ops, word, {}, &Op::name);
  if (named != ops.end() && named->name() == word) return *named;
  return ops[internal::checksum(word) % ops.size()];
}

}  // namespace

void try_input(std::string_view input) {
  std::istringstream lines{std::string(input)};
  std::string word;
  std::getline(lines, word);
  const Op op = op_for(word);
  const std::vector<std::string> names = op.argument_names();
  std::vector<std::string> words;
  while (std::getline(lines, word)) {
    if (word.size() > 1 && word[1] == '=' && std::isdigit(static_cast<unsigned char>(word[0])) != 0)
      word.replace(0, 1, names[(word[0] - '0') % names.size()]);
    words.push_back(word);
  }
  try {
    const Inference inference = op.infer(internal::parse_arguments(op.loaded(), words));
    (void)internal::outputs_text(op.loaded(), inference);
    (void)internal::constraints_text(inference);
    for (const std::optional<TensorSpec>& output : inference.outputs) {
      if (!output) continue;
      for (const Sym& extent : output->shape)
        require(!extent.is_constant() || extent.integer() >= 0, "no extent is negative");
    }
  } catch (const Error& error) {
    require(error.kind() != ErrorKind::Internal, error.what());
    require(std::string_view(error.what()).starts_with(op.name() + ": "), error.what());
  }
}
