// The codec's contract. These tests need none of NVIDIA's programs; the expected words are ones that ptxas made.
#include "mercury/codec.h"

#include <catch2/catch.hpp>

namespace ptxng::mercury {
namespace {

using Kind = OperandKind;
using enum Mnemonic;

Operand r(uint8_t number) { return {.kind = Kind::Gpr, .reg = number}; }
Operand ur(uint8_t number) { return {.kind = Kind::UGpr, .reg = number}; }
Operand p(uint8_t number) { return {.kind = Kind::Pred, .reg = number}; }
Operand imm(int64_t value) { return {.kind = Kind::Imm, .value = value}; }
Operand target(int64_t address) { return {.kind = Kind::Target, .value = address}; }
Operand global(uint8_t base, int64_t offset) {
  return {.kind = Kind::Mem, .reg = base, .descriptor = 4, .value = offset};
}

Instruction make(Mnemonic mnemonic, Mods mods, std::initializer_list<Operand> defs,
                 std::initializer_list<Operand> uses) {
  Instruction instruction{.mnemonic = mnemonic, .mods = mods};
  for (const Operand& def : defs) instruction.addDef(def);
  for (const Operand& use : uses) instruction.addUse(use);
  return instruction;
}

Instruction throughBits(const Instruction& instruction, uint32_t address = 0) {
  INFO(describe(instruction));
  const Instruction decoded = decode(sm90Isa(), encode(sm90Isa(), instruction, address).value(), address).value();
  CHECK(sameMeaning(instruction, decoded));
  return decoded;
}

std::string text(const Instruction& instruction, uint32_t address = 0) {
  return print(sm90Isa(), throughBits(instruction, address), address);
}

/// With the control field that an instruction has by default.
Word word(uint64_t high, uint64_t low) { return {low, high | 0x000fe20000000000}; }

bool encodesAs(const Instruction& instruction, Word expected) { return encode(sm90Isa(), instruction, 0) == expected; }
bool refused(const Instruction& instruction) { return !encode(sm90Isa(), instruction, 0); }

TEST_CASE("omitted operands and unprinted bits are as ptxas sets them") {
  CHECK(encodesAs(make(IADD3, {}, {r(7)}, {r(13), imm(0xffffffe), r(kRZ)}), word(0x07ffe0ff, 0x0ffffffe0d077810)));
  CHECK(encodesAs(make(IMAD, {}, {r(2)}, {r(0), r(3), r(kRZ)}), word(0x078e02ff, 0x0000000300027224)));
  CHECK(encodesAs(make(LOP3, {Mod::LUT}, {r(6)}, {r(5), r(0), r(kRZ), imm(0x3c)}), word(0x078e3cff, 0x05067212)));
  CHECK(encodesAs(make(ISETP, {Mod::AND, Mod::U32, Mod::GT}, {p(1)}, {r(6), r(11)}), word(0x03f24070, 0xb0600720c)));
  CHECK(encodesAs(make(MOV, {}, {r(0)}, {imm(0x2a0)}), word(0xf00, 0x000002a000007802)));
  CHECK(encodesAs(make(LDG, {Mod::E, Mod::N64}, {r(6)}, {global(10, 0)}), word(0x0c1e1b00, 0x000000040a067981)));
  CHECK(encodesAs(make(VOTE, {Mod::ANY}, {p(0)}, {p(0)}), word(0x100, 0x0000000000ff7806)));
  CHECK(encodesAs(make(EXIT, {}, {}, {}), word(0x03800000, 0x794d)));
  CHECK(text(make(IADD3, {Mod::X}, {r(1)}, {r(2), r(3), r(kRZ), p(0)})) == "IADD3.X R1, R2, R3, RZ, P0, !PT");
  CHECK(text(make(BRA, {}, {}, {p(kPT), target(0x40)})) == "BRA 0x40");
}

TEST_CASE("the decoder gives widths, raw immediates and absolute targets") {
  const Instruction load = throughBits(make(LDG, {Mod::E, Mod::N128}, {r(8)}, {global(2, -16)}));
  CHECK(load.def(0).width == 4);
  CHECK(load.use(0).width == 2);
  CHECK(load.use(0).value == -16);
  CHECK(throughBits(make(STS, {Mod::N64}, {}, {{.kind = Kind::Mem, .reg = 3}, r(kRZ)})).use(1).width == 2);
  CHECK(throughBits(make(MOV, {}, {r(0)}, {imm(-2)})).use(0).value == 0xfffffffe);
  CHECK(throughBits(make(BRA, {}, {}, {target(0x20)}), 0x12340).use(0).value == 0x20);
  CHECK(text(make(BRX, {}, {}, {r(4)}), 0x340) == "BRX R4 -0x350");
  CHECK(text(make(HADD2, {}, {r(0)}, {r(1), imm(0x3c00c000)})) == "HADD2 R0, R1, 1, -2");
  CHECK(text(make(IMAD, {Mod::U32}, {r(0)}, {r(kRZ), r(kRZ), imm(5)})) == "IMAD.MOV.U32 R0, RZ, RZ, 0x5");
}

TEST_CASE("the order of modifiers matters only between those of one kind") {
  CHECK(text(make(FFMA, {Mod::SAT, Mod::RM, Mod::FTZ}, {r(0)}, {r(1), r(2), r(3)})) ==
        "FFMA.FTZ.RM.SAT R0, R1, R2, R3");
  const Instruction narrowing = make(F2F, {Mod::F32, Mod::F64}, {r(0)}, {r(2)});
  const Instruction widening = make(F2F, {Mod::F64, Mod::F32}, {r(0)}, {r(2)});
  CHECK(throughBits(narrowing).use(0).width == 2);
  CHECK(throughBits(widening).def(0).width == 2);
  CHECK(!sameMeaning(narrowing, throughBits(widening)));
  CHECK(text(make(IDP, {Mod::S8, Mod::U8, Mod::N4A}, {r(0)}, {r(1), r(2), r(3)})) == "IDP.4A.S8.U8 R0, R1, R2, R3");
}

TEST_CASE("the encoder refuses what does not fit") {
  CHECK(refused(make(MOV, {}, {r(0)}, {imm(int64_t{1} << 32)})));
  CHECK(refused(make(MOV, {}, {r(0)}, {imm(-0x80000001LL)})));
  CHECK(refused(make(LEA, {}, {r(0)}, {r(1), r(2), imm(32)})));
  CHECK(refused(make(LEA, {}, {r(0)}, {r(1), r(2), imm(-1)})));
  CHECK(refused(make(LDG, {Mod::E}, {r(0)}, {global(2, 0x800000)})));
  CHECK(refused(make(LDS, {}, {r(0)}, {global(2, 0)})));
  CHECK(refused(make(LDC, {}, {r(0)}, {{.kind = Kind::Const, .value = 0x10000}})));
  CHECK(refused(make(ULDC, {}, {ur(0)}, {{.kind = Kind::Const, .reg = 2}})));
  CHECK(refused(make(MOV, {}, {r(0)}, {ur(64)})));
  CHECK(refused(make(SEL, {}, {r(0)}, {r(1), r(2), p(8)})));
  CHECK(refused(make(BRA, {}, {}, {target(2)})));
  CHECK(refused(make(BAR, {Mod::SYNC}, {}, {r(1), r(2)})));
}

TEST_CASE("the encoder refuses what no form has") {
  CHECK(refused(make(FADD, {Mod::HI}, {r(0)}, {r(1), r(2)})));
  CHECK(refused(make(FADD, {Mod::RM, Mod::RP}, {r(0)}, {r(1), r(2)})));
  CHECK(refused(make(IMAD, {Mod::MOV}, {r(0)}, {r(kRZ), r(kRZ), r(1)})));
  CHECK(refused(make(ISETP, {Mod::AND}, {p(0)}, {r(1), r(2)})));
  CHECK(refused(make(SEL, {}, {r(0)}, {r(1), r(2)})));
  CHECK(refused(make(FADD, {}, {r(0)}, {imm(0), r(2)})));
  CHECK(refused(make(FADD, {}, {r(0), p(0)}, {r(1), r(2)})));
  CHECK(refused(make(FADD, {}, {r(0)}, {r(1), r(2), r(3)})));
  CHECK(refused(make(MOV, {}, {r(0)}, {{.kind = Kind::Gpr, .reg = 1, .negate = true}})));
  CHECK(refused(make(FADD, {}, {r(0)}, {r(1), {.kind = Kind::Imm, .negate = true}})));
  CHECK(refused(make(FADD, {}, {r(0)}, {r(1), {.kind = Kind::Gpr, .reg = 1, .selector = Selector::H1}})));
  CHECK(refused(make(POPC, {}, {r(0)}, {{.kind = Kind::Gpr, .reg = 1, .reuse = true}})));
  const Operand minus = {.kind = Kind::Gpr, .reg = 1, .negate = true};
  CHECK(refused(make(IADD3, {}, {r(0)}, {minus, minus, r(kRZ)})));
  CHECK(text(make(IADD3, {}, {r(0)}, {r(2), minus, minus})) == "IADD3 R0, R2, -R1, -R1");
  CHECK(refused(make(BSSY, {}, {}, {target(0x40)})));
  Instruction uniform = make(UMOV, {}, {ur(4)}, {imm(0)});
  uniform.guard = p(0);
  CHECK(refused(uniform));
}

TEST_CASE("the decoder refuses a bit that it cannot explain") {
  CHECK(decode(sm90Isa(), word(0, 0x7918), 0));
  CHECK(!decode(sm90Isa(), word(0, 0x17918), 0));
  CHECK(!decode(sm90Isa(), word(uint64_t{1} << 63, 0x7918), 0));
  CHECK(!decode(sm90Isa(), word(0, 0x7000), 0));
  CHECK(!decode(sm90Isa(), word(0x03f24c70, 0xb0600720c), 0));  // ISETP has no fourth way to combine.
}

TEST_CASE("sameMeaning notices each difference") {
  const Instruction asked = make(IADD3, {Mod::X}, {r(0), p(1)}, {r(1), imm(-1), r(3), p(2)});
  const Instruction decoded = throughBits(asked);
  const auto differs = [&](auto change) {
    Instruction other = decoded;
    change(other);
    return !sameMeaning(asked, other);
  };
  CHECK(differs([](Instruction& other) { other.mods = {}; }));
  CHECK(differs([](Instruction& other) { other.guard.invert = true; }));
  CHECK(differs([](Instruction& other) { other.control.waitMask = 1; }));
  CHECK(differs([](Instruction& other) { other.operands[1].reg = kPT; }));
  CHECK(differs([](Instruction& other) { other.operands[2].reg = 0; }));
  CHECK(differs([](Instruction& other) { other.operands[3].invert = true; }));
  CHECK(differs([](Instruction& other) { other.operands[4].value = 0xffff; }));
  CHECK(differs([](Instruction& other) { other.operands[7].reg = 0; }));
}

TEST_CASE("SUQUERY has its four layouts") {
  const Mods mods = {Mod::BA, Mod::N2D, Mod::COMP_STATUS};
  const uint64_t low = uint64_t{3} << 61 | 4 << 24 | 2 << 16 | 0x7000;
  const uint64_t high = 1 << (81 - 64) | 1 << (72 - 64);
  const auto at = [](uint64_t value, int bit) { return value << bit; };
  const Instruction threeNumbers = make(SUQUERY, mods, {r(2), p(1)}, {r(4), imm(0x11), imm(0x21), imm(0x81)});
  CHECK(encodesAs(threeNumbers, word(high, low | 0x7b3 | at(0x11, 54) | at(0x21, 40) | at(0x81, 46))));
  CHECK(text(threeNumbers) == "SUQUERY.BA.2D P1, R2, [R4], COMP_STATUS, 0x11, 0x21, 0x81");
  CHECK(encodesAs(make(SUQUERY, mods, {r(2), p(1)}, {r(4), r(9)}), word(high | 9, low | 0x9b3)));
  CHECK(encodesAs(make(SUQUERY, mods, {r(2), p(1)}, {r(4), imm(0x11), imm(0x2001)}),
                  word(high, low | 0xbb3 | at(0x11, 54) | at(0x2001, 40))));
  CHECK(encodesAs(make(SUQUERY, mods, {r(2), p(1)}, {r(4), ur(33), imm(0x81)}),
                  word(high | 1 << (91 - 64), low | 0xfb3 | at(33, 40) | at(0x81, 46))));
  CHECK(!decode(sm90Isa(), word(high, at(6, 61) | 0x79b3), 0));
}

TEST_CASE("special registers have names and numbers") {
  CHECK(findSpecialRegister(sm90Isa(), "SR_TID.X") == 33);
  CHECK(specialRegisterName(sm90Isa(), 136) == "SR_CgaCtaId");
  CHECK(specialRegisterName(sm90Isa(), 200).empty());
  CHECK(!findSpecialRegister(sm90Isa(), ""));
}

}  // namespace
}  // namespace ptxng::mercury
