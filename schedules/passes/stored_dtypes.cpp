// Has a CPU kernel read and write tensors of narrower dtypes where they lie. The dtype is an
// argument, so one kernel serves them all, and each access branches on it.
#include "ops/ir/stored_dtypes.h"
#include "halograd/internal/pack.h"
#include "schedules/passes/let_tracker.h"
#include "schedules/passes/passes.h"
#include "schedules/passes/storage_casts.h"

namespace halograd::internal {
namespace {

using namespace Halide::Internal;  // NOLINT(google-build-using-namespace): it is all IR here.
using Halide::Expr;
using Halide::Type;

Expr stored_code(const std::string& buffer) {
  const Expr handle = Variable::make(Halide::type_of<halide_buffer_t*>(), buffer + ".buffer");
  return Call::make(Halide::UInt(32), Call::buffer_get_type, {handle}, Call::Extern);
}

struct LoopBody : IRVisitor {
  using IRVisitor::visit;
  void visit(const For* /*loop*/) override { has_loops = true; }
  void visit(const Load* load) override {
    buffers.insert(load->name);
    IRVisitor::visit(load);
  }
  void visit(const Store* store) override {
    buffers.insert(store->name);
    IRVisitor::visit(store);
  }

  bool has_loops = false;
  std::set<std::string> buffers;
};

class ConvertAccesses : public LetTracker {
 public:
  ConvertAccesses(StoredDTypes buffers, std::vector<DType> usual, const Halide::Target& target)
      : buffers_(std::move(buffers)),
        usual_(std::move(usual)),
        target_(target),
        masks_any_width_(target.has_feature(Halide::Target::AVX512_Skylake)) {}

  Stmt convert(const Stmt& kernel) {
    Stmt body = mutate(kernel);
    for (const std::string& name : used_)
      body = LetStmt::make(name + ".stored_as", Halide::cast<int32_t>(stored_code(name)), body);
    return body;
  }

 protected:
  using LetTracker::visit;

  Stmt visit(const For* loop) override {
    Stmt versions = LetTracker::visit(loop);
    LoopBody body;
    loop->body.accept(&body);
    std::erase_if(body.buffers, [&](const std::string& name) { return !buffers_.contains(name); });
    if (body.has_loops || body.buffers.empty()) return versions;
    for (const DType dtype : usual_) {
      const auto takes_it = [&](const std::string& name) {
        return std::ranges::count(buffers_.at(name), dtype) != 0;
      };
      if (!std::ranges::all_of(body.buffers, takes_it)) continue;
      Expr applies = const_true();
      for (const std::string& name : body.buffers)
        applies = applies && code_of(name) == stored_code_of(dtype);
      known_ = dtype;
      versions = IfThenElse::make(applies, LetTracker::visit(loop), versions);
      known_.reset();
    }
    return versions;
  }

  Expr visit(const Load* original) override {
    Expr plain = LetTracker::visit(original);
    if (!buffers_.contains(original->name)) return plain;
    const Load& load = *plain.as<Load>();
    const DType computed = load.type.is_float() ? DType::F32 : DType::I64;
    const Expr code = code_of(load.name);
    Access access = access_for(load.name, load.index, load.predicate);
    const auto by_size = [&](const std::vector<DType>& dtypes) {
      const Type bits =
          Halide::UInt(8 * static_cast<int>(element_size(dtypes[0])), load.type.lanes());
      const std::string name = unique_name('t');
      const Expr value = choose(code, dtypes, [&](DType dtype) {
        const Expr stored = reinterpret(storage_type_of(dtype).with_lanes(bits.lanes()),
                                        Variable::make(bits, name));
        return cast_stored(stored, dtype, computed, target_);
      });
      return Let::make(name, read(access, bits, load.param), value);
    };
    Expr narrow;
    for (const std::vector<DType>& dtypes : sizes_of(load.name))
      narrow = narrow.defined() ? either(is_one_of(code, dtypes), by_size(dtypes), narrow)
                                : by_size(dtypes);
    if (access.count.defined()) {
      narrow = Select::make(load.predicate, narrow, make_zero(load.type));
      narrow = Let::make(access.spare, spare_vector(load.type), narrow);
    }
    return known_ ? narrow : either(code == HG_STORED_AS_COMPUTED, plain, narrow);
  }

  Stmt visit(const Store* store) override {
    if (!buffers_.contains(store->name)) return LetTracker::visit(store);
    const std::string name = unique_name('t');
    const Expr value = Variable::make(store->value.type(), name);
    const DType computed = value.type().is_float() ? DType::F32 : DType::I64;
    const Expr code = code_of(store->name);
    const Access access = access_for(store->name, mutate(store->index), mutate(store->predicate));
    Stmt narrow;
    for (std::vector<DType> dtypes : sizes_of(store->name)) {
      const Type bits =
          Halide::UInt(8 * static_cast<int>(element_size(dtypes[0])), value.type().lanes());
      const Expr applies = is_one_of(code, dtypes);
      if (!known_) std::erase(dtypes, DType::I8);  // It has the bits of u8, which goes first.
      const Stmt own =
          write(access, store->param, choose(code, dtypes, [&](DType dtype) {
                  return reinterpret(bits, cast_stored(value, computed, dtype, target_));
                }));
      narrow = narrow.defined() ? IfThenElse::make(applies, own, narrow) : own;
    }
    if (access.count.defined())
      narrow = LetStmt::make(access.spare, spare_vector(value.type()), narrow);
    const Stmt plain = Store::make(store->name, value, access.index, store->param, access.predicate,
                                   store->alignment);
    return LetStmt::make(
        name, mutate(store->value),
        known_ ? narrow : IfThenElse::make(code == HG_STORED_AS_COMPUTED, plain, narrow));
  }

 private:
  struct Access {
    std::string buffer;
    Expr index, predicate;
    /// If defined, the first `count` elements from `start` pass through the vector `spare`. LLVM
    /// would give each masked lane a branch of its own.
    Expr start, count;
    std::string spare;
  };

  [[nodiscard]] Access access_for(const std::string& buffer, const Expr& index,
                                  const Expr& predicate) const {
    Access access{buffer, index, predicate, dense_start(index)};
    const std::optional<Prefix> prefix = as_prefix(predicate);
    if (masks_any_width_ || !prefix || !access.start.defined()) return access;
    access.count = Halide::clamp(Halide::cast<int64_t>(prefix->limit - prefix->first), 0,
                                 index.type().lanes());
    access.spare = unique_name("spare");
    return access;
  }

  [[nodiscard]] Expr read(const Access& access, Type bits, const Halide::Parameter& buffer) const {
    const Expr all = const_true(bits.lanes());
    if (access.count.defined()) {
      const Expr copied = copy(Variable::make(Halide::Handle(), access.spare),
                               address_of(access, bits), access.count * bits.bytes());
      const Expr spare =
          Load::make(bits, access.spare, Ramp::make(0, 1, bits.lanes()), {}, {}, all, {});
      return Call::make(bits, Call::return_second, {copied, spare}, Call::Intrinsic);
    }
    if (is_const_one(access.predicate) || masks_any_width_)
      return Load::make(bits, access.buffer, access.index, {}, buffer, access.predicate, {});
    // A tensor that is not stored as computed has at least one element.
    const Expr index = Select::make(access.predicate, access.index, make_zero(access.index.type()));
    return Select::make(access.predicate,
                        Load::make(bits, access.buffer, index, {}, buffer, all, {}),
                        make_zero(bits));
  }

  static Stmt write(const Access& access, const Halide::Parameter& buffer, const Expr& bits) {
    if (!access.count.defined())
      return Store::make(access.buffer, bits, access.index, buffer, access.predicate, {});
    const int lanes = bits.type().lanes();
    return Block::make(
        Store::make(access.spare, bits, Ramp::make(0, 1, lanes), {}, const_true(lanes), {}),
        Evaluate::make(copy(address_of(access, bits.type()),
                            Variable::make(Halide::Handle(), access.spare),
                            access.count * bits.type().bytes())));
  }

  static Expr spare_vector(Type type) {
    return Call::make(Halide::Handle(), Call::alloca, {type.bytes() * type.lanes()},
                      Call::Intrinsic);
  }

  static Expr address_of(const Access& access, Type bits) {
    const Expr host =
        Halide::reinterpret<uint64_t>(Variable::make(Halide::Handle(), access.buffer));
    const Expr offset = Halide::cast<int64_t>(access.start) * bits.bytes();
    return reinterpret(Halide::Handle(), host + Halide::reinterpret<uint64_t>(offset));
  }

  static Expr copy(const Expr& to, const Expr& from, const Expr& bytes) {
    return Call::make(Halide::Handle(), "memcpy", {to, from, Halide::cast<uint64_t>(bytes)},
                      Call::Extern);
  }

  static Expr either(const Expr& condition, const Expr& yes, const Expr& no) {
    return Call::make(yes.type(), Call::if_then_else, {condition, yes, no}, Call::PureIntrinsic);
  }

  static Expr is_one_of(const Expr& code, const std::vector<DType>& dtypes) {
    Expr found = code == stored_code_of(dtypes[0]);
    for (size_t index = 1; index < dtypes.size(); ++index)
      found = found || code == stored_code_of(dtypes[index]);
    return found;
  }

  /// The first dtype serves wherever none of the others does.
  template <class Value>
  static Expr choose(const Expr& code, const std::vector<DType>& dtypes, const Value& value_for) {
    Expr value = value_for(dtypes[0]);
    for (size_t index = 1; index < dtypes.size(); ++index)
      value = either(code == stored_code_of(dtypes[index]), value_for(dtypes[index]), value);
    return value;
  }

  /// The buffer's dtypes, in groups of one size.
  [[nodiscard]] std::vector<std::vector<DType>> sizes_of(const std::string& buffer) const {
    if (known_) return {{*known_}};
    std::vector<std::vector<DType>> groups;
    for (const DType dtype : buffers_.at(buffer)) {
      if (groups.empty() || element_size(groups.back()[0]) != element_size(dtype))
        groups.emplace_back();
      groups.back().push_back(dtype);
    }
    return groups;
  }

  Expr code_of(const std::string& buffer) {
    used_.insert(buffer);
    return Variable::make(Halide::Int(32), buffer + ".stored_as");
  }

  StoredDTypes buffers_;
  std::vector<DType> usual_;
  std::optional<DType> known_;  ///< That of all buffers, within a version of a loop.
  Halide::Target target_;
  bool masks_any_width_;
  std::set<std::string> used_;
};

class ConvertKernel : public IRMutator {
 public:
  explicit ConvertKernel(ConvertAccesses* accesses) : accesses_(accesses) {}

  using IRMutator::mutate;
  Stmt mutate(const Stmt& kernel) override { return accesses_->convert(kernel); }

 private:
  std::unique_ptr<ConvertAccesses> accesses_;
};

}  // namespace

void take_stored_dtypes(Halide::Pipeline& pipeline, const Halide::Target& target,
                        const StoredDTypes& buffers, const std::vector<DType>& usual) {
  pipeline.add_custom_lowering_pass(new ConvertKernel(new ConvertAccesses(buffers, usual, target)));
}

Expr stored_bytes(const Halide::Parameter& buffer) {
  Expr bytes = buffer.type().bytes();
  for (const DType dtype : kAllDTypes) {
    if (stored_code_of(dtype) == HG_STORED_AS_COMPUTED) continue;
    bytes = select(stored_code(buffer.name()) == stored_code_of(dtype),
                   static_cast<int>(element_size(dtype)), bytes);
  }
  return bytes;
}

}  // namespace halograd::internal
