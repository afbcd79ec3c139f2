#include "cli/calls/call_spec.h"

#include <map>
#include <numeric>
#include <set>
#include <sstream>

#include "cli/calls/words.h"
#include "runtime/api/text.h"
#include "runtime/base/errors.h"
#include "schedules/tuning/text_file.h"

namespace halograd::tuner {
namespace {

using cli::Words;
using internal::fail;

constexpr int kShapesFormat = 1;
constexpr double kMostElements = 0x1p40;

/// The dimensions lie in the order of `ranks`, the lowest innermost.
Sizes dense_strides(const TensorSpec& spec, const Sizes& ranks) {
  std::vector<size_t> order(ranks.size());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t dim) { return ranks[dim]; });
  Sizes strides(ranks.size());
  int64_t stride = 1;
  for (const size_t dim : order) {
    if (ranks[dim] == 0) continue;
    strides[dim] = stride;
    stride *= std::max<int64_t>(spec.shape[dim].integer(), 1);
  }
  return strides;
}

Sizes strides_for(const TensorSpec& spec, const std::string& layout) {
  double elements = 1;
  for (const Sym& extent : spec.shape) {
    if (!extent.is_constant()) cli::refuse("needs numbers for all of its extents");
    if (extent.integer() < 0) cli::refuse("has a negative extent");
    elements *= std::max(extent.real(), 1.0);
  }
  if (elements > kMostElements) cli::refuse("has more than 2^40 elements");
  Sizes ranks(spec.shape.size(), 2);
  if (layout == "channels_last" && ranks.size() > 2) {
    ranks[1] = 1;
    return dense_strides(spec, ranks);
  }
  if (layout.empty()) return dense_strides(spec, ranks);
  Sizes strides;
  std::istringstream entries(layout);
  double reach = 0;
  for (std::string entry; std::getline(entries, entry, ',') && strides.size() <= ranks.size();) {
    const auto stride = static_cast<double>(cli::whole_number("a stride", entry));
    if (strides.size() < ranks.size()) reach += stride * (spec.shape[strides.size()].real() + 1);
    if (reach > 4 * kMostElements) cli::refuse("spans more than 2^40 elements");
    strides.push_back(static_cast<int64_t>(std::min(stride, 4 * kMostElements)));
  }
  if (strides.size() != ranks.size()) cli::refuse("needs one stride for each dimension");
  return strides;
}

CallSpec parse_call(const Words& all) {
  constexpr std::string_view kCalls = "--calls=";
  CallSpec call{Op::find(all[0])};
  Words words;
  for (auto word = all.begin() + 1; word != all.end(); ++word) {
    if (*word == "--forward") {
      call.forward_only = true;
    } else if (*word == "--calls") {
      if (++word == all.end()) cli::refuse("--calls needs a value");
      call.calls = cli::whole_number("--calls", *word);
    } else if (word->starts_with(kCalls)) {
      call.calls = cli::whole_number("--calls", word->substr(kCalls.size()));
    } else {
      words.push_back(*word);
    }
  }
  call.text = call.op.name();
  std::map<std::string, Words> layouts;
  for (std::string& word : words) {
    if (word.starts_with('-')) cli::refuse_word(call.op.name(), word, {"--calls", "--forward"});
    call.text += " " + word;
    const size_t colon = std::min(word.find(':'), word.size());
    layouts[word.substr(0, word.find('='))].push_back(
        word.substr(std::min(colon + 1, word.size())));
    word.resize(colon);
  }
  call.arguments = internal::parse_arguments(call.op.loaded(), words);
  const Words names = call.op.argument_names();
  for (size_t index = 0; index < names.size(); ++index) {
    auto& argument = call.arguments[index];
    std::vector<Sizes>& strides = call.strides.emplace_back();
    Words& own = layouts[names[index]];
    own.resize(std::max(own.size(), argument.tensors.size()));
    try {
      for (const TensorSpec& spec : argument.tensors)
        strides.push_back(strides_for(spec, own[strides.size()]));
      if (!std::ranges::all_of(argument.numbers, &Sym::is_constant)) cli::refuse("needs numbers");
      if (strides.empty() && !own.empty() && !own[0].empty()) cli::refuse("has no layout");
    } catch (const Error& error) {
      fail(call.op.name(), names[index], error.what());
    }
    // Such as the step count of an optimizer.
    if (!strides.empty() && internal::is_item(call.op.loaded(), static_cast<int>(index)))
      argument.numbers.assign(strides.size(), Sym(1));
  }
  const internal::BoundCall checked(call.op.loaded(), call.arguments);
  return call;
}

/// A line that is pasted from a shell has quotes, and a typed list may have blanks after its
/// commas.
Words as_arguments(const Words& line) {
  Words words;
  for (std::string word : line) {
    std::erase_if(word, [](char letter) { return letter == '\'' || letter == '"'; });
    if (words.empty() || !words.back().ends_with(',')) words.emplace_back();
    words.back() += word;
  }
  return words;
}

}  // namespace

CallSpec CallSpec::resized(const std::function<int64_t(int64_t)>& resize) const {
  // Shorter ones are mostly windows and the like, which attributes depend on.
  constexpr int64_t kShortest = 8;
  CallSpec other = *this;
  std::set<int64_t> extents;
  for (size_t index = 0; index < arguments.size(); ++index) {
    for (size_t entry = 0; entry < arguments[index].tensors.size(); ++entry) {
      TensorSpec& spec = other.arguments[index].tensors[entry];
      for (Sym& extent : spec.shape) {
        if (extent.integer() < kShortest) continue;
        extents.insert(extent.integer());
        extent = resize(extent.integer());
      }
      other.strides[index][entry] = dense_strides(spec, strides[index][entry]);
    }
  }
  for (auto& argument : other.arguments) {
    for (Sym& number : argument.numbers) {
      if (!number.is_real() && extents.contains(number.integer()))
        number = resize(number.integer());
    }
  }
  return other;
}

Op on_device(const Op& op, Device device) {
  return device == Device() ? op : Op(internal::twin_of(op.loaded(), device.kind));
}

std::vector<CallSpec> parse_calls(const Words& words) {
  std::vector<Words> calls;
  for (size_t at = 0; at < words.size(); ++at) {
    const std::string& word = words[at];
    const bool is_count = at > 0 && words[at - 1] == "--calls";
    if (!is_count && !word.starts_with('-') && word.find('=') == std::string::npos) {
      calls.emplace_back();
    }
    if (calls.empty()) cli::refuse("'" + word + "' is no option, and no op's name comes before it");
    calls.back().push_back(word);
  }
  std::vector<CallSpec> specs;
  specs.reserve(calls.size());
  for (const Words& call : calls) specs.push_back(parse_call(call));
  return specs;
}

std::vector<CallSpec> read_calls(const std::filesystem::path& path,
                                 const std::function<bool(const std::string&)>& is_wanted) {
  std::vector<CallSpec> calls;
  for (const internal::Line& line : internal::lines_of(internal::read_text_file(path))) {
    if (line.words.empty() || internal::is_header(line, "shapes", kShapesFormat, path)) continue;
    const Words words = as_arguments(line.words);
    if (is_wanted && !is_wanted(words[0])) continue;
    try {
      std::ranges::move(parse_calls(words), std::back_inserter(calls));
    } catch (const Error& error) {
      internal::refuse_at(internal::place_of(path, line), error.what());
    }
  }
  return calls;
}

}  // namespace halograd::tuner
