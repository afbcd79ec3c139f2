#include "runtime/base/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

#include "halograd/runtime.h"
#include "runtime/base/cpu_limits.h"
#include "runtime/base/errors.h"
#include "runtime/base/memory.h"

namespace halograd {
namespace {

constexpr int kMostThreads = 1024;
/// Long enough to bridge the gap between two ops of a training step.
constexpr std::chrono::microseconds kSpinTime{200};

int default_thread_count() {
  if (const char* text = std::getenv("HALOGRAD_NUM_THREADS")) {
    const long asked = std::strtol(text, nullptr, 10);
    if (asked > 0) return static_cast<int>(std::min<long>(asked, kMostThreads));
  }
  return std::min(internal::usable_cpus(), kMostThreads);
}

std::atomic<int>& wanted_threads() {
  static std::atomic<int> count{default_thread_count()};
  return count;
}

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  std::this_thread::yield();
#endif
}

int serial_for(void* context, hg_task task, int first, int count, uint8_t* closure) {
  for (int index = first; index < first + count; ++index) {
    if (const int status = task(context, index, closure); status != 0) return status;
  }
  return 0;
}

/// A loop that threads share. Each starts on its own stretch, which keeps memory streams long and
/// data in the same core's cache from op to op, and then helps with the others'.
class SharedLoop {
 public:
  void start(void* context, hg_task task, int first, int count, uint8_t* closure, int threads) {
    context_ = context;
    task_ = task;
    closure_ = closure;
    stretch_count_ = std::min(threads, static_cast<int>(stretches_.size()));
    chunk_ = std::max(1, count / (threads * 16));
    std::fegetenv(&environment_);
    for (int64_t stretch = 0; stretch < stretch_count_; ++stretch) {
      stretches_[stretch].next.store(first + count * stretch / stretch_count_,
                                     std::memory_order_relaxed);
      stretches_[stretch].end = first + count * (stretch + 1) / stretch_count_;
    }
    status_.store(0, std::memory_order_relaxed);
  }

  void work(int thread) {
    for (int offset = 0; offset < stretch_count_; ++offset) {
      Stretch& stretch = stretches_[(thread + offset) % stretch_count_];
      for (int64_t begin = 0; (begin = stretch.next.fetch_add(chunk_)) < stretch.end;) {
        const auto count = static_cast<int>(std::min<int64_t>(chunk_, stretch.end - begin));
        if (const int status =
                serial_for(context_, task_, static_cast<int>(begin), count, closure_))
          status_ = status;
      }
    }
  }

  /// Takes on the rounding and flushing of the thread that started the loop, or results would
  /// depend on which thread takes a task.
  void adopt_environment() const { std::fesetenv(&environment_); }
  [[nodiscard]] int status() const { return status_; }

 private:
  struct alignas(64) Stretch {
    std::atomic<int64_t> next;
    int64_t end = 0;
  };

  void* context_ = nullptr;
  hg_task task_ = nullptr;
  uint8_t* closure_ = nullptr;
  int stretch_count_ = 0;
  int chunk_ = 0;
  std::fenv_t environment_{};
  std::atomic<int> status_{0};
  std::array<Stretch, 64> stretches_;
};

/// Runs one loop at a time.
class Pool {
 public:
  /// It is never destroyed, and takes no allocation, which could throw through a kernel. A child of
  /// fork() has none of the threads, so it starts anew.
  static Pool& instance() {
    alignas(Pool) static std::array<std::byte, sizeof(Pool)> room;
    static Pool* const pool = [] {
      pthread_atfork(nullptr, nullptr, [] { new (room.data()) Pool; });
      return new (room.data()) Pool;
    }();
    return *pool;
  }

  int run(void* context, hg_task task, int first, int count, uint8_t* closure) {
    // A nested loop, or a second caller, does its work itself rather than wait.
    if (busy_.exchange(true, std::memory_order_acquire)) {
      return serial_for(context, task, first, count, closure);
    }
    threads_ = start_workers(std::min(wanted_threads().load(), count));
    loop_.start(context, task, first, count, closure, threads_);
    open_ = true;
    ++generation_;
    if (sleepers_ > 0) {
      const std::lock_guard lock(mutex_);
      wake_.notify_all();
    }
    loop_.work(0);
    open_ = false;
    for (int spins = 0; helpers_ > 0; ++spins) spins < 4096 ? relax() : std::this_thread::yield();
    const int status = loop_.status();
    busy_.store(false, std::memory_order_release);
    return status;
  }

 private:
  /// Gives the number of threads that can take part, which is fewer if the system refuses some.
  int start_workers(int threads) {
    if (workers_ + 1 >= threads) return threads;
    // The host's signals are not for these threads, except the faults of their own.
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    for (const int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGPROF})
      sigdelset(&blocked, own);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    try {
      for (; workers_ + 1 < threads; ++workers_) {
        std::thread([this, thread = workers_ + 1] { serve(thread); }).detach();
      }
    } catch (const std::exception&) {
      threads = workers_ + 1;
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return threads;
  }

  void wait_for_job(uint64_t seen) {
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    while (generation_ == seen) {
      relax();
      if (std::chrono::steady_clock::now() < deadline) continue;
      std::unique_lock lock(mutex_);
      ++sleepers_;
      wake_.wait(lock, [&] { return generation_ != seen; });
      --sleepers_;
    }
  }

  [[noreturn]] void serve(int thread) {
    for (uint64_t seen = 0;;) {
      wait_for_job(seen);
      seen = generation_;
      // The caller waits only for helpers that joined, so a slow waker delays nobody.
      ++helpers_;
      if (open_ && thread < threads_) {
        loop_.adopt_environment();
        loop_.work(thread);
      }
      --helpers_;
    }
  }

  std::atomic<bool> busy_{false};
  // Idle threads poll this line, so nothing else that a loop writes may lie in it.
  alignas(64) std::atomic<uint64_t> generation_{0};
  std::atomic<bool> open_{false};
  alignas(64) std::atomic<int> helpers_{0};
  std::atomic<int> sleepers_{0};
  int workers_ = 0;
  int threads_ = 0;  ///< That take part in this loop.
  std::mutex mutex_;
  std::condition_variable wake_;
  SharedLoop loop_;
};

int threaded_for(void* context, hg_task task, int first, int count, uint8_t* closure) {
  if (count <= 1) return serial_for(context, task, first, count, closure);
  return Pool::instance().run(context, task, first, count, closure);
}

int callers_for(void* context, hg_task task, int first, int count, uint8_t* closure) {
  if (count <= 1) return serial_for(context, task, first, count, closure);
  internal::KernelContext inner = *static_cast<internal::KernelContext*>(context);
  // The caller's pool need not cope with loops inside its tasks.
  inner.hooks.parallel_for = serial_for;
  const int threads = std::min(inner.hooks.threads, count);
  SharedLoop loop;
  loop.start(&inner, task, first, count, closure, threads);
  const auto take_part = [](void* shared, int thread) {
    std::fenv_t own;
    std::fegetenv(&own);
    static_cast<SharedLoop*>(shared)->adopt_environment();
    static_cast<SharedLoop*>(shared)->work(thread);
    std::fesetenv(&own);
  };
  inner.callers_pool.parallel_for(inner.callers_pool.user, threads, take_part, &loop);
  return loop.status();
}

/// Where Halide wanted a large buffer on the stack, it asks for heap first. If it gets none it
/// takes the stack after all, and later frees that too. This lies above any such buffer.
thread_local uintptr_t above_stack_buffers = 0;

void* allocate_for_kernel(void* context, size_t bytes) {
  constexpr uintptr_t kFramesOfTheHooks = 512;
  void* memory = internal::allocate(bytes, static_cast<internal::KernelContext*>(context)->scratch);
  if (memory != nullptr) return memory;
  const auto here = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  above_stack_buffers = std::max(above_stack_buffers, here + kFramesOfTheHooks);
  return nullptr;
}

void* keep_for_kernel(void* context, size_t bytes) {
  internal::OwnedMemory* kept = static_cast<internal::KernelContext*>(context)->kept;
  return kept == nullptr ? allocate_for_kernel(context, bytes) : allocate_in(*kept, bytes);
}

void release_for_kernel(void* memory) {
  const auto here = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  const auto address = reinterpret_cast<uintptr_t>(memory);
  if (address < here || address > above_stack_buffers) internal::release(memory);
}

thread_local bool inside_task = false;

std::atomic<const hg_thread_pool*> callers_pool{nullptr};

/// A running call may still read a pool that was replaced, so each distinct one is kept for good.
const hg_thread_pool* kept_copy(const hg_thread_pool& pool) {
  struct Kept {
    hg_thread_pool pool;
    Kept* next;
  };
  static std::atomic<Kept*> latest{nullptr};
  for (const Kept* kept = latest; kept != nullptr; kept = kept->next) {
    if (kept->pool.parallel_for == pool.parallel_for && kept->pool.user == pool.user &&
        kept->pool.thread_count == pool.thread_count)
      return &kept->pool;
  }
  auto* added = new Kept{pool, latest};
  while (!latest.compare_exchange_weak(added->next, added)) relax();
  return &added->pool;
}

}  // namespace

internal::KernelContext internal::kernel_context(bool threaded) {
  KernelContext context{
      {allocate_for_kernel, release_for_kernel, serial_for, 1, nullptr, keep_for_kernel},
      active_scratch()};
  if (!threaded || inside_task) return context;
  const hg_thread_pool* pool = callers_pool;
  if (pool != nullptr) context.callers_pool = *pool;
  context.hooks.threads = pool == nullptr || pool->thread_count == nullptr
                              ? wanted_threads().load()
                              : std::clamp(pool->thread_count(pool->user), 1, kMostThreads);
  if (context.hooks.threads > 1)
    context.hooks.parallel_for = pool == nullptr ? threaded_for : callers_for;
  return context;
}

void internal::parallel_for(int64_t count, bool threaded,
                            const std::function<void(int64_t)>& task) {
  if (!threaded || count < 2) {
    for (int64_t index = 0; index < count; ++index) task(index);
    return;
  }
  constexpr int64_t kMostTasks = 1024;
  struct Loop {
    const std::function<void(int64_t)>& task;
    int64_t count;
    int64_t each;
    std::atomic<bool> failed{false};
    std::exception_ptr failure;
  } loop{task, count, (count + kMostTasks - 1) / kMostTasks};
  const hg_task run_some = [](void* context, int number, uint8_t* closure) {
    Scratch* callers = static_cast<KernelContext*>(context)->scratch;
    const bool has_source = callers != nullptr && callers->source.allocate != nullptr;
    const UseScratch scratch(has_source ? callers : active_scratch());
    Loop& own = *reinterpret_cast<Loop*>(closure);
    const bool outer = std::exchange(inside_task, true);
    try {
      const int64_t end = std::min(own.count, (number + 1) * own.each);
      for (int64_t index = number * own.each; index < end && !own.failed; ++index) own.task(index);
    } catch (...) {
      if (!own.failed.exchange(true)) own.failure = std::current_exception();
    }
    inside_task = outer;
    return 0;
  };
  KernelContext context = kernel_context(true);
  context.hooks.parallel_for(&context, run_some, 0,
                             static_cast<int>((count + loop.each - 1) / loop.each),
                             reinterpret_cast<uint8_t*>(&loop));
  if (loop.failure) std::rethrow_exception(loop.failure);
}

void internal::set_thread_pool(const hg_thread_pool* pool) {
  if (pool != nullptr && pool->parallel_for == nullptr)
    fail("set_thread_pool", "parallel_for", "is NULL");
  callers_pool = pool == nullptr ? nullptr : kept_copy(*pool);
}

int thread_count() { return wanted_threads(); }

void set_thread_count(int count) {
  if (count < 1 || count > kMostThreads) {
    throw Error(ErrorKind::InvalidArgument,
                "set_thread_count: count: must be from 1 to 1024, not " + std::to_string(count));
  }
  wanted_threads() = count;
}

}  // namespace halograd
