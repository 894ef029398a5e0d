// Each rule on a few assembled instructions, once kept and once broken.
#include <algorithm>
#include <catch2/catch.hpp>
#include <functional>

#include "check/check.h"
#include "mercury/codec.h"
#include "target/timing.h"

namespace ptxng::check {
namespace {

using mercury::Control;
using mercury::Instruction;
using mercury::Mod;
using mercury::Operand;
using mercury::OperandKind;
using enum mercury::Mnemonic;
using Faults = std::vector<Fault>;

const target::Target& sm90() { return *target::findTarget("sm_90"); }

Operand r(uint8_t number) { return {.kind = OperandKind::Gpr, .reg = number}; }
Operand ur(uint8_t number) { return {.kind = OperandKind::UGpr, .reg = number}; }
Operand p(uint8_t number, bool invert = false) { return {.kind = OperandKind::Pred, .reg = number, .invert = invert}; }
Operand literal(int64_t value) { return {.kind = OperandKind::Imm, .value = value}; }
Operand line(int64_t index) { return {.kind = OperandKind::Target, .value = index * mercury::kInstructionBytes}; }
Operand at(uint8_t number) { return {.kind = OperandKind::Mem, .reg = number}; }
constexpr Operand kB0 = {.kind = OperandKind::Barrier, .reg = 0};

Instruction op(mercury::Mnemonic mnemonic, mercury::Mods mods, std::initializer_list<Operand> defs,
               std::initializer_list<Operand> uses, Control control = {.stall = 15, .yield = true}) {
  Instruction instruction;
  instruction.mnemonic = mnemonic;
  instruction.mods = mods;
  instruction.control = control;
  for (const Operand& def : defs) instruction.addDef(def);
  for (const Operand& use : uses) instruction.addUse(use);
  return instruction;
}
Instruction when(Operand guard, Instruction instruction) {
  instruction.guard = guard;
  return instruction;
}
Instruction copy(uint8_t to, uint8_t from, uint8_t waits = 0) {
  return op(MOV, {}, {r(to)}, {r(from)}, {.stall = 6, .waitMask = waits});
}
Instruction load(uint8_t to, uint8_t scoreboard) {
  return op(LDS, {}, {r(to)}, {at(9)}, {.stall = 2, .writeScoreboard = scoreboard});
}
Instruction jump(int64_t index) { return op(BRA, {}, {}, {line(index)}, {.stall = 5}); }
Instruction end() { return op(EXIT, {}, {}, {}); }

Faults faultsOf(const std::vector<Instruction>& program, const Options& options = {},
                const std::vector<cubin::IndirectBranch>& tables = {}) {
  std::vector<mercury::Word> words;
  for (const Instruction& instruction : program) {
    INFO(mercury::describe(instruction));
    const auto address = static_cast<uint32_t>(words.size() * mercury::kInstructionBytes);
    words.push_back(mercury::encode(sm90().isa(), instruction, address).value());
  }
  const cubin::Bytes bytes = {reinterpret_cast<const uint8_t*>(words.data()), words.size() * sizeof(mercury::Word)};
  Faults faults;
  for (const Finding& finding : checkCode(sm90(), {"test", bytes, 32, tables}, options))
    faults.push_back(finding.fault);
  return faults;
}

TEST_CASE("a distance is measured around a loop") {
  const auto loop = [](uint8_t stall) {
    return faultsOf({when(p(0), copy(2, 3)),
                     op(ISETP, {Mod::LT, Mod::AND}, {p(0)}, {r(4), r(5), p(7)}, {.stall = stall}), when(p(1), jump(0)),
                     end()});
  };
  CHECK(loop(8).empty());
  CHECK(loop(7) == Faults{Fault::ReadAfterWrite});
}

TEST_CASE("writes must follow earlier reads and writes") {
  const auto before = [](uint8_t to, uint8_t stall) {
    return faultsOf({op(MOV, {}, {r(2)}, {r(3)}, {.stall = stall}), load(to, 0), end()});
  };
  CHECK(before(2, 6).empty());
  CHECK(before(2, 5) == Faults{Fault::WriteAfterWrite});
  CHECK(before(3, 2).empty());
  CHECK(before(3, 1) == Faults{Fault::WriteAfterRead});
}

TEST_CASE("a wait must lie on every path") {
  CHECK(faultsOf({load(2, 3), when(p(0), jump(3)), copy(4, 5), copy(6, 2, 0b1000), end()}).empty());
  CHECK(faultsOf({load(2, 3), when(p(0), jump(3)), copy(4, 5, 0b1000), copy(6, 2), end()}) ==
        Faults{Fault::MissingWait});
  CHECK(faultsOf({load(2, 3), copy(9, 5), end()}) == Faults{Fault::MissingWait});
}

TEST_CASE("lanes with opposite guards do not conflict until the predicate changes") {
  const Instruction change = op(ISETP, {Mod::LT, Mod::AND}, {p(0)}, {r(4), r(5), p(7)});
  CHECK(faultsOf({when(p(0), load(2, 0)), when(p(0, true), copy(2, 3)), end()}).empty());
  CHECK(faultsOf({when(p(0), load(2, 0)), change, when(p(0, true), copy(2, 3)), end()}) == Faults{Fault::MissingWait});
}

TEST_CASE("a wait for a later result of one queue covers an earlier one") {
  const Instruction untracked = load(2, Control::kNoScoreboard);
  CHECK(faultsOf({untracked, load(3, 0), copy(4, 2, 1), end()}).empty());
  CHECK(faultsOf({load(3, 0), untracked, copy(4, 2, 1), end()}) == Faults{Fault::MissingWait});
}

TEST_CASE("a queue's order stands in only for a missing scoreboard, and only within a block") {
  const Instruction untracked = load(2, Control::kNoScoreboard);
  CHECK(faultsOf({load(2, 1), load(3, 0), copy(4, 2, 1), end()}) == Faults{Fault::MissingWait});
  CHECK(faultsOf({untracked, jump(2), load(3, 0), copy(4, 2, 1), end()}) == Faults{Fault::MissingWait});
  CHECK(faultsOf({load(2, 1), load(2, 0), end()}).empty());
  CHECK(faultsOf({load(2, 1), jump(2), load(2, 0), end()}) == Faults{Fault::MissingWait});
}

TEST_CASE("nothing is in flight at the ends of a collective region") {
  const auto closing = [](uint8_t waits) {
    return faultsOf({load(2, 0), op(ENDCOLLECTIVE, {}, {}, {}, {.waitMask = waits}), end()});
  };
  CHECK(closing(1).empty());
  CHECK(closing(0) == Faults{Fault::MissingWait});
}

TEST_CASE("results that come at no fixed time need a scoreboard") {
  const Operand lane = {.kind = OperandKind::Special,
                        .value = *mercury::findSpecialRegister(sm90().isa(), "SR_LANEID")};
  Instruction late = GENERATE_COPY(op(POPC, {}, {r(2)}, {r(3)}), op(FLO, {Mod::U32}, {r(2)}, {r(3)}),
                                   op(S2R, {}, {r(2)}, {lane}), op(F2F, {Mod::F16, Mod::F32}, {r(2)}, {r(3)}));
  CHECK(faultsOf({late, copy(4, 2), end()}) == Faults{Fault::MissingWait});
  late.control.writeScoreboard = 0;
  CHECK(faultsOf({late, copy(4, 2, 1), end()}).empty());
}

TEST_CASE("each class of instruction keeps its own distance") {
  const Operand address = {.kind = OperandKind::Mem, .reg = 4, .width = 2, .descriptor = 4};
  const Instruction sum = op(HADD2, {}, {r(4)}, {r(4), r(3)});
  const Instruction product = op(HMMA, {Mod::N16816, Mod::F32}, {r(4)}, {r(8), r(12), r(4)});
  const auto [first, second, cycles] = GENERATE_COPY(table<Instruction, Instruction, int>({
      {copy(4, 3), op(LDG, {Mod::E}, {r(2)}, {address}, {.writeScoreboard = 0}), 5},
      {sum, sum, 4},
      {sum, op(HSETP2, {Mod::LT, Mod::AND}, {p(0)}, {r(4), r(3), p(7)}), 5},
      {op(HMNMX2, {}, {r(4)}, {r(2), r(3), p(7)}), sum, 5},
      {product, copy(2, 4), 24},
  }));
  const auto apart = [&first = first, &second = second](int distance) {
    Instruction writer = first;
    writer.control = {.stall = static_cast<uint8_t>(distance / 2), .yield = true};
    return faultsOf({writer,
                     op(NOP, {}, {}, {}, {.stall = static_cast<uint8_t>(distance - distance / 2), .yield = true}),
                     second, end()});
  };
  CHECK(apart(cycles).empty());
  CHECK(apart(cycles - 1) == Faults{Fault::ReadAfterWrite});
}

TEST_CASE("vectors, accumulators and constant loads must be aligned") {
  const Faults misaligned = {Fault::Alignment};
  CHECK(faultsOf({op(LDS, {Mod::N128}, {r(25)}, {at(9)}), end()}) == misaligned);
  CHECK(faultsOf({op(HMMA, {Mod::N16816, Mod::F32}, {r(6)}, {r(12), r(16), r(20)}), end()}) == misaligned);
  const auto pairAt = [](int64_t offset) {
    return faultsOf({op(ULDC, {Mod::N64}, {ur(6)}, {{.kind = OperandKind::Const, .value = offset}}), end()});
  };
  CHECK(pairAt(0x218).empty());
  CHECK(pairAt(0x214) == misaligned);
}

TEST_CASE("a guarded call counts as long as a branch") {
  const auto calling = [](uint8_t stall) {
    return faultsOf({op(DADD, {}, {r(2)}, {r(4), r(6)}, {.stall = stall, .yield = true}),
                     when(p(0), op(CALL, {Mod::REL, Mod::NOINC}, {}, {line(3)}, {.stall = 1})), end(), copy(8, 2),
                     end()});
  };
  CHECK(std::ranges::count(calling(5), Fault::ReadAfterWrite) == 0);
  CHECK(std::ranges::count(calling(4), Fault::ReadAfterWrite) == 1);
}

TEST_CASE("strictly, a BSSY points past its BSYNC, and a branch keeps its distance from it") {
  const auto after = [](uint8_t stall) {
    return faultsOf({op(BSSY, {}, {kB0}, {line(3)}, {.stall = stall}), jump(2), op(BSYNC, {}, {}, {kB0}), end()},
                    {.strict = true});
  };
  CHECK(after(4).empty());
  CHECK(after(3) == Faults{Fault::ReadAfterWrite});
  CHECK(faultsOf({op(BSSY, {}, {kB0}, {line(1)}), op(BSYNC, {}, {}, {kB0}), end()}, {.strict = true}) ==
        Faults{Fault::ControlFlow});
}

TEST_CASE("strictly, an acquire and a bulk copy are waited for") {
  const Operand address = {.kind = OperandKind::Mem, .reg = 4, .width = 2, .descriptor = 4};
  const auto acquire = [&](uint8_t waits) {
    return faultsOf({op(LDG, {Mod::E, Mod::STRONG, Mod::GPU}, {r(2)}, {address}, {.stall = 2, .writeScoreboard = 0}),
                     op(CCTL, {Mod::IVALL}, {}, {}, {.waitMask = waits}), end()},
                    {.strict = true});
  };
  CHECK(acquire(1).empty());
  CHECK(acquire(0) == Faults{Fault::MissingWait});
  const auto store = [](uint8_t waits) {
    return faultsOf({op(UTMASTG, {Mod::N1D}, {}, {ur(8), ur(6)}, {.stall = 2, .readScoreboard = 0}),
                     op(EXIT, {}, {}, {}, {.stall = 5, .waitMask = waits})},
                    {.strict = true});
  };
  CHECK(store(1).empty());
  CHECK(store(0) == Faults{Fault::MissingWait});
}

TEST_CASE("on request, only what ptxas was seen to emit passes") {
  const Options seen = {.seenFormsOnly = true};
  CHECK(faultsOf({copy(2, 3), end()}, seen).empty());
  CHECK(faultsOf({op(ISETP, {Mod::T, Mod::XOR}, {p(0)}, {r(4), r(5), p(7)}), end()}, seen) ==
        Faults{Fault::UnseenForm});
  CHECK(faultsOf({op(UMOV, {}, {ur(2)}, {literal(1)}), end()}, seen) == Faults{Fault::UnseenForm});
}

TEST_CASE("hazards pass through calls, and return only to their own caller") {
  const auto call = [](int64_t index) { return op(CALL, {Mod::REL, Mod::NOINC}, {}, {line(index)}); };
  const Instruction back = op(RET, {Mod::REL, Mod::NODEC}, {}, {r(20), line(0)});
  CHECK(faultsOf({call(6), copy(4, 2), load(2, 0), call(6), copy(4, 2, 1), end(), back}).empty());
  CHECK(faultsOf({load(2, 0), call(4), copy(4, 2), end(), back}) == Faults{Fault::MissingWait});
  CHECK(faultsOf({call(3), copy(4, 2), end(), load(2, 0), back}) == Faults{Fault::MissingWait});
}

TEST_CASE("hazards pass through jump tables") {
  const std::vector<Instruction> program = {load(2, 0), op(BRX, {}, {}, {r(4), line(0)}), end(), copy(6, 2), end()};
  CHECK(faultsOf(program, {}, {{0x10, {0x20}}}).empty());
  CHECK(faultsOf(program, {}, {{0x10, {0x20, 0x30}}}) == Faults{Fault::MissingWait});
  CHECK(faultsOf(program) == Faults{Fault::ControlFlow});
}

TEST_CASE("control fields must be ones that the chip has") {
  const Faults illegal = {Fault::ControlField};
  CHECK(faultsOf({op(MOV, {}, {r(2)}, {r(3)}, {.stall = 4, .writeScoreboard = 0}), end()}) == illegal);
  CHECK(faultsOf({op(LDS, {}, {r(2)}, {at(9)}, {.stall = 1, .writeScoreboard = 0}), copy(3, 2, 1), end()}) == illegal);
  CHECK(faultsOf({op(BRA, {}, {}, {line(1)}, {.stall = 4}), end()}) == illegal);
  CHECK(faultsOf({op(MOV, {}, {r(2)}, {r(3)}, {.stall = 15, .yield = false}), end()}) == illegal);
  CHECK(faultsOf({load(2, 6), end()}) == illegal);
  CHECK(faultsOf({op(BMOV, {Mod::N32}, {kB0}, {r(3)}, {.stall = 5, .writeScoreboard = 0}), end()}) == illegal);
  const Instruction barrier = op(BAR, {Mod::SYNC, Mod::DEFER_BLOCKING}, {}, {literal(0)}, {.stall = 1});
  CHECK(faultsOf({barrier, copy(3, 4), load(2, 0), end()}).empty());
  CHECK(faultsOf({barrier, load(2, 0), end()}) == illegal);
}

TEST_CASE("code must stay within its section, and decode") {
  CHECK(faultsOf({copy(2, 3)}) == Faults{Fault::ControlFlow});
  CHECK(faultsOf({jump(9), end()}) == Faults{Fault::ControlFlow});
  const std::vector<uint8_t> zeros(mercury::kInstructionBytes);
  CHECK(checkCode(sm90(), {"test", zeros, 32}).at(0).fault == Fault::Undecodable);
}

TEST_CASE("a reused source must still be current") {
  const auto square = [](uint8_t to) {
    Operand kept = r(2);
    kept.reuse = true;
    return op(FFMA, {}, {r(to)}, {kept, r(3), r(4)}, {.stall = 4});
  };
  const Instruction reader = op(FFMA, {}, {r(6)}, {r(2), r(3), r(4)});
  CHECK(faultsOf({square(5), reader, end()}, {.strict = true}).empty());
  CHECK(faultsOf({square(2), reader, end()}) == Faults{Fault::Reuse});
  CHECK(faultsOf({square(5), end()}, {.strict = true}) == Faults{Fault::Reuse});
}

TEST_CASE("strictly, uniform registers are written only where the warp is together") {
  const auto branchOn = [](std::string_view special, bool afterJoin, bool strict) {
    const Operand source = {.kind = OperandKind::Special,
                            .value = *mercury::findSpecialRegister(sm90().isa(), special)};
    const Instruction write = op(UMOV, {}, {ur(6)}, {literal(1)});
    return faultsOf({op(S2R, {}, {r(2)}, {source}, {.stall = 2, .writeScoreboard = 0}), copy(3, 2, 1),
                     op(ISETP, {Mod::LT, Mod::AND}, {p(0)}, {r(3), literal(4), p(7)}), op(BSSY, {}, {kB0}, {line(7)}),
                     when(p(0), jump(6)), afterJoin ? copy(4, 5) : write, op(BSYNC, {}, {}, {kB0}), write, end()},
                    {.strict = strict});
  };
  CHECK(branchOn("SR_TID.X", false, true) == Faults{Fault::DivergentUniformWrite});
  CHECK(branchOn("SR_TID.X", false, false).empty());
  CHECK(branchOn("SR_TID.X", true, true).empty());
  CHECK(branchOn("SR_CTAID.X", false, true).empty());
}

TEST_CASE("a copy for the lanes that take a branch does not reach those that stay") {
  const Operand tid = {.kind = OperandKind::Special, .value = *mercury::findSpecialRegister(sm90().isa(), "SR_TID.X")};
  const Instruction move = GENERATE(copy(3, 2), op(IMAD, {Mod::U32}, {r(3)}, {r(mercury::kRZ), r(mercury::kRZ), r(2)}));
  const auto leavingOn = [&](const Operand& guard) {
    return faultsOf(
        {op(S2R, {}, {r(2)}, {tid}, {.stall = 2, .writeScoreboard = 0}), copy(3, 4, 1), when(p(1), move),
         when(guard, jump(9)), op(ISETP, {Mod::LT, Mod::AND}, {p(0)}, {r(3), literal(4), p(7)}), when(p(0), jump(9)),
         op(UMOV, {}, {ur(6)}, {literal(1)}), jump(8), op(MOV, {}, {r(6)}, {ur(6)}), end()},
        {.strict = true});
  };
  CHECK(leavingOn(p(1)).empty());
  CHECK(leavingOn(p(2)) == Faults{Fault::DivergentUniformWrite});
}

TEST_CASE("a copy for the lanes that take a branch varies there only as its source does") {
  const Operand tid = {.kind = OperandKind::Special, .value = *mercury::findSpecialRegister(sm90().isa(), "SR_TID.X")};
  const auto copying = [&](uint8_t source) {
    return faultsOf(
        {op(S2R, {}, {r(2)}, {tid}, {.stall = 2, .writeScoreboard = 0}),
         op(ISETP, {Mod::LT, Mod::AND}, {p(1)}, {r(2), literal(4), p(7)}, {.stall = 15, .yield = true, .waitMask = 1}),
         op(BSSY, {}, {kB0}, {line(7)}), when(p(1), copy(3, source)), when(p(1), jump(6)), copy(3, 4),
         op(BSYNC, {}, {}, {kB0}), op(ISETP, {Mod::LT, Mod::AND}, {p(0)}, {r(3), literal(4), p(7)}),
         when(p(0), jump(12)), op(UMOV, {}, {ur(6)}, {literal(1)}), jump(11), op(MOV, {}, {r(6)}, {ur(6)}), end()},
        {.strict = true});
  };
  CHECK(copying(4).empty());
  CHECK(copying(2) == Faults{Fault::DivergentUniformWrite});
}

TEST_CASE("strictly, a split warp may use a uniform register that it reads before anything can switch paths") {
  const auto staged = [](const Instruction& between) {
    const Operand tid = {.kind = OperandKind::Special,
                         .value = *mercury::findSpecialRegister(sm90().isa(), "SR_TID.X")};
    return faultsOf({op(S2R, {}, {r(2)}, {tid}, {.stall = 2, .writeScoreboard = 0}), copy(3, 2, 1),
                     op(ISETP, {Mod::LT, Mod::AND}, {p(0)}, {r(3), literal(4), p(7)}), when(p(0), jump(7)),
                     op(UMOV, {}, {ur(48)}, {literal(1)}), between, op(MOV, {}, {r(6)}, {ur(48)}), end()},
                    {.strict = true});
  };
  CHECK(staged(copy(4, 5)).empty());
  CHECK(staged(op(YIELD, {}, {}, {})) == Faults{Fault::DivergentUniformWrite});
}

TEST_CASE("strictly, an asynchronous copy keeps three idle loads from a shared load") {
  const auto spacedBy = [](size_t count) {
    std::vector<Instruction> program(count, when(p(7, true), op(LDS, {}, {r(mercury::kRZ)}, {at(mercury::kRZ)})));
    program.insert(program.begin(), load(2, 1));
    const Operand source = {.kind = OperandKind::Mem, .reg = 4, .width = 2, .descriptor = 4};
    program.insert(program.end(), {op(LDGSTS, {Mod::E}, {}, {at(9), source}), end()});
    return faultsOf(program, {.strict = true});
  };
  CHECK(spacedBy(3).empty());
  CHECK(spacedBy(2) == Faults{Fault::MissingWait});
}

TEST_CASE("our own code keeps at least what the model requires") {
  const target::TimingModel& model = sm90().timing();
  for (size_t row = 0; row < target::Distances::kRows; ++row) {
    CHECK(std::ranges::equal(model.distances.cycles[row], model.required.cycles[row], std::greater_equal<>()));
    CHECK(model.distances.horizons[row] < target::kDrainCycles);
  }
}

}  // namespace
}  // namespace ptxng::check
