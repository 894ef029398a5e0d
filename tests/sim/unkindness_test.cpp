// Each way in which the emulator is unkind, shown on code that is right until one thing is changed.
#include <algorithm>
#include <bit>
#include <catch2/catch.hpp>
#include <cmath>
#include <set>

#include "common/environment.h"
#include "sim/specimen.h"

namespace ptxng::test {
namespace {

using Catch::Contains;
using mercury::Instruction;
using sim::FaultKind;

constexpr std::string_view kIncrement = "ld.global.u32 a, [own]; add.u32 a, a, 77; st.global.u32 [own], a;";

/// Lanes leave a loop at different times, and then read their neighbour's result.
constexpr std::string_view kLoopThenShuffle = R"(
  mov.u32 a, 0; mov.u32 b, tid;
  loop: .pragma "nounroll"; mad.lo.u32 a, a, 3, 1; setp.ne.u32 p, b, 0; sub.u32 b, b, 1; @p bra loop;
  shfl.sync.bfly.b32 a, a, 1, 31, -1; st.global.u32 [own], a;)";

void checkFault(const sim::Outcome& outcome, FaultKind kind, const std::string& text) {
  const sim::Fault fault = outcome.fault.value_or(sim::Fault{.message = "no fault"});
  CHECK_THAT(fault.message, Contains(text));
  CHECK(spelling(fault.kind) == spelling(kind));
}

void dropWaits(Instruction& instruction) { instruction.control.waitMask = 0; }

}  // namespace

TEST_CASE("registers, shared memory and stacks start as garbage") {
  if (!haveNvidiaTool("ptxas")) return;
  const auto dependsOnGarbage = [](const Specimen& specimen) {
    return specimen.words() != specimen.words(32, 0, {.garbageSeed = 2});
  };
  CHECK_FALSE(dependsOnGarbage(Specimen(kIncrement)));
  const auto storeUnwritten = [](Instruction& store) { store.uses()[1].reg = 30; };
  CHECK(dependsOnGarbage(Specimen(kIncrement).declareRegisters(32).edit("STG", storeUnwritten)));
  CHECK(dependsOnGarbage(Specimen(".shared .u32 s; ld.volatile.shared.u32 a, [s]; st.global.u32 [own], a;")));
  CHECK(dependsOnGarbage(Specimen(
      ".local .u32 s[4]; mov.u64 w, s; mad.wide.u32 w, n, 4, w; ld.local.u32 a, [w]; st.global.u32 [own], a;", "-O0")));
}

TEST_CASE("a register may not be touched before its scoreboard is waited for") {
  if (!haveNvidiaTool("ptxas")) return;
  CHECK(Specimen(kIncrement).words()[31] == 77);
  checkFault(Specimen(kIncrement).edit("0x4d", dropWaits).run(), FaultKind::Hazard, "is read with no wait for the LDG");

  Specimen stores(
      R"(loop: .pragma "nounroll"; st.volatile.global.u32 [own], n; mad.lo.u32 n, n, tid, 1; add.u64 own, own, 4;
                     sub.u64 w, own, base; setp.lt.u64 p, w, 200; @p bra loop;)");
  CHECK_FALSE(stores.run().fault);
  stores.edit("STG", [](Instruction& store) { store.control.readScoreboard = mercury::Control::kNoScoreboard; });
  checkFault(stores.run(), FaultKind::Hazard, "is written with no wait for the STG");
}

TEST_CASE("a fault names the kernel, the address, the instruction and the thread") {
  if (!haveNvidiaTool("ptxas")) return;
  const sim::Outcome outcome = Specimen(kIncrement).run(65);
  CHECK_THAT(outcome.fault.value_or(sim::Fault{}).message,
             Catch::Matches("k: bad address: 0x00.0 `LDG.E .*`, block 0, thread 64: .* at offset 256 of argument 0.*"));
}

TEST_CASE("split lanes rejoin only where the code says") {
  if (!haveNvidiaTool("ptxas")) return;
  Specimen specimen(kLoopThenShuffle);
  CHECK(specimen.words()[0] == 4);
  checkFault(specimen.remove("BSYNC").run(), FaultKind::AbsentLane, "is on another path");
  checkFault(Specimen(kLoopThenShuffle).remove("BSSY").run(), FaultKind::BadCode, "no BSSY");

  Specimen barrier(std::string(kLoopThenShuffle.substr(0, kLoopThenShuffle.find("shfl"))) +
                   "bar.sync 0; st.global.u32 [own], a;");
  CHECK(barrier.words(64)[1] == 4);
  checkFault(barrier.remove("BSYNC").run(64), FaultKind::AbsentLane, "reach a barrier apart");
}

TEST_CASE("the seed orders warps and divergent paths") {
  if (!haveNvidiaTool("ptxas")) return;
  const auto winners = [](const Specimen& race, uint32_t threads) {
    std::set<uint32_t> seen;
    for (uint64_t seed = 0; seed < 24; ++seed) seen.insert(race.words(threads, 0, {.seed = seed})[0]);
    CHECK(race.words(threads, 0, {.seed = 9}) == race.words(threads, 0, {.seed = 9}));
    return seen;
  };
  CHECK(winners(Specimen("shr.u32 a, tid, 5; st.global.u32 [base], a;"), 64) == std::set<uint32_t>{0, 1});
  const Specimen paths(
      "setp.lt.u32 p, tid, 16; @p bra low; st.global.u32 [base], 1; ret; low: st.global.u32 [base], 2;", "-O0");
  CHECK(winners(paths, 32) == std::set<uint32_t>{1, 2});
}

TEST_CASE("divergent paths share their uniform registers") {
  if (!haveNvidiaTool("ptxas")) return;
  // Each side keeps its constant in a register of its own, until the edits move both to one uniform register.
  Specimen paths(
      R"(setp.lt.u32 p, tid, 16; @p bra low; st.global.u32 [own+128], 0x111; nanosleep.u32 1; add.u32 b, tid, 0x333; st.global.u32 [own], b; ret;
                    low: st.global.u32 [own+128], 0x222; nanosleep.u32 1; add.u32 b, tid, 0x333; st.global.u32 [own], b;)",
      "-O0");
  static constexpr mercury::Operand kUniform = {.kind = mercury::OperandKind::UGpr, .reg = 20};
  for (const std::string_view constant : {"0x111", "0x222"}) {
    paths.edit(constant, [](Instruction& move) {
      move.mnemonic = mercury::Mnemonic::UMOV;
      move.guard.kind = mercury::OperandKind::UPred;
      move.operands[0] = kUniform;
    });
  }
  paths.edit("0x333", [](Instruction& add) { add.uses()[1] = kUniform; });
  std::set<uint32_t> seen;
  for (uint64_t seed = 0; seed < 400; ++seed) seen.insert(paths.words(32, 0, {.seed = seed})[0]);
  CHECK(seen == std::set<uint32_t>{0x111, 0x222});
}

TEST_CASE("accesses must be aligned and in bounds") {
  if (!haveNvidiaTool("ptxas")) return;
  const Specimen global("cvt.u64.u32 w, n; add.u64 w, w, base; st.global.u32 [w], 1;");
  CHECK(global.words(1, 252)[63] == 1);
  checkFault(global.run(1, 2), FaultKind::BadAddress, "misaligned");
  checkFault(global.run(1, 256), FaultKind::BadAddress, "argument 0, which has 256 bytes");

  const Specimen shared(".shared .u32 s[4]; mov.u32 a, s; add.u32 a, a, n; st.volatile.shared.u32 [a], 1;");
  CHECK_FALSE(shared.run(1, 12).fault);
  checkFault(shared.run(1, 16), FaultKind::OutsideShared, "0x410");
  checkFault(shared.run(1, -4U), FaultKind::OutsideShared, "0x3fc");

  const Specimen local(".local .u32 s[4]; mov.u64 w, s; mad.wide.u32 w, n, 4, w; st.local.u32 [w], 1;", "-O0");
  CHECK_FALSE(local.run(1, 3).fault);
  checkFault(local.run(1, 4), FaultKind::OutsideFrame, "STL");

  const Specimen variable("mov.u64 w, counter; mad.wide.u32 w, n, 4, w; ld.global.u32 a, [w]; st.global.u32 [own], a;");
  CHECK(variable.words()[0] == 5);
  checkFault(variable.run(1, 1), FaultKind::BadAddress, "variable counter");

  checkFault(Specimen(kIncrement).remove("c[0x0][0x208]").run(), FaultKind::BadAddress, "not the descriptor");
}

TEST_CASE("the declared register count is enforced") {
  if (!haveNvidiaTool("ptxas")) return;
  checkFault(Specimen(kIncrement).declareRegisters(-1).run(), FaultKind::BadCode, "out of range");
  checkFault(Specimen(kIncrement).declareRegisters(64).run(1024), FaultKind::BadLaunch, "do not fit on an SM");
  const auto misalign = [](Instruction& load) { load.uses()[0].reg |= 1; };
  checkFault(Specimen(kIncrement).edit("LDG", misalign).run(), FaultKind::BadCode, "misaligned");
}

TEST_CASE("a launch that cannot finish is reported") {
  if (!haveNvidiaTool("ptxas")) return;
  const Specimen spin("loop: ld.volatile.global.u32 a, [base]; setp.eq.u32 p, a, n; @p bra loop;");
  CHECK_FALSE(spin.run(32, 1).fault);
  checkFault(spin.run(32, 0, {.stepBudget = 1000}), FaultKind::StepBudget, "after 1000 instructions");
  const Specimen barrier("bar.sync 1, 64;");
  CHECK_FALSE(barrier.run(64).fault);
  checkFault(barrier.run(32), FaultKind::Deadlock, "BAR.SYNC");
  checkFault(Specimen("trap;").run(), FaultKind::Trap, "BPT.TRAP");
}

TEST_CASE("a lock holder gets past lanes that spin for its lock") {
  if (!haveNvidiaTool("ptxas")) return;
  const Specimen lock(R"(loop: atom.global.cas.b32 a, [base], 0, 1; setp.ne.u32 p, a, 0; @p bra loop;
    ld.volatile.global.u32 b, [base+4]; add.u32 b, b, 1; st.volatile.global.u32 [base+4], b; atom.global.exch.b32 a, [base], 0;)");
  CHECK(lock.words(64)[1] == 64);
  CHECK(lock.words(64, 0, {.fixedSchedule = true})[1] == 64);
}

TEST_CASE("what is not modelled is an error") {
  if (!haveNvidiaTool("ptxas")) return;
  checkFault(unmodelledSpecimen().run(), FaultKind::Unmodelled, "special register");
  Specimen product("ld.global.f32 a, [own]; mul.f32 a, a, a; st.global.f32 [own], a;");
  CHECK_FALSE(product.run().fault);
  product.edit("FMUL", [](Instruction& multiply) { multiply.mods.add(mercury::Mod::FMZ); });
  checkFault(product.run(), FaultKind::Unmodelled, "the modifier .FMZ");
  checkFault(Specimen(kIncrement).edit("c[0x0][0x28]", [](Instruction& load) { load.uses()[0].value = 0x1f0; }).run(),
             FaultKind::Unmodelled, "c[0x0][0x1f0]");
}

TEST_CASE("MUFU can be pushed to either end of its bound") {
  if (!haveNvidiaTool("ptxas")) return;
  const Specimen reciprocal(
      "add.u32 a, tid, 33; cvt.rn.f32.u32 a, a; rcp.approx.ftz.f32 a, a; st.global.f32 [own], a;");
  const auto results = [&](sim::MufuMode mode) { return reciprocal.words(31, 0, {.mufu = mode}); };
  const auto nearest = results(sim::MufuMode::Nearest), low = results(sim::MufuMode::Low),
             high = results(sim::MufuMode::High);
  for (uint32_t i = 0; i < 31; ++i) {
    CHECK(std::bit_cast<float>(nearest[i]) == 1.0F / static_cast<float>(i + 33));
    CHECK(std::bit_cast<float>(low[i]) < 1.0 / (i + 33));
    CHECK(std::bit_cast<float>(high[i]) > 1.0 / (i + 33));
    CHECK(high[i] == low[i] + 1);
  }
  CHECK(results(sim::MufuMode::Mixed) != low);
  CHECK(results(sim::MufuMode::Mixed) != high);
}

TEST_CASE("instructions are warp issues, and a wait costs cycles") {
  if (!haveNvidiaTool("ptxas")) return;
  const sim::RunOptions fixed = {.fixedSchedule = true};
  Specimen specimen(kIncrement);
  const sim::Outcome one = specimen.run(1, 0, fixed);
  CHECK(specimen.run(32, 0, fixed).instructions == one.instructions);
  CHECK(specimen.run(33, 0, fixed).instructions == 2 * one.instructions);
  const sim::Outcome withoutLoad = specimen.remove("LDG").run(1, 0, fixed);
  CHECK(withoutLoad.instructions == one.instructions);
  CHECK(withoutLoad.cycles + 100 < one.cycles);
}

}  // namespace ptxng::test
