// The ops of all packs in this process.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "halograd/internal/descriptor.h"
#include "halograd/internal/pack.h"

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

struct LoadedOp : OpDescriptor {
  LoadedOp(OpDescriptor descriptor, const hg_op_file* kernels, const hg_pack_index& index);

  const hg_op_file* file;
  std::string pack;
  bool in_library;
  Serial serial;

  // What each call would else have to work out.
  size_t output_count;
  std::vector<uint8_t> items;  ///< For each parameter: whether it is a tensor read as a number.
  bool takes_masks;            ///< A bool mask may stand for some index arguments.
};

void check_pack_format(std::string_view pack, uint64_t format);
/// Registers all of the pack's ops or none, and gives them.
std::vector<const LoadedOp*> add_pack(const hg_pack_index& pack);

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
