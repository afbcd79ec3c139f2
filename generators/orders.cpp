#include "generators/orders.h"

#include <iostream>
#include <thread>

#include "generators/kernel_builder.h"
#include "generators/plan_op.h"
#include "generators/process/children.h"
#include "ops/ir/serialize.h"

namespace halograd::internal {
namespace {

KernelBuilder builder_for(const CompilerOrder& order) {
  KernelBuilder builder(
      {.processors = order.processors, .tables = {order.tables.begin(), order.tables.end()}});
  std::cerr << builder.warnings();
  return builder;
}

PlannedOp tuned_plan(const KernelBuilder& builder, const OrderedOp& op) {
  PlannedOp planned = plan_op(op);
  builder.add_shape_classes(planned);
  return planned;
}

Offer offer_for(const KernelBuilder& builder, const OrderedOp& op) {
  const PlannedOp planned = tuned_plan(builder, op);
  Offer offer{.descriptor = serialize(planned.descriptor)};
  for (const auto& [isa, machine] : builder.machines()) {
    for (int entry = 0; entry < std::ssize(planned.jobs); ++entry) {
      const KernelJob& job = planned.jobs[entry];
      if (const std::string identity = builder.identity(job, isa); !identity.empty())
        offer.kernels.push_back(
            {entry, isa, job.graph.kernel.pattern, identity + builder.cache_sizes()});
    }
  }
  return offer;
}

/// What each piece of work failed with, if anything.
std::vector<std::string> failures_of(const std::vector<process::Work>& works) {
  std::vector<std::string> failures;
  failures.reserve(works.size());
  for (const process::Outcome& outcome : process::run_in_children(
           works, {.at_once = std::max(1U, std::thread::hardware_concurrency())}))
    failures.push_back(outcome.failure);
  return failures;
}

}  // namespace

void make_offers(const CompilerOrder& order) {
  const KernelBuilder builder = builder_for(order);
  const auto write = [&](size_t index, const Offer& offer) {
    write_if_changed(order.folder + "/" + std::to_string(index) + ".offer", serialize(offer));
  };
  std::vector<process::Work> works;
  works.reserve(order.ops.size());
  for (size_t index = 0; index < order.ops.size(); ++index) {
    works.emplace_back([&, index] {
      try {
        write(index, offer_for(builder, order.ops[index]));
      } catch (const DefinitionError& error) {
        write(index, {.refusal = error.what()});
      }
      return std::string();
    });
  }
  const std::vector<std::string> failures = failures_of(works);
  for (size_t index = 0; index < failures.size(); ++index) {
    if (!failures[index].empty())
      write_if_changed(order.folder + "/" + std::to_string(index) + ".error", failures[index]);
  }
}

void compile_ordered(const CompilerOrder& order) {
  const KernelBuilder builder = builder_for(order);
  std::vector<process::Work> works;
  std::vector<std::string> stems;
  for (const OrderedOp& op : order.ops) {
    for (const OrderedKernel& kernel : op.kernels) {
      stems.push_back(order.folder + "/" + kernel.symbol);
      works.emplace_back([&, stem = stems.back()] {
        const PlannedOp planned = tuned_plan(builder, op);
        builder.compiler(planned.jobs.at(kernel.entry), kernel.isa)(kernel.symbol,
                                                                    stem + ".partial");
        std::filesystem::rename(stem + ".partial.o", stem + ".o");
        return std::string();
      });
    }
  }
  const std::vector<std::string> failures = failures_of(works);
  for (size_t index = 0; index < failures.size(); ++index) {
    if (!failures[index].empty()) write_if_changed(stems[index] + ".error", failures[index]);
  }
}

}  // namespace halograd::internal
