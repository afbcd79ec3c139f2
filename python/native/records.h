// Any struct that has fields(), as Python sees it: a tuple of those. One may stop short of the
// last. A variant is a pair of the alternative's place and that, and strings are bytes.
#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <variant>

namespace halograd::python {

namespace nb = nanobind;

template <class T>
nb::object to_record(const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return nb::cast(value);
  } else if constexpr (std::is_enum_v<T>) {
    return nb::cast(static_cast<int>(value));
  } else if constexpr (std::is_same_v<T, std::string>) {
    return nb::bytes(value.data(), value.size());
  } else if constexpr (requires { value.index(); }) {
    return nb::make_tuple(value.index(),
                          std::visit([](auto& own) { return to_record(own); }, value));
  } else if constexpr (std::is_empty_v<T>) {
    return nb::make_tuple();
  } else if constexpr (requires(T own) { own.fields(); }) {
    return std::apply([](auto&... field) { return nb::make_tuple(to_record(field)...); },
                      const_cast<T&>(value).fields());
  } else {
    nb::list entries;
    for (const auto& entry : value) entries.append(to_record(entry));
    return nb::tuple(entries);
  }
}

template <class T>
void from_record(nb::handle record, T& value);

template <class... T>
void from_record(nb::handle record, std::variant<T...>& value) {
  const auto chosen = nb::cast<size_t>(record[0]);
  size_t place = 0;
  ((place++ == chosen ? from_record(record[1], value.template emplace<T>()) : void()), ...);
}

template <class T>
void from_record(nb::handle record, T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    value = nb::cast<T>(record);
  } else if constexpr (std::is_enum_v<T>) {
    value = static_cast<T>(nb::cast<int>(record));
  } else if constexpr (std::is_same_v<T, std::string>) {
    const auto bytes = nb::cast<nb::bytes>(record);
    value.assign(bytes.c_str(), bytes.size());
  } else if constexpr (requires { value.fields(); }) {
    const size_t count = nb::len(record);
    size_t place = 0;
    std::apply(
        [&](auto&... field) {
          ((place < count ? from_record(record[place++], field) : void()), ...);
        },
        value.fields());
  } else if constexpr (!std::is_empty_v<T>) {
    value.clear();
    for (const nb::handle entry : record) from_record(entry, value.emplace_back());
  }
}

template <class T>
T from_record(nb::handle record) {
  T value{};
  from_record(record, value);
  return value;
}

}  // namespace halograd::python
