// Loads a pack at run time.
#include <dlfcn.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "halograd/op.h"
#include "ops/ir/serialize.h"
#include "runtime/base/errors.h"
#include "runtime/packs/registry.h"

namespace halograd {
namespace {

void check_seal(const std::string& path) {
  std::error_code ignored;
  const std::ifstream file(path, std::ios::binary);
  if (!file || !std::filesystem::is_regular_file(path, ignored))
    internal::fail("pack", path, "cannot be opened");
  std::ostringstream content;
  content << file.rdbuf();
  std::string_view bytes = content.view();
  hg_pack_seal seal{};
  if (bytes.size() >= sizeof seal) {
    std::memcpy(&seal, bytes.substr(bytes.size() - sizeof seal).data(), sizeof seal);
    bytes.remove_suffix(sizeof seal);
  }
  if (seal.magic != HG_PACK_MAGIC)
    internal::fail("pack", path, "is not a halograd pack, or is cut short");
  internal::check_pack_format(path, seal.format);
  if (seal.checksum != internal::checksum(bytes))
    internal::fail("pack", path, "is damaged: its checksum is wrong");
}

}  // namespace

std::vector<const internal::LoadedOp*> internal::add_pack_file(const std::string& path,
                                                               const Edition& edition) {
  check_seal(path);
  // Never closed, since its ops stay registered.
  const std::string absolute = std::filesystem::absolute(path);
  void* library = dlopen(absolute.c_str(), RTLD_NOW | RTLD_LOCAL);
  const void* index = library == nullptr ? nullptr : dlsym(library, "hg_pack");
  if (index == nullptr) internal::fail("pack", path, std::string("cannot be loaded: ") + dlerror());
  return add_pack(*static_cast<const hg_pack_index*>(index), absolute, edition);
}

std::vector<Op> load_pack(const std::string& path) {
  std::vector<Op> ops;
  for (const internal::LoadedOp* op : internal::add_pack_file(path)) ops.emplace_back(*op);
  return ops;
}

}  // namespace halograd
