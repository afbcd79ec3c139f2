// A GPU thread computes on scalars, and Halide's OpenCL has no strict arithmetic on vectors.
#include "ops/ir/graph.h"
#include "schedules/passes/gpu_memory.h"
#include "schedules/passes/gpu_passes.h"

namespace halograd::internal::gpu {
namespace {

using namespace Halide::Internal;  // NOLINT(google-build-using-namespace): it is all IR here.
using Halide::Expr;
using Lanes = std::vector<Expr>;

class HasVectors : public IRGraphVisitor {
 public:
  bool found = false;

  void include(const Expr& expr) override {
    found |= expr.type().is_vector();
    if (!found) IRGraphVisitor::include(expr);
  }
  using IRGraphVisitor::include;
};

bool is_aligned_vector(const Load& load) {
  const auto* ramp = load.index.as<Ramp>();
  const int lanes = load.type.lanes();
  return ramp != nullptr && is_const_one(ramp->stride) && load.type.bits() == 32 &&
         load.alignment.modulus % lanes == 0 && load.alignment.remainder % lanes == 0;
}

/// In a statement with vectors, all loads and Lets move in front of it. No load there has a guard.
class SplitLanes : public IRMutator {
 public:
  explicit SplitLanes(Arguments& arguments) : arguments_(arguments) {}

 protected:
  using IRMutator::visit;

  Stmt visit(const Allocate* allocate) override {
    if (allocate->memory_type == Halide::MemoryType::GPUShared) shared_.insert(allocate->name);
    return IRMutator::visit(allocate);
  }

  Stmt visit(const LetStmt* let) override {
    Statement statement(*this, {let->value});
    Lanes values = lanes(let->value);
    if (values.size() == 1) return statement.close(let->name, values[0], let->body);
    const ScopedBinding<Lanes> binding(bound_, let->name, named(values));
    return statement.close([&] { return mutate(let->body); });
  }

  Stmt visit(const IfThenElse* branch) override {
    Statement statement(*this, {branch->condition});
    const Expr condition = mutate(branch->condition);
    return statement.close([&] {
      return IfThenElse::make(condition, mutate(branch->then_case), mutate(branch->else_case));
    });
  }

  Stmt visit(const Store* store) override {
    if (!is_const_one(store->predicate)) throw DefinitionError("its schedule guards a vector");
    Statement statement(*this, {store->value, store->index});
    const Lanes indices = named(lanes(store->index));
    const auto* call = store->value.as<Call>();
    const bool is_atomic = call != nullptr && !call->is_pure();
    const Lanes values = is_atomic ? lanes(store->value) : named(lanes(store->value));
    return statement.close([&] {
      if (store->param.defined() && Arguments::is_quad(values[0].type(), indices))
        return arguments_.store(store->param, indices, values);
      std::vector<Stmt> each;
      each.reserve(values.size());
      for (size_t lane = 0; lane < values.size(); ++lane) {
        each.push_back(
            store->param.defined()
                ? arguments_.store(store->param, {indices[lane]}, {values[lane]})
                : Store::make(store->name, values[lane], indices[lane], {}, const_true(), {}));
      }
      return Block::make(each);
    });
  }

  Expr visit(const Load* load) override {
    if (!is_const_one(load->predicate)) throw DefinitionError("its schedule guards a vector");
    if (!lifts_) {
      const std::string name = unique_name('i');
      return Let::make(name, mutate(load->index),
                       load_one(*load, Variable::make(load->index.type(), name)));
    }
    return pick(once(load, [&] { return load_lanes(*load); }));
  }

  Expr visit(const Let* let) override {
    if (!lifts_) return IRMutator::visit(let);
    const ScopedBinding<Lanes> binding(bound_, let->name,
                                       once(let, [&] { return named(lanes(let->value)); }));
    return mutate(let->body);
  }

  Expr visit(const Variable* variable) override {
    const Lanes* values = bound_.find(variable->name);
    return values == nullptr ? variable : pick(*values);
  }

  Expr visit(const Ramp* ramp) override {
    return mutate(ramp->base) + mutate(ramp->stride) * make_const(ramp->base.type(), lane_);
  }
  Expr visit(const Broadcast* broadcast) override { return mutate(broadcast->value); }
  Expr visit(const Cast* cast) override {
    return Cast::make(cast->type.element_of(), mutate(cast->value));
  }
  Expr visit(const Reinterpret* cast) override {
    return Reinterpret::make(cast->type.element_of(), mutate(cast->value));
  }

  Expr visit(const Call* call) override {
    if (call->type.is_scalar()) return IRMutator::visit(call);
    return Call::make(call->type.element_of(), call->name, mutate_with_changes(call->args).first,
                      call->call_type);
  }

  Expr visit(const Shuffle* shuffle) override {
    const Lanes all = once(shuffle, [&] {
      Lanes found;
      for (const Expr& vector : shuffle->vectors)
        std::ranges::copy(lanes(vector), std::back_inserter(found));
      return found;
    });
    return all[shuffle->indices[shuffle->type.is_vector() ? lane_ : 0]];
  }

  /// Only rarely() makes these.
  Expr visit(const VectorReduce* reduce) override {
    Expr any = const_false();
    for (const Expr& each : lanes(reduce->value)) any = any || each;
    return any;
  }

 private:
  using Pending = std::vector<std::pair<std::string, Expr>>;

  /// Gathers what moves in front of one statement.
  class Statement {
   public:
    Statement(SplitLanes& pass, const std::vector<Expr>& exprs) : pass_(pass) {
      HasVectors vectors;
      for (const Expr& expr : exprs) vectors.include(expr);
      pass.lifts_ = vectors.found;
    }

    Stmt close(const std::function<Stmt()>& make) {
      const Pending pending = std::exchange(pass_.pending_, {});
      pass_.known_.clear();
      pass_.lifts_ = false;
      Stmt body = make();
      for (auto let = pending.rbegin(); let != pending.rend(); ++let)
        body = LetStmt::make(let->first, let->second, body);
      return body;
    }

    Stmt close(const std::string& name, const Expr& value, const Stmt& body) {
      return close([&] { return LetStmt::make(name, value, pass_.mutate(body)); });
    }

   private:
    SplitLanes& pass_;
  };

  Lanes lanes(const Expr& expr) {
    Lanes each;
    for (int lane = 0; lane < expr.type().lanes(); ++lane) {
      const ScopedValue<int> current(lane_, lane);
      each.push_back(mutate(expr));
    }
    return each;
  }

  [[nodiscard]] Expr pick(const Lanes& values) const {
    return values[values.size() > 1 ? lane_ : 0];
  }

  Lanes named(Lanes values) {
    for (Expr& value : values) {
      if (value.as<Variable>() != nullptr || is_const(value)) continue;
      pending_.emplace_back(unique_name('v'), value);
      value = Variable::make(value.type(), pending_.back().first);
    }
    return values;
  }

  /// All lanes of a node are made when the first is asked for.
  Lanes once(const IRNode* node, const std::function<Lanes()>& make) {
    if (const auto found = known_.find(node); found != known_.end()) return found->second;
    Lanes made = make();
    return known_[node] = std::move(made);
  }

  Expr load_one(const Load& load, const Expr& index) {
    if (load.param.defined()) return arguments_.load(load.param, {index});
    return Load::make(load.type.element_of(), load.name, index, load.image, {}, const_true(), {});
  }

  Lanes load_lanes(const Load& load) {
    Lanes each = named(lanes(load.index));
    Expr vector;
    if (load.param.defined() && Arguments::is_quad(load.type.element_of(), each)) {
      vector = arguments_.load(load.param, each);
    } else if (shared_.contains(load.name) && is_aligned_vector(load)) {
      vector = Load::make(load.type, load.name, Ramp::make(each[0], 1, load.type.lanes()), {}, {},
                          load.predicate, load.alignment);
    }
    if (vector.defined()) vector = named({vector})[0];
    for (int lane = 0; lane < std::ssize(each); ++lane) {
      each[lane] = vector.defined() ? Shuffle::make_extract_element(vector, lane)
                                    : load_one(load, each[lane]);
    }
    return named(each);
  }

  Arguments& arguments_;
  std::set<std::string> shared_;
  Scope<Lanes> bound_;
  std::map<const IRNode*, Lanes> known_;
  Pending pending_;
  bool lifts_ = false;
  int lane_ = 0;
};

}  // namespace

Stmt split_into_lanes(const Stmt& body, const Buffers& buffers) {
  Arguments arguments(buffers);
  const Stmt split = SplitLanes(arguments).mutate(body);
  return arguments.with_facts(split);
}

}  // namespace halograd::internal::gpu
