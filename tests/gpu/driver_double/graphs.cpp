// The driver's functions for capturing a stream's work, and for replaying it.
#include <utility>

#include "tests/gpu/driver_double/state.h"

namespace driver_double {
namespace {

thread_local int own_mode = kGlobalCapture;

[[noreturn]] void spoil(Stream& stream, const char* why) {
  stream.capture->is_spoiled = true;
  throw Refusal(kCaptureUnsupported, why);
}

}  // namespace

void Stream::add(std::function<void()> work) {
  if (capture == nullptr) return queue.push_back(std::move(work));
  require(!capture->is_spoiled, kCaptureInvalidated, "an earlier error has spoiled the capture");
  capture->work.push_back(std::move(work));
}

void Stream::require_not_captured() {
  if (capture != nullptr) spoil(*this, "a stream cannot be waited for while it is captured");
}

void require_no_capture() {
  if (own_mode == halograd::internal::cuda::kRelaxedCapture) return;
  for (Stream& stream : state().streams.objects) {
    if (stream.capture != nullptr) spoil(stream, "this is not allowed while a stream is captured");
  }
}

}  // namespace driver_double

namespace halograd::internal::cuda {

using namespace driver_double;

extern "C" {

Result cuThreadExchangeStreamCaptureMode(int* mode) {
  return enter({"cuThreadExchangeStreamCaptureMode"}, [&] { std::swap(*mode, own_mode); });
}

Result cuStreamIsCapturing(Handle stream, int* status) {
  return enter({"cuStreamIsCapturing", nullptr, stream}, [&] {
    const Graph* capture = stream_of(stream).capture;
    *status = capture == nullptr ? kNotCaptured : capture->is_spoiled ? 2 : 1;
  });
}

Result cuStreamBeginCapture_v2(Handle stream, int mode) {
  return enter({"cuStreamBeginCapture_v2", nullptr, stream}, [&] {
    Stream& own = stream_of(stream);
    require(&own != own.context->default_stream, kCaptureUnsupported, "it is the default stream");
    require(own.capture == nullptr, kIllegalState, "the stream is captured already");
    require(mode == kGlobalCapture, kInvalidValue, "the double has only the global mode");
    own.capture = state().graphs.add({});
  });
}

Result cuStreamEndCapture(Handle stream, Handle* graph) {
  return enter({"cuStreamEndCapture", nullptr, stream}, [&] {
    Graph* capture = std::exchange(stream_of(stream).capture, nullptr);
    require(capture != nullptr, kIllegalState, "the stream is not captured");
    require(!capture->is_spoiled, kCaptureInvalidated, "an earlier error has spoiled the capture");
    *graph = capture;
  });
}

Result cuGraphInstantiateWithFlags(Handle* executable, Handle graph, unsigned long long /*flags*/) {
  return enter({"cuGraphInstantiateWithFlags"},
               [&] { *executable = state().executables.add(state().graphs.at(graph)); });
}

Result cuGraphLaunch(Handle executable, Handle stream) {
  return enter({"cuGraphLaunch", nullptr, stream}, [&] {
    for (const auto& work : state().executables.at(executable).work) stream_of(stream).add(work);
  });
}

}  // extern "C"
}  // namespace halograd::internal::cuda
