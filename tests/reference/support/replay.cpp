#include "tests/reference/support/replay.h"

#include <cmath>
#include <set>

#include "halograd/autograd.h"
#include "halograd/op.h"
#include "tests/reference/support/patterns.h"

namespace halograd::testing {
namespace {

constexpr int64_t kCotangentSeed = 99;

DType parse_dtype(const std::string& name, DType real) {
  return name == "real" ? real : TensorSpec::parse(name + "[]").dtype;
}

/// Relative to a tensor's largest magnitude, or to 1, the size of the inputs, if that is larger.
double tolerance(DType dtype) {
  switch (dtype) {
    case DType::F64:
      return 1e-11;
    case DType::F32:
      return 2e-5;
    case DType::F16:
      return 4 * 0x1p-10;
    case DType::BF16:
      return 4 * 0x1p-7;
    default:
      return 0;
  }
}

double allowed_error(DType dtype, const std::vector<double>& values) {
  return tolerance(dtype) * std::max(1.0, largest_finite(values));
}

/// A recipe is a kind, and perhaps "=" and numbers.
std::string details_of(const std::string& recipe) {
  const size_t equals = recipe.find('=');
  return equals == std::string::npos ? "" : recipe.substr(equals + 1);
}

Tensor filled(const Sizes& shape, const std::string& fill, int64_t seed) {
  const std::vector<double> numbers = parse_numbers(split(details_of(fill), ','));
  const std::string kind = split(fill, '=').front();
  const Tensor result = pattern(shape, seed);
  auto* values = result.data<double>();
  const auto each = [&](auto value_at) {
    for (int64_t i = 0, count = result.numel(); i < count; ++i) values[i] = value_at(i);
  };
  const auto drawn = [&](int64_t i) { return static_cast<double>(scrambled(i, seed)); };
  if (kind == "positive") {
    each([&](int64_t i) { return (std::fmod(drawn(i), 240) + 16) / 64; });
  } else if (kind == "among") {
    each([&](int64_t i) { return numbers[scrambled(i, seed) % numbers.size()]; });
  } else if (kind == "cycle") {
    each([&](int64_t i) { return numbers[i % numbers.size()]; });
  } else if (kind == "below") {
    each([&](int64_t i) { return std::fmod(drawn(i), numbers[0]); });
  } else if (!numbers.empty()) {
    each([&](int64_t i) { return values[i] + numbers[0]; });
  }
  return result;
}

Tensor laid_out(const Tensor& dense, const std::string& layout) {
  const Sizes dims = parse_sizes(details_of(layout));
  if (layout == "dense") return dense;
  if (layout.starts_with("expanded")) return dense.narrow(dims[0], 0, 1).expand(dense.shape());
  Sizes strides = dense.strides();
  if (layout == "gaps") {
    for (int64_t& stride : strides) stride *= 2;
  }
  int64_t next = 1;
  for (auto dim = dims.rbegin(); dim != dims.rend(); ++dim) {
    strides[*dim] = next;
    next *= std::max<int64_t>(dense.size(*dim), 1);
  }
  Tensor result = Tensor::empty_strided(dense.shape(), strides, dense.dtype());
  result.copy_from(dense);
  return result;
}

/// One evaluation of a case, with "real" standing for a dtype.
class Run {
 public:
  explicit Run(DType real) : real_(real) {}

  /// The last call's outputs, the states, and then the gradients.
  Tensors evaluate(const RecordedCase& recorded) {
    Tensors results;
    for (const Words& call : recorded.calls) {
      results = Op::find(call.front())(arguments(call));
      tensors_.insert(tensors_.end(), results.begin(), results.end());
    }
    Tensors seeded;
    GradOptions options{.allow_unused = true};
    for (const double number : recorded.seeded_outputs) {
      const auto index = static_cast<int64_t>(number);
      const Tensor& output = seeded.emplace_back(results.at(index));
      options.grad_outputs.push_back(
          pattern(output.shape(), kCotangentSeed + index, output.dtype()));
    }
    results.insert(results.end(), states_.begin(), states_.end());
    if (seeded.empty()) return results;
    const Tensors gradients = grad(seeded, leaves_, options);
    results.insert(results.end(), gradients.begin(), gradients.end());
    return results;
  }

 private:
  Arguments arguments(const Words& call) {
    Arguments parsed;
    for (auto word = call.begin() + 1; word != call.end(); ++word) {
      if (*word != "{") {
        parsed.push_back(argument(*word));
        continue;
      }
      Tensors list;
      while (*++word != "}") list.push_back(input(*word));
      parsed.emplace_back(list);
    }
    return parsed;
  }

  Argument argument(const std::string& word) {
    if (word == "none") return {};
    if (word == "true" || word == "false") return word == "true";
    if (word.starts_with('$')) return tensors_.at(std::stoul(word.substr(1)));
    if (word.starts_with('[')) return parse_sizes(word);
    if (word.starts_with("dtype=")) return parse_dtype(details_of(word), real_);
    if (word.find(':') != std::string::npos) return input(word);
    if (word.find_first_not_of("-0123456789") == std::string::npos) return std::stoll(word);
    return std::stod(word);
  }

  /// Of "dtype:shape:layout:fill:role".
  Tensor input(const std::string& recipe) {
    const Words fields = split(recipe, ':');
    const auto seed = static_cast<int64_t>(tensors_.size());
    const Tensor values = filled(parse_sizes(fields.at(1)), fields.at(3), seed);
    Tensor tensor = laid_out(values.to(parse_dtype(fields.at(0), real_)), fields.at(2));
    if (fields.at(4) == "grad") tensor = leaves_.emplace_back(tensor.with_grad());
    if (fields.at(4) == "state") states_.push_back(tensor);
    return tensors_.emplace_back(tensor);
  }

  DType real_;
  Tensors tensors_, leaves_, states_;
};

/// `digest` holds a checksum of the places that are not finite, two projections of the rest, and
/// the last element.
std::string digest_difference(const std::vector<double>& values, const std::vector<double>& digest,
                              double allowed) {
  const auto count = static_cast<int64_t>(values.size());
  int64_t places = 0;
  std::vector<double> projections(2);
  for (int64_t index = 0; index < count; ++index) {
    const double value = values[index];
    if (std::isnan(value)) {
      places += index + 1;
    } else if (std::isinf(value)) {
      places += (value > 0 ? 2 : 3) * (index + 1);
    } else {
      for (int which = 0; which < 2; ++which) {
        const auto weight = static_cast<double>(2 * scrambled(index, 201 + which) - 255) / 128;
        projections[which] += value * weight;
      }
    }
  }
  if (static_cast<double>(places) != digest[0]) return "has NaN or infinity in other places";
  const std::string projected =
      difference(projections, {digest[1], digest[2]}, allowed * std::sqrt(count));
  if (!projected.empty()) return "among its projections, " + projected;
  return difference(std::vector{values.back()}, {digest[3]}, allowed);
}

/// `line` is a key, then "none" or a dtype, a shape, and "all" or "digest" with their numbers.
std::string spec_difference(const Tensor& got, const Words& line, DType real) {
  const std::string want =
      line[1] == "none" ? line[1] : dtype_name(parse_dtype(line[1], real)) + line[2];
  return describe(got) == want ? "" : "is " + describe(got) + ", not " + want;
}

std::string recorded_difference(const Tensor& got, const Words& line) {
  const std::vector<double> values = elements(got);
  const std::vector<double> numbers = parse_numbers(line, 4);
  const double allowed = allowed_error(got.dtype(), values);
  return line[3] == "all" ? difference(values, numbers, allowed)
                          : digest_difference(values, numbers, allowed);
}

/// Without `wide`, the results of the f64 run, the values are held to the recorded ones.
std::string check(const RecordedCase& recorded, const Tensors& got, DType real,
                  const Tensors* wide = nullptr) {
  if (got.size() != recorded.tensors.size()) return "gives another number of tensors";
  for (size_t index = 0; index < got.size(); ++index) {
    const Words& line = recorded.tensors[index];
    std::string wrong = spec_difference(got[index], line, real);
    const bool has_values = wrong.empty() && got[index].defined();
    if (has_values && wide == nullptr) {
      wrong = recorded_difference(got[index], line);
    } else if (has_values) {
      const DType dtype = got[index].dtype();
      const std::vector<double> want = elements((*wide)[index].detach().to(dtype));
      wrong = difference(elements(got[index]), want, allowed_error(dtype, want));
    }
    if (!wrong.empty()) return "tensor " + std::to_string(index) + ", a " + line[0] + ": " + wrong;
  }
  return "";
}

std::string check_refusal(const RecordedCase& recorded) {
  try {
    Run(DType::F64).evaluate(recorded);
  } catch (const Error& error) {
    const bool clear = error.kind() != ErrorKind::Internal &&
                       std::string(error.what()).starts_with(recorded.op() + ": ");
    return clear ? "" : std::string("is refused unclearly: ") + error.what();
  }
  return "is accepted, but ATen refuses it";
}

}  // namespace

std::string RecordedCase::text() const {
  std::string joined;
  for (const Words& call : calls) {
    if (!joined.empty()) joined += ';';
    for (const std::string& word : call) joined.append(" ").append(word);
  }
  return joined;
}

std::vector<RecordedCase> read_cases() {
  const std::set<std::filesystem::path> files(
      std::filesystem::directory_iterator(recorded_directory() / "ops"), {});
  std::vector<RecordedCase> cases;
  for (const std::filesystem::path& file : files) {
    for (const Words& line : read_lines(file)) {
      const Words rest(line.begin() + 1, line.end());
      if (line[0] == "case") {
        cases.push_back({.narrow_dtypes = rest});
      } else if (line[0] == "call") {
        cases.back().calls.push_back(rest);
      } else if (line[0] == "seeded") {
        cases.back().seeded_outputs = parse_numbers(rest);
      } else if (line[0] == "refused") {
        cases.back().refused = true;
      } else {
        cases.back().tensors.push_back(line);
      }
    }
  }
  return cases;
}

std::string replay(const RecordedCase& recorded) {
  if (recorded.refused) return check_refusal(recorded);
  std::string stage = "f64";
  std::string wrong;
  try {
    const Tensors wide = Run(DType::F64).evaluate(recorded);
    wrong = check(recorded, wide, DType::F64);
    for (const std::string& name : recorded.narrow_dtypes) {
      if (!wrong.empty()) break;
      stage = name;
      const DType real = parse_dtype(name, DType::F64);
      wrong = check(recorded, Run(real).evaluate(recorded), real, &wide);
    }
    if (wrong.empty() && !recorded.seeded_outputs.empty()) {
      stage = "f64 with composite VJPs";
      const UseCompositeVjps composite;
      wrong = check(recorded, Run(DType::F64).evaluate(recorded), DType::F64);
    }
  } catch (const Error& error) {
    wrong = error.what();
  }
  return wrong.empty() ? "" : "in " + stage + ": " + wrong;
}

}  // namespace halograd::testing
