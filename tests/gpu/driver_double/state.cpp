#include "tests/gpu/driver_double/state.h"

#include <cstdio>

namespace driver_double {
namespace {

namespace cuda = halograd::internal::cuda;

// A plain array, as calls may come after this thread's objects have been destroyed.
thread_local std::array<char, 1024> refusal;

}  // namespace

State& state() {
  // Never destroyed, as tensors may be freed while the process ends.
  static auto* const kState = new State;
  return *kState;
}

std::vector<Context*>& context_stack() {
  thread_local auto* const kStack = new std::vector<Context*>;
  return *kStack;
}

Context& current_context() {
  require(!context_stack().empty(), kInvalidContext, "no context is current");
  Context& context = *context_stack().back();
  require(!context.is_destroyed, kInvalidContext, "the current context has been destroyed");
  context.require_no_fault();
  return context;
}

Stream& stream_of(Handle handle) {
  Context& context = current_context();
  const auto number = reinterpret_cast<uintptr_t>(handle);
  if (number < cuda::kPerThreadStream) return *context.default_stream;
  if (number == cuda::kPerThreadStream) {
    thread_local std::map<Context*, Stream*> own;
    if (!own.contains(&context)) own[&context] = state().streams.add({.context = &context});
    return *own[&context];
  }
  Stream& stream = state().streams.at(handle);
  require(stream.context == &context, kInvalidHandle, "the stream belongs to another context");
  return stream;
}

void Stream::run_until(uint64_t position) {
  while (started < position) {
    const std::function<void()> work = std::move(queue.front());
    queue.pop_front();
    ++started;
    try {
      if (context->fault.empty()) work();
    } catch (const ptx::FailedAssertion& error) {
      context->fault = error.what();
      context->fault_code = cuda::kAssertionFailed;
    } catch (const std::exception& error) {
      context->fault = error.what();
    }
  }
}

void Context::finish_work() const {
  for (Stream& stream : state().streams.objects) {
    if (stream.context == this) stream.run_until(stream.end());
  }
}

void Context::require_no_fault() const { require(fault.empty(), fault_code, fault.c_str()); }

Result enter(Call call, const std::function<void()>& body) {
  State& all = state();
  const std::scoped_lock lock(all.mutex);
  if (!context_stack().empty()) call.context = context_stack().back();
  try {
    if (all.failure.function == call.function && all.failure.spared-- <= 0)
      throw Refusal(all.failure.error, "a test has asked for this failure");
    require(all.is_initialized || call.function == "cuInit", kNotInitialized,
            "cuInit has not been called");
    body();
  } catch (const Refusal& error) {
    call.result = error.result;
    std::snprintf(refusal.data(), refusal.size(), "%s", error.what());
  }
  const Result result = call.result;
  if (all.recorded) all.recorded->push_back(std::move(call));
  return result;
}

const char* latest_refusal() { return refusal.data(); }

Recording::Recording() { state().recorded.emplace(); }
Recording::~Recording() { state().recorded.reset(); }

std::vector<Call> Recording::calls(const std::string& prefix) const {
  std::vector<Call> found = state().recorded.value_or(std::vector<Call>());
  std::erase_if(found, [&](const Call& call) { return !call.function.starts_with(prefix); });
  return found;
}

NoExecution::NoExecution() { state().executes = false; }
NoExecution::~NoExecution() { state().executes = true; }

Failure::Failure(const std::string& function, Result error, int spared) {
  state().failure = {function, error, spared};
}
Failure::~Failure() { state().failure.function.clear(); }

size_t allocated_bytes() { return state().memory.used[0] + state().memory.used[1]; }

}  // namespace driver_double
