#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <utility>

namespace halograd::internal {

/// A vector that allocates nothing for up to N entries. It is for the path that every call takes.
template <class T, size_t N>
class InlineVector {
 public:
  InlineVector() {}  // NOLINT(modernize-use-equals-default): that would zero the room.
  explicit InlineVector(size_t count) { resize(count); }
  InlineVector(const InlineVector& other) { append(other); }
  InlineVector(InlineVector&& other) noexcept : size_(other.size_), capacity_(other.capacity_) {
    if (capacity_ > N) {
      data_ = std::exchange(other.data_, other.room());
      other.size_ = 0;
      other.capacity_ = N;
    } else {
      std::uninitialized_move(other.begin(), other.end(), data_);
    }
  }
  InlineVector& operator=(const InlineVector&) = delete;
  ~InlineVector() { free(); }

  void reserve(size_t capacity) {
    if (capacity > capacity_) [[unlikely]]
      grow(capacity);
  }
  void resize(size_t count) {
    reserve(count);
    while (size_ < count) std::construct_at(data_ + size_++);
    while (size_ > count) pop_back();
  }
  T& push_back(T value) {
    reserve(size_ + 1);
    return *std::construct_at(data_ + size_++, std::move(value));
  }
  /// Room for `count` more entries, which the caller must write.
  T* extend(size_t count)
    requires std::is_trivially_copyable_v<T>
  {
    reserve(size_ + count);
    return data_ + std::exchange(size_, size_ + count);
  }
  void pop_back() { std::destroy_at(data_ + --size_); }
  template <class Range>
  void append(const Range& values) {
    reserve(size_ + std::size(values));
    for (const auto& value : values) std::construct_at(data_ + size_++, value);
  }

  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] T* data() { return data_; }
  [[nodiscard]] const T* data() const { return data_; }
  [[nodiscard]] T* begin() { return data_; }
  [[nodiscard]] const T* begin() const { return data_; }
  [[nodiscard]] T* end() { return data_ + size_; }
  [[nodiscard]] const T* end() const { return data_ + size_; }
  T& operator[](size_t index) { return data_[index]; }
  const T& operator[](size_t index) const { return data_[index]; }

 private:
  T* room() { return reinterpret_cast<T*>(room_.data()); }

  void free() {
    std::destroy(begin(), end());
    if (capacity_ > N) std::allocator<T>().deallocate(data_, capacity_);
  }

  [[gnu::noinline]] void grow(size_t least) {
    const size_t capacity = std::max(least, 2 * capacity_);
    T* larger = std::allocator<T>().allocate(capacity);
    std::uninitialized_move(begin(), end(), larger);
    free();
    data_ = larger;
    capacity_ = capacity;
  }

  // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer.
  alignas(T) std::array<std::byte, N * sizeof(T)> room_;
  T* data_ = room();
  size_t size_ = 0;
  size_t capacity_ = N;
};

}  // namespace halograd::internal
