// Calls as the commands `bench` and `tune` take them: those of `shape`, with numbers and layouts.
#pragma once

#include <filesystem>
#include <functional>

#include "halograd/device.h"
#include "halograd/op.h"

namespace halograd::tuner {

struct CallSpec {
  Op op;
  SpecArguments arguments;
  std::vector<std::vector<Sizes>> strides;  ///< For each tensor of each argument.
  std::string text;
  uint64_t calls = 1;  ///< Its weight among the others.
  bool forward_only = false;

  /// With `resize` applied to all but the short extents, and to attributes that repeat those.
  [[nodiscard]] CallSpec resized(const std::function<int64_t(int64_t)>& resize) const;
};

/// The op with the device's steps and kernels. It loads their pack, but no driver.
Op on_device(const Op& op, Device device);

/// Each call reads: OP NAME=VALUE... [--calls N] [--forward]. Refuses one that the op would refuse.
std::vector<CallSpec> parse_calls(const std::vector<std::string>& words);
/// A line for each call. Passes over those whose op's name `is_wanted` rejects.
std::vector<CallSpec> read_calls(const std::filesystem::path& path,
                                 const std::function<bool(const std::string&)>& is_wanted = {});

}  // namespace halograd::tuner
