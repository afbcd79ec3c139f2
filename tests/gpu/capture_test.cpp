// Calls on a stream that is being captured into a CUDA graph.
#include "tests/gpu/own_context.h"

namespace halograd::testing {
namespace {

struct Capturing : OwnContext {
  /// Fails if anything in `work` spoils the capture.
  void capture(const std::function<void()>& work) {
    REQUIRE(cuda::cuStreamBeginCapture_v2(stream, driver_double::kGlobalCapture) == cuda::kSuccess);
    CHECK_NOTHROW(work());
    Handle graph = nullptr;
    REQUIRE(cuda::cuStreamEndCapture(stream, &graph) == cuda::kSuccess);
    REQUIRE(cuda::cuGraphInstantiateWithFlags(&executable, graph, 0) == cuda::kSuccess);
  }
  void replay() const { REQUIRE(cuda::cuGraphLaunch(executable, stream) == cuda::kSuccess); }

  Handle stream = new_stream();
  Handle executable = nullptr;
};

TEST_CASE_METHOD(Capturing,
                 "a first call into given memory is captured, and replays on new values") {
  Tensor x = on_device({-1, 2});
  const Tensor out = on_device({7, 7});
  {
    const UseStream use(kCuda, stream);
    capture([&] { Op::find("relu").call_into({x}, {out}); });
    CHECK(out.to_vector<float>() == Floats{7, 7});
  }
  x.copy_from(Tensor::from<float>({3, -4}, {2}));
  replay();
  synchronize(kCuda);
  CHECK(out.to_vector<float>() == Floats{3, 0});

  // Its memory must not wait for an event that only the graph has.
  x = Tensor();
  CHECK(on_device({5, 6}).to_vector<float>() == Floats{5, 6});
}

TEST_CASE_METHOD(Capturing, "what a replay would get wrong is refused, and the capture goes on") {
  const UseStream use(kCuda, stream);
  const Tensor x = on_device({-1, 2});
  const Tensor indices = on_device<int64_t>({1, 0});
  const Tensor mask = lt(x, 0);
  const Tensor out = index_select(x, 0, indices);
  relu(x);  // The cache now has a block that would serve.
  const auto check_refused = [](const std::string& start, const std::function<void()>& call) {
    const Error error = error_of(call);
    CHECK(error.kind() == ErrorKind::Unsupported);
    CHECK_THAT(error.what(), StartsWith(start + ": cannot be captured"));
  };
  capture([&] {
    check_refused("relu: its result", [&] { relu(x); });
    check_refused("index_select: its scratch space",
                  [&] { Op::find("index_select").call_into({x, 0, indices}, {out}); });
    check_refused("index: indices0", [&] { index(x, mask); });
    check_refused("copy: source", [&] { (void)x.to_vector<float>(); });
    check_refused("copy: self", [&] { x.copy_from(Tensor::zeros({2})); });
    check_refused("synchronize: device", [] { synchronize(kCuda); });
    Op::find("neg").call_into({x}, {out});
  });
  replay();
  CHECK(out.to_vector<float>() == Floats{1, -2});
}

}  // namespace
}  // namespace halograd::testing
