// Memory that a child process shares with its parent.
#pragma once

#include <sys/mman.h>

#include <array>
#include <new>
#include <string>

namespace halograd::check {

/// A value that the child shares with its parent.
template <class T>
class Shared {
 public:
  Shared() {
    void* memory =
        mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    value_ = new (memory) T{};
  }
  Shared(const Shared&) = delete;
  Shared& operator=(const Shared&) = delete;
  ~Shared() { munmap(value_, sizeof(T)); }

  T* operator->() const { return value_; }

 private:
  T* value_;
};

/// Text for a Shared value. What does not fit is cut off.
class FixedText {
 public:
  void set(const std::string& text) { letters_[text.copy(letters_.data(), kLength)] = '\0'; }
  [[nodiscard]] std::string get() const { return letters_.data(); }

 private:
  static constexpr size_t kLength = 4095;
  std::array<char, kLength + 1> letters_{};
};

}  // namespace halograd::check
