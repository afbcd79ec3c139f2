#include "cli/check/search.h"

#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "cli/check/guard_pages.h"
#include "cli/check/properties.h"
#include "cli/check/routes.h"
#include "cli/check/shared.h"
#include "generators/process/children.h"
#include "halograd/runtime.h"

namespace halograd::check {
namespace {

using internal::LoadedOp;

constexpr int kMostFailures = 3;
constexpr int kSecondsForSample = 300;

struct Property {
  const char* name;
  bool (*holds)(Sample&);
};

struct Progress {
  uint64_t turn = 0;  ///< Counts the samples of all ops.
  SearchTotals totals;
  FixedText call;
};

/// The reference is slow, so each tenfold of work is drawn about a tenth as often.
Style draw_style(const internal::Variant& variant, Random& random, bool large) {
  Style style{.strided = random.one_in(2), .mixed_dtypes = random.one_in(6)};
  if (random.one_in(4)) style.values = random.one_in(2) ? Filling::Tied : Filling::NonFinite;
  const std::vector<internal::NodeId> routes = routes_of(variant);
  if (!routes.empty() && random.one_in(large ? 2 : 16)) {
    style.extents = Extents::Route;
    style.route = random.pick(routes);
    style.effort = large ? std::pow(10, random.real(0, 2)) : 1 / random.real(0.25, 2);
  } else if (large || random.one_in(2000)) {
    style.extents = random.one_in(3) ? Extents::Large : Extents::Edges;
    if (style.extents == Extents::Edges) style.effort = std::pow(10, random.real(2, 3.5));
    style.strided &= random.one_in(2);
  } else if (random.one_in(3)) {
    style.extents = Extents::Edges;
    style.effort = 1 / random.real(0.005, 1);
  } else {
    style.extents = random.pick<Extents>(
        {Extents::Small, Extents::Small, Extents::Small, Extents::Unit, Extents::Empty});
  }
  return style;
}

bool is_large(const Style& style) {
  return style.extents == Extents::Large || style.extents == Extents::Route || style.effort > 2;
}

/// Half are f32, which has the most routes through the schedules.
DType draw_dtype(const Op& op, Random& random) {
  const std::vector<DType> taken = op.dtypes();
  const bool takes_f32 = std::ranges::count(taken, DType::F32) != 0;
  return takes_f32 && random.one_in(2) ? DType::F32 : random.pick(taken);
}

Property draw_property(const Sample& sample, const Style& style) {
  Random& random = sample.random;
  if (is_large(style) && random.one_in(8)) return {"threads", is_same_on_any_threads};
  if (random.one_in(8)) return {"out form", writes_only_its_outputs};
  if (random.one_in(16)) return {"in place", works_in_place};
  const bool is_plain = style.values == Filling::Spread && !style.mixed_dtypes;
  if (random.one_in(16) && is_plain && sample.is_differentiable())
    return {"saved tensors", vjp_needs_only_what_it_names};
  return {"values", matches_reference};
}

class Search {
 public:
  Search(const std::vector<Op>& ops, const SearchOptions& options)
      : ops_(ops), options_(options), failures_(ops.size()) {}

  SearchTotals run(std::ostream& out) {
    while (std::ranges::any_of(failures_, [](int count) { return count < kMostFailures; })) {
      const auto work = [&] {
        report_stray_accesses();
        take_turns();
        return std::string();
      };
      const std::string failure = process::run_in_child(work).failure;
      if (failure.empty()) break;
      const std::string& name = ops_[op_index()].name();
      out << "FAILED " << name << ": " << failure << "\n  in: " << progress_->call.get()
          << "\n  repeat with: " << options_.command << ' ' << name
          << (options_.large ? " --large" : "") << " --seed " << options_.seed << " --round "
          << round() << " --calls 1\n"
          << std::flush;
      ++failures_[op_index()];
      ++progress_->totals.failed;
      ++progress_->turn;
    }
    return progress_->totals;
  }

 private:
  [[nodiscard]] size_t op_index() const { return progress_->turn % ops_.size(); }
  [[nodiscard]] uint64_t round() const {
    return options_.first_round + progress_->turn / ops_.size();
  }

  [[nodiscard]] bool is_done() const {
    const SearchTotals& totals = progress_->totals;
    const auto minutes =
        std::chrono::duration_cast<std::chrono::minutes>(std::chrono::steady_clock::now() - start_);
    return totals.valid + totals.invalid + totals.failed >= options_.calls ||
           (options_.minutes > 0 && std::cmp_greater_equal(minutes.count(), options_.minutes));
  }

  void take_turns() {
#ifdef __GLIBC__
    // The reference's large arrays come and go, and must not fault their pages in each time.
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, 1 << 30);
#endif
    for (; !is_done(); ++progress_->turn) {
      if (failures_[op_index()] >= kMostFailures) continue;
      // A stream of its own, so that one sample can be repeated alone.
      Random random(options_.seed);
      random.absorb(ops_[op_index()].name() + " " + std::to_string(round()));
      process::allow_seconds(kSecondsForSample);
      use_guard_pages(random.next());
      const SearchTotals made = try_sample(ops_[op_index()].loaded(), random);
      expect_no_stray_write();
      progress_->totals.valid += made.valid;
      progress_->totals.invalid += made.invalid;
    }
  }

  SearchTotals try_sample(const LoadedOp& op, Random& random) {
    const internal::Variant& variant = op.variants[random.below(op.variants.size())];
    const Style style = draw_style(variant, random, options_.large);
    const DType dtype = draw_dtype(Op(op), random);
    set_thread_count(static_cast<int>(random.between(1, 3)));
    progress_->call.set(std::string("drawing a sample in ") + dtype_name(dtype));
    Sample sample(op, variant, dtype, style, random);
    const auto announce = [&](const std::string& what) {
      progress_->call.set(what + ", " + describe(op, sample.arguments));
    };
    const Property property = draw_property(sample, style);
    announce(property.name);
    property.holds(sample);
    SearchTotals made{.valid = 1};
    if (is_large(style)) return made;
    if (!style.mixed_dtypes && !random.one_in(4)) {
      announce("a bad call");
      made.invalid += refuses_one_bad_call(sample) ? 1 : 0;
      return made;
    }
    const Verdict verdict = try_odd_attribute(sample, [&] { announce("an odd attribute"); });
    made.valid += verdict == Verdict::Right ? 1 : 0;
    made.invalid += verdict == Verdict::Refused ? 1 : 0;
    return made;
  }

  const std::vector<Op>& ops_;
  const SearchOptions& options_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  Shared<Progress> progress_;
  std::vector<int> failures_;  ///< By op.
};

}  // namespace

SearchTotals search(const std::vector<Op>& ops, const SearchOptions& options,
                    std::ostream& failures) {
  return Search(ops, options).run(failures);
}

}  // namespace halograd::check
