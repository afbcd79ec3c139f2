// Finds and loads the packs that hold ops' kernels for a device.
#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "runtime/base/errors.h"
#include "runtime/device/device_scope.h"
#include "runtime/packs/registry.h"

namespace halograd::internal {
namespace {

/// That of the shared library, or of the program that the runtime is linked into.
std::string folder_of_runtime() {
  Dl_info info{};
  void* module = nullptr;
  dladdr1(reinterpret_cast<void*>(&folder_of_runtime), &info, &module, RTLD_DL_LINKMAP);
  const char* name = module == nullptr ? "" : static_cast<const link_map*>(module)->l_name;
  std::error_code ignored;
  return std::filesystem::canonical(*name == 0 ? "/proc/self/exe" : name, ignored).parent_path();
}

std::vector<std::string> pack_folders() {
  std::vector<std::string> folders;
  const char* setting = std::getenv("HALOGRAD_DEVICE_PACKS");
  if (setting != nullptr && *setting != 0) folders.emplace_back(setting);
  if (const std::string own = folder_of_runtime(); !own.empty()) {
    for (const char* step : {"", "/..", "/../lib"}) folders.push_back(own + step);
  }
  return folders;
}

std::string pack_file_name(std::string_view stem, Device::Kind device) {
  return std::string(stem) + "." + kind_name(device) + ".hgpack";
}

bool load_if_there(const std::string& path, const Edition& edition) {
  if (access(path.c_str(), F_OK) != 0) return false;
  add_pack_file(path, edition);
  return true;
}

bool load_from_folders(std::string_view stem, Device::Kind device, const Edition& edition = {}) {
  return std::ranges::any_of(pack_folders(), [&](const std::string& folder) {
    return load_if_there(folder + "/" + pack_file_name(stem, device), edition);
  });
}

bool load_library_pack(Device::Kind device) {
  return library_pack(device) != nullptr || load_from_folders("halograd", device);
}

bool load_pack_of(const LoadedOp& op, Device::Kind device) {
  if (op.in_library) return load_library_pack(device) || load_from_folders(op.pack, device);
  constexpr std::string_view kSuffix = ".hgpack";
  const std::string_view path = op.path;
  return (path.ends_with(kSuffix) &&
          load_if_there(pack_file_name(path.substr(0, path.size() - kSuffix.size()), device),
                        op.edition)) ||
         load_from_folders(op.pack, device, op.edition);
}

[[noreturn]] void refuse_missing_pack(std::string_view op, std::string_view argument,
                                      std::string_view stem, Device device) {
  const std::string target = stem == "halograd" ? "halograd_library" : std::string(stem);
  const std::string need = " needs the pack " + pack_file_name(stem, device.kind) +
                           ", which was not found: build the target " + target + "_" +
                           kind_name(device.kind) +
                           "_pack, or set HALOGRAD_DEVICE_PACKS to its folder";
  try {
    const DeviceScope has_driver(op, device, argument);
  } catch (const Error& error) {
    throw Error(error.kind(), error.what() + ("; it also" + need));
  }
  fail(op, argument, device.name() + need, ErrorKind::Unsupported);
}

bool has_interface_of(const LoadedOp& twin, const LoadedOp& op) {
  return std::ranges::equal(twin.parameters, op.parameters, {}, &Parameter::name,
                            &Parameter::name) &&
         twin.items == op.items && twin.output_count == op.output_count;
}

}  // namespace

const LoadedOp& twin_of(const LoadedOp& op, Device device, std::string_view argument) {
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): ops outlive their calls.
  if (op.device == device.kind) return op;
  check_device(op.name, device);
  std::atomic<const LoadedOp*>& known = op.twins.by_device.at(static_cast<size_t>(device.kind));
  if (const LoadedOp* twin = known) return *twin;
  const LoadedOp* twin = find_twin(op, device.kind);
  if (twin == nullptr) {
    if (!load_pack_of(op, device.kind))
      refuse_missing_pack(op.name, argument, op.in_library ? "halograd" : op.pack, device);
    twin = find_twin(op, device.kind);
  }
  if (twin == nullptr || !has_interface_of(*twin, op)) {
    fail(op.name, argument,
         "the pack for " + device.name() + " was built " +
             (twin == nullptr ? "without this op" : "from another definition of this op"),
         ErrorKind::Unsupported);
  }
  known = twin;
  return *twin;
}

const hg_kernel* device_copy_kernels(std::string_view op, Device::Kind device) {
  if (!load_library_pack(device)) refuse_missing_pack(op, "device", "halograd", {device});
  const hg_pack_index* pack = library_pack(device);
  if (pack == nullptr || pack->copy_kernels == nullptr)
    fail("pack", pack_file_name("halograd", device), "has no copy kernels");
  return pack->copy_kernels[HG_ISA_BASELINE];
}

}  // namespace halograd::internal
