// The checks pass users' correct ops, and catch planted faults.
#include <algorithm>
#include <iterator>
#include <sstream>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "cli/check/search.h"
#include "cli/command.h"
#include "halograd/runtime.h"
#include "tests/checks/outcomes.h"

using namespace halograd::internal;
using Catch::Matchers::ContainsSubstring;

namespace {

/// An op whose forward kernels in one arithmetic go through `Fault`, which is given the real one.
template <int (*Fault)(hg_kernel real, void** arguments)>
class WithFaultyKernel {
 public:
  WithFaultyKernel(const char* name, Arithmetic arithmetic) : op_(find_op(name)), file_(*op_.file) {
    Variant& variant = op_.variants.at(0);
    int last = 0;
    for (const Steps* program : {&variant.forward, &variant.vjp, &variant.jvp}) {
      for (const Step& step : *program) {
        for (const Kernel& form : step.forms) last = std::max(last, std::ranges::max(form.entries));
      }
    }
    kernels_.assign(file_.kernels, file_.kernels + last + 1);
    hg_kernel& planted =
        kernels_.at(variant.forward.at(0).forms.at(0).entries.at(static_cast<size_t>(arithmetic)));
    real_kernel = planted;
    planted = [](void** arguments) { return Fault(real_kernel, arguments); };
    file_.kernels = kernels_.data();
    op_.file = &file_;
  }
  WithFaultyKernel(const WithFaultyKernel&) = delete;
  WithFaultyKernel& operator=(const WithFaultyKernel&) = delete;
  ~WithFaultyKernel() = default;

  [[nodiscard]] const LoadedOp& op() const { return op_; }

 private:
  static inline hg_kernel real_kernel = nullptr;

  LoadedOp op_;
  hg_op_file file_;
  std::vector<hg_kernel> kernels_;
};

int faultless(hg_kernel real, void** arguments) { return real(arguments); }

/// Leaves out the last element of a long innermost loop, as a schedule with a wrong tail would.
int drops_its_tail(hg_kernel real, void** arguments) {
  auto& innermost = *static_cast<int32_t*>(arguments[1]);
  const int32_t extent = innermost;
  if (extent > 16 && extent % 8 != 0) --innermost;
  const int code = real(arguments);
  innermost = extent;
  return code;
}

int is_short_on_threads(hg_kernel real, void** arguments) {
  *static_cast<int32_t*>(arguments[1]) -= halograd::thread_count() > 1 ? 1 : 0;
  return real(arguments);
}

int runs_past_its_end(hg_kernel real, void** arguments) {
  ++*static_cast<int32_t*>(arguments[1]);
  return real(arguments);
}

template <int kOffset, bool kWrites>
int strays_from_scratch(hg_kernel real, void** arguments) {
  auto* context = *static_cast<hg_kernel_context**>(arguments[0]);
  void* scratch = context->allocate(context, kWrites ? 250 : 256);
  volatile char* stray = static_cast<char*>(scratch) + kOffset;
  if (*stray != 0 && kWrites) *stray = 0;
  context->release(scratch);
  return real(arguments);
}

template <int (*Fault)(hg_kernel real, void** arguments)>
std::string searched() {
  const WithFaultyKernel<Fault> faulty("cube", Arithmetic::F32);
  std::ostringstream failures;
  halograd::check::search({halograd::Op(faulty.op())}, {.calls = 200}, failures);
  return failures.str();
}

}  // namespace

TEST_CASE("fused and composite ops pass all checks") {
  const char* name = GENERATE("residual_rms_norm", "group_norm", "largest_product", "hinge_energy",
                              "gated_linear");
  CAPTURE(name);
  CHECK(find_op(name).vjp != Source::None);
  CHECK(Failures(name).text == "");
}

TEST_CASE("a VJP that is off by one part in 30,000 is caught") {
  CHECK(Failures("cube").text == "");
  const Failures wrong("wrong_vjp");
  CHECK(wrong.checks.contains("finite differences"));
  CHECK(wrong.checks.contains("inner product"));
  // Its kernels do what its definition says.
  CHECK_FALSE(wrong.checks.contains("values"));
}

TEST_CASE("a composite VJP that disagrees with the kernels is caught") {
  const Failures wrong("wrong_composite_vjp");
  CHECK(wrong.checks.contains("composite VJP"));
  CHECK(wrong.checks.contains("second order"));
  CHECK_FALSE(wrong.checks.contains("finite differences"));
}

TEST_CASE("a kernel that mishandles its tail is caught") {
  CHECK(Failures(WithFaultyKernel<faultless>("cube", Arithmetic::F32).op()).text == "");
  const Failures wrong(WithFaultyKernel<drops_its_tail>("cube", Arithmetic::F32).op());
  CHECK(wrong.checks.contains("tails"));
  CHECK_THAT(wrong.text, !ContainsSubstring(", f64: "));
}

TEST_CASE("a result that depends on the number of threads is caught") {
  const Failures wrong(WithFaultyKernel<is_short_on_threads>("cube", Arithmetic::F32).op());
  CHECK_THAT(wrong.text, ContainsSubstring("the output out has other bits on 2 threads"));
}

TEST_CASE("the search catches stray reads and writes, and outlives them") {
  CHECK(searched<faultless>() == "");
  CHECK_THAT(searched<runs_past_its_end>(), ContainsSubstring("past the end of a buffer"));
  CHECK_THAT((searched<strays_from_scratch<256, false>>()),
             ContainsSubstring("touches memory 0 bytes past the end of a buffer of 256 bytes"));
  CHECK_THAT((searched<strays_from_scratch<-1, false>>()),
             ContainsSubstring("touches memory 1 bytes before a buffer of 256 bytes"));
  CHECK_THAT((searched<strays_from_scratch<250, true>>()),
             ContainsSubstring("writes past a buffer of 250 bytes"));
}

TEST_CASE("the command that the search prints repeats its failure") {
  const auto output_of = [](const std::string& line) {
    std::istringstream words(line);
    std::ostringstream out;
    CHECK(halograd::cli::run_command({std::istream_iterator<std::string>(words), {}}, out, out) ==
          halograd::cli::kChecksFailed);
    return out.str();
  };
  const std::string all = output_of("search cube wrong_shape --calls 300 --seed 5");
  const std::string lead = "repeat with: halograd ";
  const size_t start = all.rfind(lead) + lead.size();
  const std::string again = output_of(all.substr(start, all.find('\n', start) - start));
  CHECK_THAT(all, ContainsSubstring(again.substr(0, again.find(lead))));
  CHECK_THAT(again, ContainsSubstring("0 valid and 0 invalid calls passed, 1 failed"));
}

TEST_CASE("a wrong shape rule is caught") {
  CHECK(Failures("even_entries").text == "");
  const Failures too_long("wrong_shape");
  CHECK(too_long.checks.contains("inference"));
  CHECK_THAT(too_long.text, ContainsSubstring("the shape rule is wrong"));
  CHECK(Failures("wrong_composite_shape").checks.contains("inference"));
}

TEST_CASE("an op with no valid sample fails rather than passing unchecked") {
  const Failures wrong("wrong_examples");
  CHECK(wrong.checks.contains("values"));
  CHECK_THAT(wrong.text,
             ContainsSubstring("no valid sample") && ContainsSubstring("must be 2 or more"));
}

TEST_CASE("the command that a failure prints repeats it") {
  const auto output_of = [](const std::vector<std::string>& words) {
    std::ostringstream out;
    CHECK(halograd::cli::run_command(words, out, out) == halograd::cli::kChecksFailed);
    return out.str();
  };
  const std::string first = output_of({"check", "even_entries", "wrong_shape", "--seed=7"});
  CHECK_THAT(first, ContainsSubstring("repeat with: halograd check wrong_shape --seed 7\n"));
  const std::string again = output_of({"check", "wrong_shape", "--seed", "7"});
  const std::string without_total = again.substr(0, again.rfind('\n', again.size() - 2));
  CHECK_THAT(first, ContainsSubstring(without_total));
}
