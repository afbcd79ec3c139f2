#pragma once

#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace halograd::internal {

/// Pairs of `--name value`, as halograd_add_ops and the tuner pass them to a generator.
class Options {
 public:
  Options(int argc, char** argv) {
    for (int i = 1; i + 1 < argc; i += 2) values_[argv[i]].emplace_back(argv[i + 1]);
  }

  [[nodiscard]] bool has(const std::string& name) const { return values_.contains(name); }

  [[nodiscard]] const std::string& operator[](const std::string& name) const {
    if (!has(name)) throw std::runtime_error("the option " + name + " is missing");
    return values_.at(name).back();
  }

  /// For an option that may be given any number of times.
  [[nodiscard]] std::vector<std::string> each(const std::string& name) const {
    return has(name) ? values_.at(name) : std::vector<std::string>();
  }

  /// Whether the comma-separated option `name` is absent or lists `entry`.
  [[nodiscard]] bool allows(const std::string& name, const std::string& entry) const {
    return !has(name) || ("," + (*this)[name] + ",").find("," + entry + ",") != std::string::npos;
  }

 private:
  std::map<std::string, std::vector<std::string>> values_;
};

}  // namespace halograd::internal
