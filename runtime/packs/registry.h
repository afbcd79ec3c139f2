// The ops of all packs in this process.
#pragma once

#include <array>
#include <atomic>
#include <string>
#include <string_view>
#include <vector>

#include "halograd/device.h"
#include "halograd/internal/pack.h"
#include "ops/ir/descriptor.h"

namespace halograd::internal {

/// A number that is never used twice, not even by a copy.
class Serial {
 public:
  Serial();
  Serial(const Serial& /*other*/) : Serial() {}
  Serial& operator=(const Serial&) = delete;
  ~Serial() = default;

  const uint64_t number;
};

struct LoadedOp;

/// What twin_of() has found. A copy starts empty.
struct KnownTwins {
  KnownTwins() = default;
  KnownTwins(const KnownTwins& /*other*/) {}
  KnownTwins& operator=(const KnownTwins&) = delete;
  ~KnownTwins() = default;

  mutable std::array<std::atomic<const LoadedOp*>, HG_PACK_DEVICES> by_device{};
};

/// One build of a source that may be edited and loaded again. Earlier ones stay, for the graphs
/// that call them.
struct Edition {
  std::string source;  ///< Its ops take the names that this source has had. Empty for other packs.
  std::string tag;     ///< "name@tag" finds an op for good.
};

struct LoadedOp : OpDescriptor {
  LoadedOp(OpDescriptor descriptor, const hg_op_file* kernels, const hg_pack_index& index);

  const hg_op_file* file;
  std::string pack;
  std::string path;  ///< Of the pack, unless it is linked in.
  Edition edition;
  bool in_library;
  Device::Kind device;
  KnownTwins twins;
  Serial serial;

  // What each call would else have to work out.
  size_t output_count;
  std::vector<uint8_t> items;  ///< For each parameter: whether it is a tensor read as a number.
  bool takes_masks;            ///< A bool mask may stand for some index arguments.
};

void check_pack_format(std::string_view pack, uint64_t format);
/// Registers all of the pack's ops or none, and gives them. A device's are reached only as twins,
/// so of those it gives none.
std::vector<const LoadedOp*> add_pack(const hg_pack_index& pack, const std::string& path,
                                      const Edition& edition);
/// Likewise, from a file.
std::vector<const LoadedOp*> add_pack_file(const std::string& path, const Edition& edition = {});

/// The op with the same interface and the device's kernels. It loads their pack if need be.
/// `argument` is for the error if there is none.
const LoadedOp& twin_of(const LoadedOp& op, Device device, std::string_view argument = "device");
inline const LoadedOp& twin_of(const LoadedOp& op, Device::Kind device) {
  return twin_of(op, Device{device});
}
/// The table that stands for hg_copy_kernels on a device. `op` is for the error if there is none.
const hg_kernel* device_copy_kernels(std::string_view op, Device::Kind device);
/// These two give null, and load nothing, if no registered pack serves.
const LoadedOp* find_twin(const LoadedOp& op, Device::Kind device);
const hg_pack_index* library_pack(Device::Kind device);

/// A user's op hides the library's of the same name, which "halograd::name" still finds.
const LoadedOp& find_op(std::string_view name);
const LoadedOp& find_library_op(std::string_view name);
/// The op that `caller`'s composite rules mean by the name.
const LoadedOp& find_callee(const LoadedOp& caller, std::string_view name);
/// The name by which find_op() always gives this op.
std::string qualified_name(const LoadedOp& op);
/// The shortest name by which find_op() gives this op, until registry_version() changes.
std::string unambiguous_name(const LoadedOp& op);
uint64_t registry_version();
/// Sorted by name, without those that are hidden unless asked for.
std::vector<const LoadedOp*> all_ops(bool with_hidden = false);

/// "; did you mean a or b?" for the names that are near `wanted`, or else nothing.
std::string suggestions(std::string_view wanted, const std::vector<std::string>& names);

}  // namespace halograd::internal
