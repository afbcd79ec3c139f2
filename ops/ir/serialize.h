// The byte format of descriptors. Numbers are base-128 varints, and a list is its length and then
// its entries. A struct is a tag, a length and a value for each field that is not at its default,
// and then the tag 0. The tag is the field's place in fields(), from 1. A reader skips the tags
// that it does not know, so a struct may gain fields at its end. A variant is the place of its
// alternative, and then that.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <variant>
#include <vector>

namespace halograd::internal {

class Writer {
 public:
  template <class T>
  void write(T& value) {
    if constexpr (std::is_same_v<T, double>) {
      write_varint(std::bit_cast<uint64_t>(value));
    } else if constexpr (std::is_same_v<T, int>) {
      write_varint(static_cast<uint32_t>(value + 1));  // kNone takes one byte.
    } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      write_varint(static_cast<uint64_t>(value));
    } else if constexpr (requires { value.index(); }) {
      write_varint(value.index());
      std::visit([this](auto& alternative) { this->write(alternative); }, value);
    } else if constexpr (std::is_empty_v<T>) {
      write_varint(0);
    } else if constexpr (requires { value.fields(); }) {
      static const auto defaults = encoded_fields(T{});
      const auto own = encoded_fields(value);
      for (size_t field = 0; field < own.size(); ++field) {
        if (own[field] == defaults[field]) continue;
        write_varint(field + 1);
        write_varint(own[field].size());
        bytes_ += own[field];
      }
      write_varint(0);
    } else {
      write_varint(value.size());
      for (auto& entry : value) write(entry);
    }
  }

  [[nodiscard]] const std::string& bytes() const { return bytes_; }

 private:
  template <class T>
  static auto encoded_fields(T&& value) {  // NOLINT(cppcoreguidelines-missing-std-forward)
    const auto encoded = [](auto& field) {
      Writer writer;
      writer.write(field);
      return std::move(writer.bytes_);
    };
    return std::apply([&](auto&... field) { return std::array{encoded(field)...}; },
                      value.fields());
  }

  void write_varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_.push_back(static_cast<char>(value | 0x80));
    bytes_.push_back(static_cast<char>(value));
  }

  std::string bytes_;
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : bytes_(bytes) {}

  template <class T>
  void read(T& value) {
    if constexpr (std::is_same_v<T, double>) {
      value = std::bit_cast<double>(read_varint());
    } else if constexpr (std::is_same_v<T, int>) {
      value = static_cast<int>(static_cast<uint32_t>(read_varint()) - 1);
    } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      value = static_cast<T>(read_varint());
    } else if constexpr (requires { value.index(); }) {
      read_alternative(value);
    } else if constexpr (std::is_empty_v<T>) {
      while (read_varint() != 0) take_field();
    } else if constexpr (requires { value.fields(); }) {
      while (const uint64_t tag = read_varint()) {
        Reader part = take_field();
        uint64_t place = 0;
        std::apply([&](auto&... field) { ((++place == tag ? part.read(field) : void()), ...); },
                   value.fields());
      }
    } else {
      value.resize(read_length());
      for (auto& entry : value) read(entry);
    }
  }

 private:
  template <class... T>
  void read_alternative(std::variant<T...>& value) {
    const uint64_t chosen = read_varint();
    if (chosen >= sizeof...(T)) throw std::runtime_error("it is from a later halograd");
    uint64_t place = 0;
    ((place++ == chosen ? read(value.template emplace<T>()) : void()), ...);
  }

  Reader take_field() {
    const uint64_t length = read_length();
    const Reader part(bytes_.substr(0, length));
    bytes_.remove_prefix(length);
    return part;
  }

  uint64_t read_length() {
    const uint64_t length = read_varint();
    if (length > bytes_.size()) throw std::runtime_error("its descriptors are cut short");
    return length;
  }

  uint64_t read_varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && !bytes_.empty(); shift += 7) {
      const auto byte = static_cast<uint8_t>(bytes_.front());
      bytes_.remove_prefix(1);
      value |= static_cast<uint64_t>(byte & 0x7F) << shift;
      if (byte < 0x80) return value;
    }
    throw std::runtime_error("its descriptors are cut short");
  }

  std::string_view bytes_;
};

template <class T>
std::string serialize(T value) {
  Writer writer;
  writer.write(value);
  return writer.bytes();
}

template <class T>
T deserialize(std::string_view bytes) {
  T value{};
  Reader(bytes).read(value);
  return value;
}

/// 64-bit FNV-1a.
constexpr uint64_t checksum(std::string_view bytes, uint64_t hash = 0xCBF29CE484222325) {
  for (const char byte : bytes) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001B3;
  return hash;
}

}  // namespace halograd::internal
