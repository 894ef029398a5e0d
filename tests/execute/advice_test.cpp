// Cache hints, prefetches, and the special registers and instructions that change no memory.
#include <fmt/format.h>

#include <catch2/catch.hpp>
#include <set>

#include "common/environment.h"
#include "execute/harness.h"
#include "target/target.h"

namespace ptxng::test {
namespace {

constexpr uint32_t kAdvisedThreads = 4;
constexpr uint32_t kAdvisedWords = 128;  ///< Of each thread.

struct AdviceCase {
  std::string code;  ///< It finds the thread's words at `%own`, and leaves `%v`, which starts as 5.
  std::vector<std::pair<std::string, uint32_t>> advice;  ///< With the offset that it is for.
  uint32_t value = 5;
  uint32_t firstWord = 100;
  bool oddThreadsOnly = false;
};

std::vector<AdviceCase> adviceCases() {
  const std::string last = "policy 0x14f0000000000000 ";
  const std::string half = "policy 0x1270000000000000 ";
  const std::string given = "policy 0x1630000000000000 ";
  return {
      {"ld.global.L2::cache_hint.u32 %v, [%own+4], %last;", {{last, 4}}, 101},
      {"ld.L2::cache_hint.u32 %v, [%own+4], %given; ld.global.u32 %w, [%own+8]; add.u32 %v, %v, %w;",
       {{given, 4}},
       203},
      {"ld.global.nc.L1::no_allocate.L2::cache_hint.L2::256B.u32 %v, [%own+4], %half;",
       {{(testedSm() == 80 ? "NA LTC128B " : "NA LTC256B ") + half, 4}},
       101},
      {"ld.global.L2::cache_hint.u32 %w, [%own+4], %last; ld.global.L2::cache_hint.u32 %v, [%own+8], %given;"
       "st.global.L1::evict_first.L2::cache_hint.u32 [%own], %w, %last;",
       {{last, 4}, {given, 8}, {"EF " + last, 0}},
       102,
       101},
      {"atom.global.add.L2::cache_hint.u32 %v, [%own], 3, %given;", {{given, 0}}, 100, 103},
      {"red.global.max.L2::cache_hint.u32 [%own], 300, %half;", {{half, 0}}, 5, 300},
      {"atom.global.add.noftz.L2::cache_hint.f16 %h, [%own], %h, %last;", {{last, 0}}},
      {"cp.async.cg.shared.global.L2::cache_hint.L2::128B [%slot], [%own+16], 16, %given; cp.async.wait_all;"
       "ld.shared.u32 %v, [%slot+4];",
       {{"BYPASS LTC128B " + given, 16}},
       105},
      {"@%odd ld.global.L2::cache_hint.u32 %v, [%own+4], %given;", {{given, 4}}, 101, 100, true},
      {"@!%odd bra OUT; LOOP: ld.volatile.global.u32 %w, [%own+8]; st.global.L2::cache_hint.u32 [%own], %v, %given;"
       "st.global.L2::cache_hint.u32 [%own+12], %v, %last; add.u32 %v, %v, 1; setp.lt.u32 %p, %v, %w; @%p bra LOOP; "
       "OUT:",
       {{given, 0}, {last, 12}},
       102,
       101,
       true},
      {"ld.global.L1::evict_last.L2::64B.u32 %v, [%own+4]; st.global.cs.u32 [%own], %v;",
       {{"EL LTC64B ", 4}, {"EF ", 0}},
       101,
       101},
      {"prefetchu.L1 [%own]; prefetch.global.L2 [%own+4]; prefetch.global.L2::evict_last [%own+8]; prefetch.L1 "
       "[%own+12];",
       {{"PF1 ", 0}, {"PF2 ", 4}, {"PML2 ", 8}, {"PF1 ", 12}}},
      {"applypriority.global.L2::evict_normal [%own], 128; discard.global.L2 [%own+128], 128;",
       {{"DML2 ", 0}, {"RML2 ", 128}}},
  };
}

std::string adviceKernel(size_t index, std::string_view code) {
  return fmt::format(R"(.visible .entry k{}(.param .u64 words, .param .u64 out, .param .u64 given) {{
  .reg .b64 %own, %out, %last, %half, %given; .reg .b32 %t, %v, %w, %slot; .reg .b16 %h; .reg .pred %odd, %p;
  .shared .align 16 .b8 slots[64];
  ld.param.u64 %own, [words]; ld.param.u64 %out, [out]; ld.param.u64 %given, [given]; mov.u32 %t, %tid.x;
  mad.wide.u32 %own, %t, 512, %own; mad.wide.u32 %out, %t, 16, %out; mov.u32 %slot, slots; mad.lo.u32 %slot, %t, 16, %slot;
  and.b32 %w, %t, 1; setp.ne.u32 %odd, %w, 0; mov.u32 %v, 5; mov.b16 %h, 0;
  createpolicy.fractional.L2::evict_last.b64 %last; createpolicy.fractional.L2::evict_first.b64 %half, 0.5;
  {}
  st.global.u64 [%out], %own; st.global.u32 [%out+8], %v; ret;
}}
)",
                     index, code);
}

std::set<std::string> adviceOf(const sim::Outcome& outcome) {
  std::set<std::string> advice;
  for (const sim::Region& region : outcome.regions) advice.insert(region.name);
  return advice;
}

TEST_CASE("Cache hints and prefetches reach the accesses that they are written on", "[advice][emulator]") {
  const std::vector<AdviceCase> cases = adviceCases();
  std::string ptx;
  for (size_t index = 0; index < cases.size(); ++index) ptx += adviceKernel(index, cases[index].code);
  const Compiled module(ptx);
  std::vector<uint32_t> words;
  while (words.size() < size_t{kAdvisedThreads} * kAdvisedWords) words.push_back(100 + words.size() % kAdvisedWords);
  for (size_t index = 0; index < cases.size(); ++index) {
    const AdviceCase& c = cases[index];
    const sim::Launch launch = {
        .kernel = fmt::format("k{}", index),
        .block = {kAdvisedThreads},
        .arguments = {buffer(words), zeros<uint64_t>(size_t{2} * kAdvisedThreads), scalar(uint64_t{0x163} << 52)}};
    for (const Run& run : module.run(launch, {.recordsAdvice = true})) {
      INFO(c.code << ", " << run.compiler);
      const std::vector<uint64_t> out = run.buffer<uint64_t>(1);
      std::set<std::string> expected;
      for (size_t thread = 0; thread < kAdvisedThreads; ++thread) {
        const bool runs = !c.oddThreadsOnly || thread % 2 != 0;
        CHECK(out[2 * thread + 1] == (runs ? c.value : 5));
        CHECK(run.buffer<uint32_t>(0)[thread * kAdvisedWords] == (runs ? c.firstWord : 100));
        for (const auto& [text, offset] : runs ? c.advice : decltype(c.advice)())
          expected.insert(fmt::format("{}at {:#x}", text, out[2 * thread] + offset));
      }
      CHECK(adviceOf(run.outcome) == expected);
    }
  }
}

TEST_CASE("Local memory can be prefetched", "[advice]") {
  const Compiled module(R"(.visible .entry k(.param .u64 out) { .local .b32 words[8]; .reg .b64 %at, %out; .reg .b32 %t;
    mov.u32 %t, %tid.x; mov.u64 %at, words; mad.wide.u32 %at, %t, 4, %at; st.local.u32 [%at], 7; prefetch.local.L2 [%at];
    ld.local.u32 %t, [words]; ld.param.u64 %out, [out]; st.global.u32 [%out], %t; ret; })");
  for (const Run& run : module.run({.kernel = "k", .arguments = {zeros<uint32_t>(1)}}, {.recordsAdvice = true})) {
    INFO(run.compiler);
    CHECK(run.buffer<uint32_t>(0)[0] == 7);
    CHECK(adviceOf(run.outcome) == std::set<std::string>{"PF2 in the stack"});
  }
}

TEST_CASE("Counters and the sizes of shared memory are read from their places", "[special][emulator]") {
  // The emulator's stand-ins: docs/emulator.md.
  std::vector<std::pair<std::string, uint64_t>> rows = {
      {"u32 %r, %total_smem_size", 384},
      {"u32 %r, %aggr_smem_size", 1024 + 64 + 300},
      {"u32 %r, %dynamic_smem_size", 300},
      {"u32 %r, %reserved_smem_offset_begin", 0},
      {"u32 %r, %reserved_smem_offset_end", 896},
      {"u32 %r, %reserved_smem_offset_cap", 1024},
      {"u32 %r, %reserved_smem_offset_0", testedSm() < 100 ? 0 : 0x40},
      {"u32 %r, %reserved_smem_offset_1", 512},
      {"u64 %d, %current_graph_exec", 0x67'0000'0e0c}};
  for (uint64_t counter = 0; counter < 8; ++counter) {
    rows.emplace_back(fmt::format("u32 %r, %pm{}", counter), 0x100 + counter);
    rows.emplace_back(fmt::format("u64 %d, %pm{}_64", counter), (0x200 + counter) << 32 | (0x100 + counter));
  }
  std::string body;
  std::vector<uint64_t> expected;
  for (const auto& [text, value] : rows) {
    body += fmt::format("mov.{}; st.global.{} [%out+{}], {};\n", text, text.substr(0, 3), 8 * expected.size(),
                        text.substr(4, 2));
    expected.push_back(value);
  }
  const Compiled module(fmt::format(R"(.visible .entry k(.param .u64 out) {{ .reg .b64 %out, %d; .reg .b32 %r;
    .shared .align 4 .b8 own[64]; st.volatile.shared.u32 [own], 1; ld.param.u64 %out, [out]; {} ret; }})",
                                    body));
  for (const Run& run :
       module.run({.kernel = "k", .dynamicSharedBytes = 300, .arguments = {zeros<uint64_t>(rows.size())}})) {
    INFO(run.compiler);
    CHECK(run.buffer<uint64_t>(0) == expected);
  }
}

TEST_CASE("A thread learns its place, and time goes forward", "[special]") {
  const Compiled module(R"(.visible .entry k(.param .u64 out) { .reg .b64 o, early, late, grid; .reg .b32 r<16>, t;
    mov.u64 early, %clock64; mov.u32 r8, %clock; mov.u32 r9, %globaltimer_lo;
    mov.u32 t, %tid.x; mov.u32 r0, %ctaid.x; mad.lo.u32 t, r0, 64, t; ld.param.u64 o, [out]; mad.wide.u32 o, t, 48, o;
    mov.u32 r0, %warpid; mov.u32 r1, %nwarpid; mov.u32 r2, %smid; mov.u32 r3, %nsmid; st.global.v4.u32 [o], {r0, r1, r2, r3};
    mov.u32 r4, %lanemask_le; mov.u32 r5, %lanemask_gt; mov.u32 r6, %envreg31; mov.u64 grid, %gridid;
    cvt.u32.u64 r7, grid; st.global.v4.u32 [o+16], {r4, r5, r6, r7}; nanosleep.u32 20;
    mov.u32 r10, %clock; set.lt.u32.u32 r8, r8, r10; mov.u64 late, %globaltimer; cvt.u32.u64 r10, late;
    set.lt.u32.u32 r9, r9, r10; mov.u64 late, %clock64; set.lt.u32.u64 r10, early, late;
    mov.u32 r11, %clock_hi; mov.u32 r12, %globaltimer_hi; or.b32 r11, r11, r12;
    st.global.v4.u32 [o+32], {r8, r9, r10, r11}; ret; })");
  std::vector<uint32_t> expected;
  for (uint32_t thread = 0; thread < 128; ++thread) {
    const uint32_t upToLane = ~0U >> (31 - thread % 32);
    expected.insert(expected.end(), {thread / 32 % 2, target::findTarget(testedArchitecture())->maxWarpsPerSm,
                                     thread / 64, 132, upToLane, ~upToLane, 0xe31, 1, ~0U, ~0U, ~0U, 0});
  }
  for (const Run& run :
       module.run({.kernel = "k", .grid = {2}, .block = {64}, .arguments = {zeros<uint32_t>(expected.size())}})) {
    INFO(run.compiler);
    CHECK(run.buffer<uint32_t>(0) == expected);
  }
}

TEST_CASE("brkpt stops only the threads that reach it", "[special]") {
  const Compiled module(R"(.visible .entry k(.param .u64 out, .param .u32 stops) { .reg .b64 %out; .reg .b32 %r;
    .reg .pred %p; ld.param.u64 %out, [out]; ld.param.u32 %r, [stops]; setp.ne.u32 %p, %r, 0;
    st.global.u32 [%out], 1; @%p brkpt; st.global.u32 [%out+4], 2; ret; })");
  for (const uint32_t stops : {0, 1}) {
    for (const Run& run : module.runAllowingFaults({.kernel = "k", .arguments = {zeros<uint32_t>(2), scalar(stops)}})) {
      INFO(run.compiler);
      CHECK((run.outcome.fault && run.outcome.fault->kind == sim::FaultKind::Trap) == (stops != 0));
      CHECK(run.buffer<uint32_t>(0) == std::vector<uint32_t>{1, stops != 0 ? 0U : 2U});
    }
  }
}

}  // namespace
}  // namespace ptxng::test
