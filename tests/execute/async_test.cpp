// cp.async and mbarriers.
#include <fmt/core.h>

#include <catch2/catch.hpp>

#include "common/environment.h"
#include "execute/async_kernels.h"

namespace ptxng::test {
namespace {

struct CopyForm {
  std::string_view text;  ///< `%r1` is the thread's number, `%r2` that modulo one more than `bytes`.
  uint32_t bytes;
  uint32_t (*fromSource)(uint32_t thread);
};

constexpr auto kCopyForms = std::to_array<CopyForm>({
    {"cp.async.ca.shared.global [%r3], [%d1], 4", 4, [](uint32_t) { return 4U; }},
    {"cp.async.ca.shared::cta.global.L2::64B [%r3], [%d1], 8", 8, [](uint32_t) { return 8U; }},
    {"cp.async.cg.shared.global.L2::256B [%r3], [%d1], 16", 16, [](uint32_t) { return 16U; }},
    {"cp.async.ca.shared.global [%r3], [%d1], 4, %r2", 4, [](uint32_t t) { return t % 5; }},
    {"cp.async.ca.shared.global [%r3], [%d1], 8, %r2", 8, [](uint32_t t) { return t % 9; }},
    {"cp.async.cg.shared.global.L2::128B [%r3], [%d1], 16, %r2", 16, [](uint32_t t) { return t % 17; }},
    {"cp.async.cg.shared.global [%r3], [%d1], 16, 5", 16, [](uint32_t) { return 5U; }},
    {"cp.async.ca.shared.global [%r3], [%d1+0x100000], 16, 0", 16, [](uint32_t) { return 0U; }},
    {"cp.async.ca.shared.global [%r3], [%d1], 8, %p1", 8, [](uint32_t t) { return t < 7 ? 0U : 8U; }},
    {"selp.u32 %r4, 16, 0, %p1; cp.async.cg.shared.global [%r3], [%d1], 16, %r4", 16,
     [](uint32_t t) { return t < 7 ? 16U : 0U; }},
    {"selp.u32 %r4, 0, 4, %p1; cp.async.ca.shared.global [%r3], [%d1], 4, %r4", 4,
     [](uint32_t t) { return t < 7 ? 0U : 4U; }},
    {"createpolicy.fractional.L2::evict_last.b64 %d3; "
     "cp.async.cg.shared.global.L2::cache_hint [%r3], [%d1], 16, %r2, %d3",
     16, [](uint32_t t) { return t % 17; }},
    {"sub.u64 %d3, %d1, 2048; sub.u32 %r4, %r3, 0x80000; cp.async.ca.shared.global [%r4+0x80000], [%d3+2048], 16", 16,
     [](uint32_t) { return 16U; }},
    {"add.u64 %d3, %d1, 64; add.u64 %d4, %d3, -32; cp.async.ca.shared.global [%r3], [%d4+-32], 16", 16,
     [](uint32_t) { return 16U; }},
});

std::string asyncCopyKernel() {
  std::string body =
      "setp.lt.u32 %p1, %r1, 7; mad.lo.u32 %r3, %r1, 16, %s; mad.wide.u32 %d1, %r1, 16, %in;\n"
      "mad.wide.u32 %d2, %r1, 16, %out;\n";
  for (const CopyForm& form : kCopyForms) {
    body += fmt::format(R"(rem.u32 %r2, %r1, {}; st.shared.v4.u32 [%r3], {{-1, -1, -1, -1}}; {}; cp.async.wait_all;
      ld.shared.v2.u64 {{%d5, %d6}}, [%r3]; st.global.v2.u64 [%d2], {{%d5, %d6}}; add.u64 %d2, %d2, 512;
    )",
                        form.bytes + 1, form.text);
  }
  return asyncKernel("forms", body);
}

// Three slots for each thread, of which two are in flight. The first warp's threads run different numbers of rounds.
constexpr std::string_view kPipeline = R"(
  mad.lo.u32 %r2, %r1, 12, %s; mad.wide.u32 %d1, %r1, 4, %in;
  cp.async.ca.shared.global [%r2], [%d1], 4; cp.async.commit_group;
  cp.async.ca.shared.global [%r2+4], [%d1+256], 4; cp.async.commit_group;
  mov.u32 %r3, 0; mov.u32 %r4, 0; min.u32 %r8, %r1, 32; rem.u32 %r8, %r8, 11;
LOOP:
  add.u32 %r5, %r3, 2; rem.u32 %r5, %r5, 3; mad.lo.u32 %r5, %r5, 4, %r2;
  cp.async.ca.shared.global [%r5], [%d1+512], 4; cp.async.commit_group; cp.async.wait_group 2;
  rem.u32 %r6, %r3, 3; mad.lo.u32 %r6, %r6, 4, %r2; ld.shared.u32 %r7, [%r6]; mad.lo.u32 %r4, %r4, 3, %r7;
  add.u64 %d1, %d1, 256; add.u32 %r3, %r3, 1; setp.le.u32 %p1, %r3, %r8; @%p1 bra LOOP;
  st.global.u32 [%o], %r4;)";

constexpr std::string_view kShortWait = R"(
  mad.lo.u32 %r2, %r1, 4, %s; mad.wide.u32 %d1, %r1, 4, %in;
  cp.async.ca.shared.global [%r2], [%d1], 4; cp.async.commit_group; cp.async.wait_group 1;
  ld.shared.u32 %r3, [%r2]; st.global.u32 [%o], %r3;)";

// Both sides of a branch initialise an object for each of their threads. Each then counts its own down.
constexpr std::string_view kCounts = R"(
  mad.lo.u32 %r2, %r1, 8, %s; cvt.u64.u32 %d1, %r2; cvta.shared.u64 %d1, %d1;
  and.b32 %r3, %r1, 1; setp.eq.u32 %p1, %r3, 0; add.u32 %r4, %r1, 100; @%p1 bra EVEN;
  mbarrier.init.b64 [%d1], %r4; bra JOIN;
EVEN:
  mbarrier.init.shared.b64 [%r2], 77;
JOIN:
  add.u32 %r3, %r3, 2; mbarrier.arrive.noComplete.shared.b64 %d2, [%r2], %r3;
  mbarrier.arrive.b64 _, [%d1]; mbarrier.arrive_drop.shared.b64 %d3, [%r2], 4;
  mbarrier.arrive_drop.noComplete.b64 %d4, [%d1], 5;
  mbarrier.pending_count.b64 %r5, %d2; mbarrier.pending_count.b64 %r6, %d4;
  sub.u32 %r7, %r6, 6; mbarrier.arrive.relaxed.cta.shared.b64 _, [%r2], %r7;
  mbarrier.expect_tx.shared.b64 [%r2], 24; mbarrier.arrive.expect_tx.shared.b64 %d5, [%r2], %r4;
  mbarrier.complete_tx.b64 [%d1], %r4; mbarrier.test_wait.shared.b64 %p2, [%r2], %d5;
  mbarrier.complete_tx.shared.b64 [%r2], 24; mbarrier.test_wait.b64 %p3, [%d1], %d5;
  mbarrier.try_wait.parity.shared.b64 %p4, [%r2], 1, 50; mbarrier.test_wait.parity.shared.b64 %p5, [%r2], 0;
  mbarrier.arrive.noComplete.shared.b64 %d6, [%r2], 1; mbarrier.pending_count.b64 %r7, %d6;
  mbarrier.inval.shared.b64 [%r2];
  selp.u32 %r8, 1, 0, %p2; @%p3 add.u32 %r8, %r8, 2; @%p4 add.u32 %r8, %r8, 4; @%p5 add.u32 %r8, %r8, 8;
  mad.wide.u32 %d7, %r1, 16, %out; st.global.v4.u32 [%d7], {%r5, %r6, %r7, %r8};)";

// The lanes of a warp arrive at one object, and each must learn a count of its own.
constexpr std::string_view kTurns = R"(
  setp.eq.u32 %p1, %r1, 0; @%p1 mbarrier.init.shared.b64 [%s], 1000; bar.sync 0;
  mbarrier.arrive.noComplete.shared.b64 %d1, [%s], 3; mbarrier.pending_count.b64 %r2, %d1; st.global.u32 [%o], %r2;)";

// Threads below 40 consume what the thread 40 above them produces, so one warp has both kinds.
constexpr std::string_view kHandOver = R"(
  setp.eq.u32 %p1, %r1, 0; @%p1 mbarrier.init.shared.b64 [%s], 40; @%p1 mbarrier.init.shared.b64 [%s+8], 40;
  bar.sync 0; rem.u32 %r2, %r1, 40; mad.lo.u32 %r2, %r2, 4, %s; mov.u32 %r3, 0; mov.u32 %r5, 0;
  setp.lt.u32 %p1, %r1, 40; @%p1 bra CONSUME;
PRODUCE:
  not.b32 %r4, %r3; and.b32 %r4, %r4, 1;
EMPTY:
  mbarrier.try_wait.parity.shared.b64 %p2, [%s+8], %r4; @!%p2 bra EMPTY;
  add.u32 %r5, %r1, %r3; st.shared.u32 [%r2+16], %r5; mbarrier.arrive.shared.b64 _, [%s];
  add.u32 %r3, %r3, 1; setp.lt.u32 %p2, %r3, 4; @%p2 bra PRODUCE;
  ret;
CONSUME:
  and.b32 %r4, %r3, 1;
FULL:
  mbarrier.test_wait.parity.acquire.cta.shared.b64 %p2, [%s], %r4; @!%p2 bra FULL;
  ld.shared.u32 %r6, [%r2+16]; mad.lo.u32 %r5, %r5, 100, %r6; mbarrier.arrive.shared.b64 %d1, [%s+8];
  add.u32 %r3, %r3, 1; setp.lt.u32 %p2, %r3, 4; @%p2 bra CONSUME;
  st.global.u32 [%o], %r5;)";

// Groups of four threads share an object, and read each other's copies. Then all 64 share one.
constexpr std::string_view kCopyArrival = R"(
  shr.u32 %r2, %r1, 2; mad.lo.u32 %r2, %r2, 8, %s; and.b32 %r3, %r1, 3; setp.eq.u32 %p1, %r3, 0;
  @%p1 mbarrier.init.shared.b64 [%r2+8], 4; setp.eq.u32 %p1, %r1, 0; @%p1 mbarrier.init.shared.b64 [%s], 64;
  bar.sync 0; mad.lo.u32 %r3, %r1, 4, %s; mad.wide.u32 %d1, %r1, 4, %in;
  cp.async.ca.shared.global [%r3+256], [%d1], 4;
  cp.async.mbarrier.arrive.shared.b64 [%r2+8]; mbarrier.arrive.shared.b64 %d2, [%r2+8];
FIRST:
  mbarrier.try_wait.shared.b64 %p2, [%r2+8], %d2, 1000; @!%p2 bra FIRST;
  xor.b32 %r4, %r1, 3; mad.lo.u32 %r4, %r4, 4, %s; ld.shared.u32 %r5, [%r4+256];
  cp.async.ca.shared.global [%r3+512], [%d1+256], 4; cp.async.mbarrier.arrive.noinc.shared.b64 [%s];
SECOND:
  mbarrier.try_wait.parity.shared.b64 %p2, [%s], 0; @!%p2 bra SECOND;
  xor.b32 %r4, %r1, 63; mad.lo.u32 %r4, %r4, 4, %s; ld.shared.u32 %r6, [%r4+512];
  mad.lo.u32 %r5, %r5, 1000, %r6; st.global.u32 [%o], %r5;)";

const Compiled& asyncModule() {
  static const Compiled module(asyncHeader() + asyncCopyKernel() + asyncKernel("pipeline", kPipeline) +
                               asyncKernel("early", kShortWait) + asyncKernel("counts", kCounts) +
                               asyncKernel("turns", kTurns) + asyncKernel("handover", kHandOver) +
                               asyncKernel("arrival", kCopyArrival));
  return module;
}

}  // namespace

TEST_CASE("cp.async copies what its size allows and fills the rest with zeros", "[async]") {
  std::vector<uint8_t> source(512);
  for (size_t at = 0; at < source.size(); ++at) source[at] = 1 + at % 250;
  std::vector<uint8_t> expected;
  for (const CopyForm& form : kCopyForms) {
    for (uint32_t at = 0; at < source.size(); ++at) {
      expected.push_back(at % 16 < form.fromSource(at / 16) ? source[at] : at % 16 < form.bytes ? 0 : 0xff);
    }
  }
  const sim::Launch launch = {
      .kernel = "forms", .block = {32}, .arguments = {zeros<uint8_t>(expected.size()), buffer(source)}};
  for (const Run& run : asyncModule().run(launch)) {
    INFO(run.compiler);
    CHECK(run.buffer<uint8_t>(0) == expected);
  }
}

TEST_CASE("wait_group waits for all but the latest groups", "[async]") {
  checkWords(asyncModule(), {"pipeline", 64}, 64, [](uint32_t thread) {
    uint32_t sum = 0;
    for (uint32_t round = 0; round <= std::min(thread, 32U) % 11; ++round) sum = sum * 3 + thread + 64 * round;
    return sum;
  });
}

TEST_CASE("a copy that was not waited for has not landed", "[async][emulator]") {
  for (const Run& run : asyncModule().run(asyncLaunch({"early", 32}, 32))) {
    INFO(run.compiler);
    // At -O0 ptxas waits for everything.
    CHECK((run.buffer<uint32_t>(0)[5] == 5) == (run.compiler == "ptxas-O0"));
  }
}

TEST_CASE("mbarriers count arrivals, drops and transactions", "[async]") {
  checkWords(asyncModule(), {"counts", 64}, 256, [](uint32_t word) {
    const uint32_t thread = word / 4;
    const uint32_t count = thread % 2 == 0 ? 77 : thread + 100;
    return std::array{count, count - (2 + thread % 2) - 5, count - 9, 2U + 8U}.at(word % 4);
  });
  if (testedSm() < 90) return;  // There lanes arrive in any order.
  checkWords(asyncModule(), {"turns", 32}, 32, [](uint32_t lane) { return 1000 - 3 * lane; });
}

TEST_CASE("mbarriers hand values over, within a warp too", "[async]") {
  checkWords(asyncModule(), {"handover", 80}, 40, [](uint32_t thread) { return (thread + 40) * 1010101 + 10203; });
}

TEST_CASE("an mbarrier tells when copies have landed", "[async]") {
  checkWords(asyncModule(), {"arrival", 64}, 64,
             [](uint32_t thread) { return (thread ^ 3) * 1000 + 64 + (thread ^ 63); });
}

}  // namespace ptxng::test
