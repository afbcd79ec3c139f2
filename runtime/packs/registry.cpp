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

std::string tagged(std::string_view name, const Edition& edition) {
  return std::string(name) + (edition.tag.empty() ? "" : "@" + edition.tag);
}

OpsByName read_pack(const hg_pack_index& pack, const Edition& edition) {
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
      if (!ops.try_emplace(tagged(name, edition), std::move(descriptor), file, pack).second) {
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
    for (; !pending_.empty(); pending_.erase(pending_.begin())) add(*pending_.front(), "", {});
    return use(*this);
  }

  /// Only inside with_ops(). Adding a pack again only gives an edition its names back.
  const std::vector<const LoadedOp*>& add(const hg_pack_index& pack, const std::string& path,
                                          const Edition& edition) {
    const bool takes_names = pack.device == HG_PACK_CPU && pack.is_library == 0;
    if (!packs_.contains(&pack)) {
      OpsByName added = read_pack(pack, edition);
      OpsOfDevice& all = devices.at(pack.device);
      OpsByName& peers = pack.is_library != 0 ? all.library : all.users;
      std::vector<const LoadedOp*> own;
      for (auto& [key, op] : added) {
        const LoadedOp* holder = peers.contains(key) ? &peers.at(key) : nullptr;
        if (takes_names && named.contains(op.name) &&
            (edition.source.empty() || named.at(op.name)->edition.source != edition.source))
          holder = named.at(op.name);
        if (holder != nullptr)
          fail("pack", pack.name,
               "defines the op " + op.name + ", which " + holder->pack + " has already");
        op.path = path;
        op.edition = edition;
        own.push_back(&op);
      }
      packs_[&pack] = std::move(own);
      peers.merge(added);
      if (pack.is_library != 0) all.library_pack = &pack;
    }
    for (const LoadedOp* op : packs_.at(&pack)) {
      if (takes_names) named[op->name] = op;
    }
    ++packs_added;
    return packs_.at(&pack);
  }

  /// Null if there is none. A tag of another process stands for the edition that is current here.
  [[nodiscard]] const LoadedOp* users_op(std::string_view name) const {
    if (const auto found = users.find(name); found != users.end()) return &found->second;
    const auto found = named.find(name.substr(0, name.find('@')));
    return found == named.end() ? nullptr : found->second;
  }

  struct OpsOfDevice {
    OpsByName library;
    OpsByName users;
    const hg_pack_index* library_pack = nullptr;
  };

  std::array<OpsOfDevice, HG_PACK_DEVICES> devices;
  const OpsByName& library = devices[HG_PACK_CPU].library;
  const OpsByName& users = devices[HG_PACK_CPU].users;
  /// The users' ops that have their plain names.
  std::map<std::string, const LoadedOp*, std::less<>> named;

 private:
  Registry() {
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  std::mutex mutex_;
  std::vector<const hg_pack_index*> pending_;
  std::map<const hg_pack_index*, std::vector<const LoadedOp*>> packs_;
};

std::vector<const LoadedOp*> listed(const Registry& registry, bool with_hidden) {
  std::vector<const LoadedOp*> all;
  for (const auto& [name, op] : registry.library) {
    if (with_hidden || !registry.named.contains(name)) all.push_back(&op);
  }
  for (const auto& [name, op] : registry.named) all.push_back(op);
  std::erase_if(all, [](const LoadedOp* op) { return op->is_rule_op; });
  std::ranges::stable_sort(all, {}, &LoadedOp::name);
  return all;
}

const LoadedOp& find(std::string_view name, bool library_first) {
  return *Registry::instance().with_ops([&](const Registry& registry) {
    const LoadedOp* users = registry.users_op(name);
    const auto library = registry.library.find(name);
    if (library != registry.library.end() && (library_first || users == nullptr))
      return &library->second;
    if (users != nullptr) return users;
    std::vector<std::string> names;
    for (const LoadedOp* op : listed(registry, false)) names.push_back(op->name);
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
  // ATen refuses f32 parameters beside 16-bit activations in most ops, which rules may call.
  const auto has_rules = [](const Variant& variant) { return !variant.rules.empty(); };
  if (in_library || promotes || std::ranges::any_of(variants, has_rules)) return;
  for (Variant& variant : variants) {
    for (Slot& slot : variant.slots)
      slot.may_be_wider |=
          slot.parameter != kNone && slot.type == ValueType::Real && !slot.converts;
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

std::vector<const LoadedOp*> add_pack(const hg_pack_index& pack, const std::string& path,
                                      const Edition& edition) {
  std::vector<const LoadedOp*> ops = Registry::instance().with_ops(
      [&](Registry& registry) { return registry.add(pack, path, edition); });
  std::erase_if(
      ops, [](const LoadedOp* op) { return op->is_rule_op || op->device != Device::Kind::Cpu; });
  return ops;
}

const LoadedOp* find_twin(const LoadedOp& op, Device::Kind device) {
  return Registry::instance().with_ops([&](const Registry& registry) {
    const Registry::OpsOfDevice& all = registry.devices.at(static_cast<size_t>(device));
    const OpsByName& peers = op.in_library ? all.library : all.users;
    const auto found = peers.find(tagged(op.name, op.edition));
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
  if (caller.in_library) return find_library_op(name);
  const LoadedOp* own = Registry::instance().with_ops(
      [&](const Registry& registry) { return registry.users_op(tagged(name, caller.edition)); });
  return own != nullptr ? *own : find_op(name);
}

std::string qualified_name(const LoadedOp& op) {
  return op.in_library ? std::string(kLibraryPrefix) + op.name : tagged(op.name, op.edition);
}

std::string unambiguous_name(const LoadedOp& op) {
  const bool hidden = op.in_library && !find_op(op.name).in_library;
  return op.in_library && !hidden ? op.name : qualified_name(op);
}

uint64_t registry_version() { return packs_added; }

std::vector<const LoadedOp*> all_ops(bool with_hidden) {
  return Registry::instance().with_ops(
      [&](const Registry& registry) { return listed(registry, with_hidden); });
}

}  // namespace halograd::internal

void hg_register_pack(const hg_pack_index* pack) {
  halograd::internal::Registry::instance().announce(pack);
}
