// A generator that gives the same numbers on every platform, so that a seed repeats a failure.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace halograd::check {

/// SplitMix64.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  /// Makes all further numbers depend on `text`.
  void absorb(std::string_view text) {
    for (const char letter : text) state_ = next() ^ static_cast<unsigned char>(letter);
  }

  uint64_t next() {
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

  /// Both ends are included.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(next() % static_cast<uint64_t>(high - low + 1));
  }
  size_t below(size_t limit) { return next() % limit; }
  double real(double low, double high) {
    return low + (high - low) * static_cast<double>(next() >> 11) * 0x1p-53;
  }
  bool one_in(size_t cases) { return below(cases) == 0; }

  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[below(choices.size())];
  }
  template <class T>
  void shuffle(std::vector<T>& entries) {
    for (size_t left = entries.size(); left > 1; --left) {
      std::swap(entries[left - 1], entries[below(left)]);
    }
  }

 private:
  uint64_t state_;
};

}  // namespace halograd::check
