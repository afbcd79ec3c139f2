#include "runtime/compiled/compiled_program.h"

#include <chrono>

#include "runtime/base/errors.h"
#include "runtime/base/inline_vector.h"
#include "runtime/plan/form_choice.h"

namespace halograd::internal {
namespace {

[[noreturn]] void blame(const Error& error, const std::string& source) {
  throw Error(error.kind(), error.what() + (source.empty() ? "" : " (in " + source + ")"));
}

/// A trace that is wrong must not become a write outside a tensor.
void check_bounds(const SizedViews& sized, std::span<const int64_t> sizes) {
  for (const auto& [address, layout] : sized.operands) {
    if (layout->numel != 0 &&
        (address.offset + layout->low < 0 || address.offset + layout->high > sizes[address.buffer]))
      fail("program", "a view", "reaches outside its tensor", ErrorKind::Unsupported);
  }
}

}  // namespace

void SizedProgram::run(std::span<char* const> ports, char* arena, KeptStages* kept,
                       std::span<double> seconds) const {
  using Clock = std::chrono::steady_clock;
  size_t next = 0;
  for (const Call& call : calls_) {
    const Plan& plan = call.planned->plan();
    InlineVector<char*, 96> buffers;
    for (char** buffer = buffers.extend(plan.buffer_count()); next < call.end; ++next) {
      const auto [port, offset] = addresses_[next];
      *buffer++ = (port == kNone ? arena : ports[port]) + offset;
    }
    const Clock::time_point start = seconds.empty() ? Clock::time_point() : Clock::now();
    try {
      plan.run(buffers, {}, kept);
    } catch (const Error& error) {
      blame(error, *call.source);
    }
    if (!seconds.empty())
      seconds[&call - calls_.data()] += std::chrono::duration<double>(Clock::now() - start).count();
  }
}

CompiledProgram::CompiledProgram(ProgramCode program, std::vector<const LoadedOp*> called)
    : code(std::move(program)), ops(std::move(called)), lifetimes_(code.temporaries.size()) {
  for (int index = 0; index < std::ssize(code.calls); ++index) {
    for (const int view : views_of(code.calls[index])) {
      const int64_t temporary = code.views[view].buffer - std::ssize(code.ports);
      if (temporary < 0) continue;
      lifetimes_[temporary] = {std::min(lifetimes_[temporary].first, index), index};
    }
  }
}

std::shared_ptr<const SizedProgram> CompiledProgram::plan(std::span<const int64_t> symbols,
                                                          Plans& plans) const {
  const SizedViews sized(code, symbols);
  const auto program = std::make_shared<SizedProgram>();
  Sizes sizes;
  for (const int view : code.ports)
    sizes.push_back(program->layouts.emplace_back(sized.operands[view].layout)->high);
  for (const int bytes : code.temporaries) sizes.push_back(sized.integer(bytes));
  check_bounds(sized, sizes);
  const Arena arena = plan_arena(lifetimes_, std::span(sizes).subspan(code.ports.size()));
  program->arena_bytes = arena.bytes;

  for (const CallCode& call : code.calls) {
    std::weak_ptr<const PlannedCall>& known = plans[PlannedCall::key(call, sized)];
    std::shared_ptr<const PlannedCall> planned = known.lock();
    try {
      if (planned == nullptr)
        known = planned =
            std::make_shared<PlannedCall>(call.op == kNone ? nullptr : ops[call.op], call, sized);
    } catch (const Error& error) {
      blame(error, call.source);
    }
    for (const int view : views_of(call)) {
      const Address address = sized.operands[view].address;
      const int64_t temporary = address.buffer - std::ssize(code.ports);
      program->addresses_.push_back(
          temporary < 0 ? address : Address{kNone, arena.offsets[temporary] + address.offset});
    }
    program->calls_.push_back({std::move(planned), &call.source, program->addresses_.size()});
  }
  return program;
}

std::shared_ptr<const SizedProgram> CompiledProgram::sized(std::span<const int64_t> symbols) {
  constexpr size_t kMostSizes = 128;
  Sizes key(symbols.begin(), symbols.end());
  const std::lock_guard lock(mutex_);
  if (const auto found = by_symbols_.find(key); found != by_symbols_.end()) return found->second;
  std::shared_ptr<const SizedProgram> program = plan(symbols, plans_);
  if (by_symbols_.size() == kMostSizes) {
    by_symbols_.clear();
    std::erase_if(plans_, [](const auto& entry) { return entry.second.expired(); });
  }
  return by_symbols_[std::move(key)] = std::move(program);
}

std::vector<std::pair<const LoadedOp*, int>> CompiledProgram::survey(
    std::span<const int64_t> symbols) const {
  const KernelSurvey taken(!symbols.empty());
  Plans unused;
  (void)plan(symbols, unused);
  return {taken.entries.begin(), taken.entries.end()};
}

}  // namespace halograd::internal
