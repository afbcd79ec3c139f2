// The expected values follow from NVIDIA's PTX manual, and were not recorded from a GPU.
#include <bit>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/gpu/ptx/kernel.h"

namespace {

using Catch::Matchers::ContainsSubstring;
using Words = std::vector<uint64_t>;

/// Each thread stores its %x into a word of its own, at the address %out.
Words run(const std::string& body, uint32_t threads = 1, const std::string& before = "") {
  const std::string text = ".version 7.0\n.target sm_80\n.address_size 64\n" + before + R"(
    .visible .entry test(.param .u64 .ptr .align 1 out) {
      .reg .b64 %x, %out, %rd<4>;
      .reg .b32 %r<4>;
      .reg .b16 %h<2>;
      .reg .pred %p;
      ld.param.u64 %out, [out];
      mov.u32 %r0, %tid.x;
      mad.wide.u32 %out, %r0, 8, %out;
      )" + body + "\nst.global.u64 [%out], %x; ret; }";
  constexpr uint64_t kAddress = uint64_t{1} << 56U;
  Words words(threads);
  const auto address = std::bit_cast<std::array<uint8_t, 8>>(kAddress);
  ptx::launch(ptx::decode(ptx::parse(text), "test"), {{1, 1, 1}, {threads, 1, 1}, 4 * threads},
              {address.begin(), address.end()}, [&](uint64_t /*address*/) {
                return ptx::Region{kAddress,
                                   {reinterpret_cast<uint8_t*>(words.data()), 8 * threads}};
              });
  return words;
}

/// Each case is an instruction that writes %r1, %h1, %p or %x, and the bits that it must write.
void expect(const std::vector<std::pair<std::string, uint64_t>>& cases) {
  for (const auto& [instruction, bits] : cases) {
    const auto writes = [&text = instruction](const char* name) {
      return text.substr(text.find(' ') + 1).starts_with(name);
    };
    const char* widening = writes("%r1")   ? "cvt.u64.u32 %x, %r1;"
                           : writes("%h1") ? "cvt.u64.u16 %x, %h1;"
                           : writes("%p")  ? "selp.b64 %x, 1, 0, %p;"
                                           : "";
    INFO(instruction);
    CHECK(run(instruction + ";" + widening)[0] == bits);
  }
}

TEST_CASE("a carry or a borrow goes on to the next word") {
  const auto pair_of = [](const std::string& words) {
    return run(words + "mov.b64 %x, {%r1, %r2};")[0];
  };
  CHECK(pair_of("add.cc.u32 %r1, -1, 3; addc.u32 %r2, 1, 1;") == 0x300000002);
  CHECK(pair_of("add.cc.u32 %r1, 1, 3; addc.u32 %r2, 1, 1;") == 0x200000004);
  CHECK(pair_of("sub.cc.u32 %r1, 0, 1; subc.u32 %r2, 5, 1;") == 0x3FFFFFFFF);
  CHECK(pair_of("mad.lo.cc.u32 %r1, -1, -1, -1; madc.hi.u32 %r2, -1, -1, 0;") ==
        0xFFFFFFFF00000000);
}

TEST_CASE("integers wrap around, and shifts are clamped") {
  expect({{"add.s32 %r1, 2147483647, 1", 0x80000000},
          {"mul.hi.s32 %r1, -2, 3", 0xFFFFFFFF},
          {"mul.hi.u32 %r1, -2, 3", 2},
          {"mul.hi.u64 %x, -1, -1", UINT64_MAX - 1},
          {"mul.wide.s32 %x, -2, 3", -6},
          {"mul.wide.u32 %x, -1, 2", 0x1FFFFFFFE},
          {"div.s32 %r1, -7, 2", 0xFFFFFFFD},
          {"div.s64 %x, 0x8000000000000000, -1", 0x8000000000000000},
          {"rem.s32 %r1, -7, 2", 0xFFFFFFFF},
          {"min.u32 %r1, -1, 5", 5},
          {"min.s16 %h1, -1, 5", 0xFFFF},
          {"abs.s32 %r1, -5", 5},
          {"shl.b32 %r1, 1, 32", 0},
          {"shr.s32 %r1, -8, 100", 0xFFFFFFFF},
          {"shr.u32 %r1, -8, 1", 0x7FFFFFFC},
          {"clz.b32 %r1, 1", 31},
          {"bfe.u32 %r1, 0xABCD, 4, 8", 0xBC},
          {"bfe.s32 %r1, 0xABCD, 4, 8", 0xFFFFFFBC},
          {"bfi.b32 %r1, 0xF12, 0xABCD, 4, 8", 0xA12D},
          {"prmt.b32 %r1, 0x33221180, 0x77665544, 0x8740U", 0xFF774480},
          {"shf.l.wrap.b32 %r1, 0x80000000, 1, 33", 3},
          {"shf.r.clamp.b32 %r1, 1, 7, 40", 7},
          {"mov.b64 %x, {1, 2}", 0x200000001},
          {"mov.b64 {%r1, _}, 0x200000001; cvt.u64.u32 %x, %r1", 1}});
}

TEST_CASE("reals honour rounding, flushing and NaN") {
  expect({{"add.rn.f32 %r1, 0f3F800000, 0f33800000", 0x3F800000},
          {"add.rp.f32 %r1, 0f3F800000, 0f33800000", 0x3F800001},
          {"div.rn.f32 %r1, 0f3F800000, 0f40400000", 0x3EAAAAAB},
          {"div.rz.f32 %r1, 0f3F800000, 0f40400000", 0x3EAAAAAA},
          {"fma.rn.f32 %r1, 0f3F800001, 0f3F800001, 0fBF800002", 0x28800000},
          {"mul.f32 %r1, 0f80000002, 0f3F800000", 0x80000002},
          {"mul.ftz.f32 %r1, 0f80000002, 0f3F800000", 0x80000000},
          {"sub.f32 %r1, 0f7F800000, 0f7F800000", 0x7FFFFFFF},
          {"max.f32 %r1, 0f7FC00000, 0f3F800000", 0x3F800000},
          {"max.NaN.f32 %r1, 0f3F800000, 0f7FC00000", 0x7FFFFFFF},
          {"min.f32 %r1, 0f00000000, 0f80000000", 0x80000000},
          {"sqrt.rn.f64 %x, 0d4010000000000000", 0x4000000000000000},
          {"add.f16 %h1, 0x3C00, 0x3C00", 0x4000},
          {"setp.ne.f32 %p, 0f7FC00000, 0f3F800000", 0},
          {"setp.neu.f32 %p, 0f7FC00000, 0f3F800000", 1},
          {"setp.ge.f32 %p, 0f7FC00000, 0f3F800000", 0},
          {"setp.geu.f32 %p, 0f7FC00000, 0f3F800000", 1},
          {"setp.lt.s32 %p, -1, 0", 1},
          {"setp.lt.u32 %p, -1, 0", 0}});
}

TEST_CASE("conversions round and saturate") {
  expect({{"cvt.rzi.s32.f32 %r1, 0fC0200000", 0xFFFFFFFE},
          {"cvt.rmi.s32.f32 %r1, 0fC0200000", 0xFFFFFFFD},
          {"cvt.rni.f32.f32 %r1, 0f40200000", 0x40000000},
          {"cvt.rzi.s32.f32 %r1, 0f7F800000", 0x7FFFFFFF},
          {"cvt.rzi.u32.f32 %r1, 0fC0200000", 0},
          {"cvt.rzi.s32.f32 %r1, 0f7FC00000", 0},
          {"cvt.rzi.s64.f32 %x, 0f7FC00000", 0x8000000000000000},
          {"cvt.rn.f32.s32 %r1, 16777217", 0x4B800000},
          {"cvt.s64.s8 %x, 0x180", -128},
          {"cvt.rn.f16.f32 %h1, 0f477FF000", 0x7C00},
          {"cvt.rz.f16.f32 %h1, 0f7F000000", 0x7BFF},
          {"cvt.rn.f16.f32 %h1, 0fB3C00000", 0x8002},
          {"cvt.rn.f16.f32 %h1, 0f80000000", 0x8000},
          {"cvt.rn.bf16.f32 %h1, 0f3F818000", 0x3F82},
          {"cvt.f32.f16 %r1, 0x0001", 0x33800000},
          {"cvt.rn.f16x2.f32 %r1, 0f3F800000, 0f40000000", 0x3C004000}});
}

TEST_CASE("what is unknown or approximate is refused") {
  CHECK_THROWS_WITH(run("vote.sync.all.pred %p, %p, -1;"), ContainsSubstring("unknown"));
  CHECK_THROWS_WITH(run("add.sat.s32 %r1, 1, 2;"), ContainsSubstring("unknown"));
  CHECK_THROWS_WITH(run("mov.u32 %r1, %clock;"), ContainsSubstring("%clock is not declared"));
  CHECK_THROWS_WITH(run("rcp.approx.f32 %r1, %r0;"), ContainsSubstring("approximate"));
  CHECK_THROWS_WITH(run("div.full.f32 %r1, %r0, %r0;"), ContainsSubstring("approximate"));
}

TEST_CASE("accesses are checked") {
  CHECK_THROWS_WITH(run("ld.global.u64 %x, [%out+8];"), ContainsSubstring("out of bounds"));
  CHECK_THROWS_WITH(run("st.u8 [%out+-1], 1;"), ContainsSubstring("out of bounds"));
  CHECK_THROWS_WITH(run("ld.shared.u32 %r1, [4];"), ContainsSubstring("out of bounds"));
  CHECK_THROWS_WITH(run("ld.global.nc.v2.f32 {%r1, %r2}, [%out+4];", 2),
                    ContainsSubstring("misaligned"));
}

TEST_CASE("threads meet at barriers, and a missing one shows") {
  const std::string write = "shl.b32 %r1, %r0, 2; st.shared.u32 [%r1], %r0; xor.b32 %r1, %r1, 4;";
  const std::string read = "ld.shared.u32 %x, [%r1];";
  CHECK(run(write + "bar.sync 0;" + read, 4) == Words{1, 0, 3, 2});
  CHECK(run(write + read, 2) == Words{0xFFFFFFFF, 0});
  CHECK_THROWS_WITH(run("setp.eq.u32 %p, %r0, 1; @%p bra past; bar.sync 0; past:", 2),
                    ContainsSubstring("not all threads"));
}

TEST_CASE("atomics give the old value") {
  CHECK(run("st.shared.u32 [0], 5; bar.sync 0; atom.shared.add.u32 %r1, [0], 2; bar.sync 0;"
            "atom.shared.cas.b32 %r1, [0], 0, 1; cvt.u64.u32 %x, %r1;",
            2) == Words{9, 9});
}

TEST_CASE("functions take arguments, and read tables") {
  const std::string function = R"(
    .global .align 4 .b8 table[8] = {1, 0, 0, 0, 7};
    .func (.param .b32 result) look_up(.param .b64 offset) {
      .reg .b64 %rd<2>;
      ld.param.b64 %rd0, [offset];
      add.s64 %rd0, %rd0, table;
      ld.global.nc.u32 %rd1, [%rd0];
      st.param.b32 [result], %rd1;
      ret;
    })";
  CHECK(run("{ .param .b64 param0; mul.wide.u32 %rd0, %r0, 4; st.param.b64 [param0], %rd0;"
            ".param .b32 retval0; call.uni (retval0), look_up, (param0);"
            "ld.param.b32 %x, [retval0+0]; }",
            2, function) == Words{1, 7});
}

}  // namespace
