#pragma once

#include <functional>
#include <stdexcept>

#include "cli/calls/altered_op.h"

namespace halograd::tuner {

/// A copy of an op that calls a function in place of each kernel of one arithmetic. Only one may
/// exist at a time.
class WatchedOp {
 public:
  /// Takes the kernel's number and its arguments, and gives its status.
  using Watcher = std::function<int(size_t, void**)>;

  WatchedOp(const Op& original, internal::Arithmetic arithmetic, Watcher watcher)
      : altered_(original), watcher_(std::move(watcher)) {
    // A kernel is a bare function, so each needs a stand-in of its own.
    constexpr auto kStandIns = []<size_t... kNumbers>(std::index_sequence<kNumbers...>) {
      return std::array<hg_kernel, sizeof...(kNumbers)>{stand_in<kNumbers>...};
    }(std::make_index_sequence<512>());
    const std::vector<internal::OpKernel> kernels = altered_.kernels();
    if (kernels.size() > kStandIns.size())
      throw std::runtime_error(original.name() + " has more than 512 kernels, too many to watch");
    constexpr auto kAny = internal::ShapeClass::Any;
    for (size_t number = 0; number < kernels.size(); ++number) {
      if (kernels[number].kernel->entries[entry_index(arithmetic, kAny)] != internal::kNone)
        altered_.replace(number, arithmetic, kAny, kStandIns.at(number));
    }
    active = this;
  }
  WatchedOp(const WatchedOp&) = delete;
  WatchedOp& operator=(const WatchedOp&) = delete;
  ~WatchedOp() { active = nullptr; }

  [[nodiscard]] Op op() const { return altered_.op(); }

 private:
  template <size_t kNumber>
  static int stand_in(void** arguments) {
    return active->watcher_(kNumber, arguments);
  }

  static inline const WatchedOp* active = nullptr;

  AlteredOp altered_;
  Watcher watcher_;
};

}  // namespace halograd::tuner
