#include "runtime/packs/registry.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <numeric>

#include "ops/ir/serialize.h"
#include "runtime/base/errors.h"
#include "runtime/packs/isa.h"

namespace halograd::internal {
namespace {

using OpsByName = std::map<std::string, LoadedOp, std::less<>>;

constexpr std::string_view kLibraryPrefix = "halograd::";

std::atomic<uint64_t> packs_added{0};

static_assert(static_cast<int>(Device::Kind::Cuda) == HG_PACK_CUDA &&
              static_cast<int>(Device::Kind::OpenCl) == HG_PACK_OPENCL);

OpsByName read_pack(const hg_pack_index& pack) {
  check_pack_format(pack.name, pack.format);
  if (pack.device >= HG_PACK_DEVICES)
    fail("pack", pack.name, "is for a device that this runtime lacks", ErrorKind::Unsupported);
  OpsByName ops;
  for (size_t index = 0; index < pack.file_count; ++index) {
    const hg_op_file* file = pack.files[index];
    if (pack.device == HG_PACK_CPU)
      file += choose_isa(pack.name, [&](int isa) { return file[isa].kernels != nullptr; });
    const std::string_view bytes(file->descriptors, file->descriptors_size);
    if (checksum(bytes) != file->checksum) fail("pack", pack.name, "is damaged");
    std::vector<OpDescriptor> descriptors;
    Reader(bytes).read(descriptors);
    for (OpDescriptor& descriptor : descriptors) {
      const std::string name = descriptor.name;
      if (!ops.try_emplace(name, std::move(descriptor), file, pack).second) {
        fail("pack", pack.name, "defines the op " + name + " twice");
      }
    }
  }
  return ops;
}

class Registry {
 public:
  static Registry& instance() {
    // Never destroyed, since Op handles point into it.
    static Registry& registry = *new Registry;
    return registry;
  }

  void announce(const hg_pack_index* pack) {
    const std::lock_guard lock(mutex_);
    pending_.push_back(pack);
  }

  /// Packs are read on first use, where an error can reach a caller; at start-up it could not.
  template <class Use>
  auto with_ops(Use use) {
    const std::lock_guard lock(mutex_);
    for (; !pending_.empty(); pending_.erase(pending_.begin())) add(*pending_.front());
    return use(*this);
  }

  /// Only inside with_ops(). Adding a pack again changes nothing.
  const std::vector<const LoadedOp*>& add(const hg_pack_index& pack, const std::string& path = "") {
    if (const auto known = packs_.find(&pack); known != packs_.end()) return known->second;
    OpsByName added = read_pack(pack);
    OpsOfDevice& all = devices.at(pack.device);
    OpsByName& peers = pack.is_library != 0 ? all.library : all.users;
    std::vector<const LoadedOp*> own;
    for (auto& [name, op] : added) {
      if (peers.contains(name)) {
        fail("pack", pack.name,
             "defines the op " + name + ", which " + peers.at(name).pack + " has already");
      }
      op.path = path;
      if (pack.device == HG_PACK_CPU && !op.is_rule_op) own.push_back(&op);
    }
    const std::vector<const LoadedOp*>& kept = packs_[&pack] = std::move(own);
    peers.merge(added);
    if (pack.is_library != 0) all.library_pack = &pack;
    ++packs_added;
    return kept;
  }

  struct OpsOfDevice {
    OpsByName library;
    OpsByName users;
    const hg_pack_index* library_pack = nullptr;
  };

  std::array<OpsOfDevice, HG_PACK_DEVICES> devices;
  const OpsByName& library = devices[HG_PACK_CPU].library;
  const OpsByName& users = devices[HG_PACK_CPU].users;

 private:
  Registry() {
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  std::mutex mutex_;
  std::vector<const hg_pack_index*> pending_;
  std::map<const hg_pack_index*, std::vector<const LoadedOp*>> packs_;
};

const LoadedOp& find(std::string_view name, bool library_first) {
  return *Registry::instance().with_ops([&](const Registry& registry) {
    std::array tiers{&registry.users, &registry.library};
    if (library_first) std::swap(tiers[0], tiers[1]);
    for (const OpsByName* ops : tiers) {
      if (const auto found = ops->find(name); found != ops->end()) return &found->second;
    }
    std::vector<std::string> names;
    for (const OpsByName* ops : tiers) {
      for (const auto& [known, op] : *ops) {
        if (!op.is_rule_op) names.push_back(known);
      }
    }
    throw Error(ErrorKind::InvalidArgument,
                "there is no op named '" + std::string(name) + "'" + suggestions(name, names));
  });
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j] ? 0 : 1);
      diagonal = row[j + 1];
      row[j + 1] = std::min({replaced, row[j] + 1, row[j + 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

Serial::Serial()
    : number([] {
        static std::atomic<uint64_t> count{0};
        return ++count;
      }()) {}

LoadedOp::LoadedOp(OpDescriptor descriptor, const hg_op_file* kernels, const hg_pack_index& index)
    : OpDescriptor(std::move(descriptor)),
      file(kernels),
      pack(index.name),
      in_library(index.is_library != 0),
      device(static_cast<Device::Kind>(index.device)),
      output_count(variants[0].slots_of(Role::Output).size()),
      takes_masks(std::ranges::any_of(variants[0].axes,
                                      [](const AxisInfo& axis) { return axis.pickers > 0; })) {
  for (int parameter = 0; parameter < std::ssize(parameters); ++parameter) {
    items.push_back(is_item(*this, parameter) ? 1 : 0);
  }
}

std::string suggestions(std::string_view wanted, const std::vector<std::string>& names) {
  constexpr size_t kMostSuggestions = 3;
  std::vector<std::pair<size_t, std::string>> near;
  for (const std::string& name : names) {
    const size_t distance = edit_distance(wanted, name);
    const bool is_part = wanted.size() >= 3 && name.find(wanted) != std::string::npos;
    if (is_part || distance <= std::max<size_t>(2, wanted.size() / 3))
      near.emplace_back(distance, name);
  }
  std::sort(near.begin(), near.end());
  near.resize(std::min(near.size(), kMostSuggestions));
  std::string text;
  for (const auto& [distance, name] : near)
    text += (text.empty() ? "; did you mean " : " or ") + name;
  return text.empty() ? text : text + "?";
}

void check_pack_format(std::string_view pack, uint64_t format) {
  if (format == HG_PACK_FORMAT) return;
  fail("pack", pack,
       "has format version " + std::to_string(format) + ", but this runtime reads version " +
           std::to_string(HG_PACK_FORMAT) + "; rebuild it from its source",
       ErrorKind::Unsupported);
}

std::vector<const LoadedOp*> add_pack(const hg_pack_index& pack, const std::string& path) {
  return Registry::instance().with_ops(
      [&](Registry& registry) { return registry.add(pack, path); });
}

const LoadedOp* find_twin(const LoadedOp& op, Device::Kind device) {
  return Registry::instance().with_ops([&](const Registry& registry) {
    const Registry::OpsOfDevice& all = registry.devices.at(static_cast<size_t>(device));
    const OpsByName& peers = op.in_library ? all.library : all.users;
    const auto found = peers.find(op.name);
    return found == peers.end() ? nullptr : &found->second;
  });
}

const hg_pack_index* library_pack(Device::Kind device) {
  return Registry::instance().with_ops([&](const Registry& registry) {
    return registry.devices.at(static_cast<size_t>(device)).library_pack;
  });
}

const LoadedOp& find_op(std::string_view name) {
  return name.starts_with(kLibraryPrefix) ? find(name.substr(kLibraryPrefix.size()), true)
                                          : find(name, false);
}

const LoadedOp& find_library_op(std::string_view name) { return find(name, true); }

const LoadedOp& find_callee(const LoadedOp& caller, std::string_view name) {
  return caller.in_library ? find_library_op(name) : find_op(name);
}

std::string qualified_name(const LoadedOp& op) {
  return op.in_library ? std::string(kLibraryPrefix) + op.name : op.name;
}

std::string unambiguous_name(const LoadedOp& op) {
  const bool hidden = op.in_library && !find_op(op.name).in_library;
  return hidden ? qualified_name(op) : op.name;
}

uint64_t registry_version() { return packs_added; }

std::vector<const LoadedOp*> all_ops(bool with_hidden) {
  return Registry::instance().with_ops([&](const Registry& registry) {
    std::vector<const LoadedOp*> all;
    for (const auto& [name, op] : registry.library) {
      if (with_hidden || !registry.users.contains(name)) all.push_back(&op);
    }
    for (const auto& [name, op] : registry.users) all.push_back(&op);
    std::erase_if(all, [](const LoadedOp* op) { return op->is_rule_op; });
    std::ranges::stable_sort(all, {}, &LoadedOp::name);
    return all;
  });
}

}  // namespace halograd::internal

void hg_register_pack(const hg_pack_index* pack) {
  halograd::internal::Registry::instance().announce(pack);
}
