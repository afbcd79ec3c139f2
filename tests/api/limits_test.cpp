// High ranks, and sizes beyond 32 bits. The huge tensors here take little real memory.
#include <sys/mman.h>
#include <unistd.h>

#include <numeric>

#include "tests/api/expect.h"

namespace halograd::testing {
namespace {

constexpr int64_t kHuge = (int64_t{1} << 31) + 77;

/// Floats that read as zeros, and take memory only where they are written.
class SparseFloats {
 public:
  explicit SparseFloats(int64_t count)
      : bytes_(count * sizeof(float)),
        data_(static_cast<float*>(mmap(nullptr, bytes_, PROT_READ | PROT_WRITE,
                                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
    REQUIRE(data_ != MAP_FAILED);
    madvise(data_, bytes_, MADV_HUGEPAGE);
  }
  SparseFloats(const SparseFloats&) = delete;
  SparseFloats& operator=(const SparseFloats&) = delete;
  ~SparseFloats() { munmap(data_, bytes_); }

  float& operator[](int64_t index) const { return data_[index]; }
  [[nodiscard]] Tensor view(const Sizes& shape, const Sizes& strides = {}) const {
    return Tensor::borrow(data_, shape, strides, DType::F32);
  }

  /// Maps one small stretch of memory over and over, so that all in the range may be written.
  void fold(int64_t first, int64_t end) const {
    constexpr int64_t kStretch = int64_t{1} << 20;
    const int file = memfd_create("stretch", 0);
    bool mapped = ftruncate(file, kStretch * sizeof(float)) == 0;
    for (int64_t at = first; at + kStretch <= end; at += kStretch) {
      mapped &= mmap(data_ + at, kStretch * sizeof(float), PROT_READ | PROT_WRITE,
                     MAP_SHARED | MAP_FIXED | MAP_POPULATE, file, 0) != MAP_FAILED;
    }
    close(file);
    REQUIRE(mapped);
  }

 private:
  size_t bytes_;
  float* data_;
};

TEST_CASE("ops and their gradients take 16 dimensions in any order, and up to 64") {
  for (const int rank : {16, 64}) {
    Sizes shape(rank, 1);
    std::fill_n(shape.begin(), 16, 2);
    Sizes reversed(rank);
    std::iota(reversed.rbegin(), reversed.rend(), 0);
    const Tensor x = pattern(shape).with_grad();
    const Tensor turned = x.permute(reversed);
    const Tensor factor = pattern(turned.shape(), 1);
    const Tensor product = mul(turned, factor);
    CHECK(difference(product, mul(turned.contiguous(), factor)) == "");
    CHECK(difference(sum(turned, {-1, -3, -8}), sum(turned.contiguous(), {-1, -3, -8})) == "");
    CHECK(difference(_softmax(turned, -5), _softmax(turned.contiguous(), -5), 1e-15) == "");
    CHECK(difference(grad({sum(product)}, {x})[0], factor.permute(reversed)) == "");
  }
  CHECK(error_kind([] { Tensor::empty(Sizes(65, 1)); }) == ErrorKind::Unsupported);
}

TEST_CASE("sums and pointwise ops take more than 2^31 elements in one dimension") {
  constexpr int64_t kKept = int64_t{1} << 20;
  const SparseFloats in(kHuge);
  const Sizes marked{0, kHuge / 2 - 40, kHuge / 2, (int64_t{1} << 31) - 1, kHuge - 1};
  for (size_t mark = 0; mark < marked.size(); ++mark)
    in[marked[mark]] = std::ldexp(1.0F, static_cast<int>(mark));
  CHECK(sum(in.view({kHuge})).item() == 31);

  const SparseFloats out(kHuge);
  out.fold(kKept, kHuge / 2 - kKept);
  out.fold((int64_t{1} << 30) + kKept, kHuge - kKept);
  Op::find("add").call_into({in.view({kHuge}), 0.5}, {out.view({kHuge})});
  for (const int64_t at : marked) {
    for (int64_t near = std::max<int64_t>(at - 70, 0); near < std::min(at + 70, kHuge); ++near)
      REQUIRE(out[near] == in[near] + 0.5F);
  }
}

TEST_CASE("strides may exceed 2^31 elements") {
  const SparseFloats memory(2 * kHuge + 3);
  const Tensor x = memory.view({3, 3}, {kHuge, 1});
  const Tensor dense = pattern({3, 3}, 0, DType::F32);
  x.copy_from(dense);
  CHECK(memory[2 * kHuge + 2] == dense.data<float>()[8]);
  CHECK(difference(neg(x), neg(dense)) == "");
  CHECK(difference(sum(x, {0}), sum(dense, {0})) == "");
  CHECK(difference(mean(x), mean(dense), 1e-6) == "");
  CHECK(difference(mm(x, x), mm(dense, dense)) == "");
  CHECK(difference(_softmax(x, 1), _softmax(dense, 1)) == "");
  // Cutting along the dimension that these mix would give wrong values.
  CHECK(difference(amax(x, {0}), amax(dense, {0})) == "");
  CHECK(difference(_softmax(x, 0), _softmax(dense, 0), 1e-6) == "");
  CHECK(difference(cumsum(x, 0), cumsum(dense, 0)) == "");
}

TEST_CASE("conversions that run in pieces give what one pass gives") {
  const Tensor x = pattern({700, 1001}, 0, DType::BF16);
  const Tensor row = pattern({1001}, 1, DType::BF16);
  const Tensor expected = mul(x.to(DType::F32), row.to(DType::F32)).to(DType::BF16);
  CHECK(amax(ne(mul(x, row), expected)).item() == 0);
  Op::find("mul").call_into({x, row}, {x});
  CHECK(amax(ne(x, expected)).item() == 0);
}

TEST_CASE("what is beyond the limits is refused at once") {
  const Tensor one = Tensor::full({}, 1);
  CHECK(error_kind([&] { amax(one.expand({kHuge})); }) == ErrorKind::Unsupported);
  CHECK(error_kind([&] { sum(one.expand({int64_t{1} << 50})); }) == ErrorKind::Unsupported);
  CHECK_REFUSED(add(one.expand({int64_t{1} << 40, 1}), one.expand({int64_t{1} << 40})), "add: ");
  CHECK_REFUSED(mm(one.expand({int64_t{1} << 30, 1}), one.expand({1, int64_t{1} << 30})), "mm: ");
}

TEST_CASE("symbolic sizes have a largest size") {
  const auto joined = [](int count) {
    std::vector<TensorSpec> parts;
    parts.reserve(count);
    for (int part = 0; part < count; ++part)
      parts.push_back({DType::F32, {Sym::symbol("N" + std::to_string(part)), 3}});
    return Op::find("cat").infer({parts}).outputs.at(0).value_or(TensorSpec());
  };
  CHECK_THAT(joined(500).text(), ContainsSubstring(" + N499 + "));
  CHECK_REFUSED(joined(2100), "cat: its symbolic sizes: an expression has more than 2048");
  CHECK_REFUSED(Sym::symbol(std::string(257, 'N')), "symbol: name: is longer than 256");
}

}  // namespace
}  // namespace halograd::testing
