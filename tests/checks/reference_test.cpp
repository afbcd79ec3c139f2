#include "cli/check/reference.h"

#include <catch2/catch_test_macros.hpp>

using namespace halograd;
using namespace halograd::check;

TEST_CASE("a kernel in f32 and the reference both round an f64 tangent as they read it") {
  // A tie halves the sum of the tangents. They nearly cancel, so the bit that f32 drops would show.
  const Tensors tangents{Tensor::from<float>({-0.75}, {1}),
                         Tensor::from<double>({0.75 + 0x1p-10 + 0x1p-30}, {})};
  const Arguments arguments{Tensor::from<float>({1}, {1}), Tensor::from<double>({1}, {})};
  const Op op = Op::find("maximum");
  const Tensors outputs = op(arguments);
  CHECK(op.jvp(arguments, as_slots(outputs), as_slots(tangents))[0][0].item() == 0x1p-11);

  const Arrays expected =
      Reference().jvp(op.loaded(), internal::map_tensors<Array>(arguments, to_array),
                      to_arrays(outputs), to_arrays(as_slots(tangents)));
  CHECK(expected[0].cells[0].value == 0x1p-11);
}
