#include <fmt/format.h>

#include <catch2/catch.hpp>
#include <thread>

#include "parsed.h"

namespace ptxng::ptx {
namespace {

/// The text stands on line 5.
Parsed parseKernel(const std::string& text) {
  return Parsed(std::string(kTestHeader) +
                ".file 1 \"a.cu\" .global .u32 g[8]; .func (.param .b32 out) fn(.param .b32 in); .func none(); .entry "
                "k(.param .u64 kp) { "
                ".reg .pred p, q; .reg .b16 h; .reg .b32 r, %r<9>; .reg .f32 f; .reg .b64 d; .reg .v4 .b32 v;\n" +
                text + "\n}");
}

/// The recursion is as deep as lists nest: twice at most.
std::string show(const Body& body, const Operand& operand) {
  constexpr std::string_view kBases[] = {"", "R", "module", "body", "parameter", "result", "function"};
  const std::string base = fmt::format("{}{}", kBases[static_cast<size_t>(operand.base)], operand.index);
  switch (operand.kind) {
    case OperandKind::Register:
      return (operand.negated ? "!" : "") + base +
             (operand.value != 0 ? fmt::format(".{:x}", operand.selector().digits) : "");
    case OperandKind::Immediate:
      return fmt::format("{:#x}", operand.bits());
    case OperandKind::Sink:
      return "_";
    case OperandKind::Special:
      return fmt::format("{}:{}", nameOf(operand.special()), operand.value);
    case OperandKind::Symbol:
      return fmt::format("{}{:+}", base, operand.value);
    case OperandKind::Address:
      return fmt::format("[{}{:+}]", base, operand.value);
    case OperandKind::Label:
      return fmt::format("@{}", body.labels[operand.label()].position);
    default:
      break;
  }
  if (operand.kind > OperandKind::Tuple) return "list";
  std::vector<std::string> parts;
  for (const Operand& element : body.elements(operand)) parts.push_back(show(body, element));
  return fmt::format("({})", fmt::join(parts, " "));
}

/// Registers are numbered by first mention, and a label is shown as the index of its place.
std::string show(const Body& body) {
  std::vector<std::string> lines;
  for (const Instr& instr : body.instrs) {
    std::string& line = lines.emplace_back(nameOf(instr.opcode));
    for (const Operand& operand : body.operands(instr)) line += " " + show(body, operand);
  }
  return fmt::format("{}", fmt::join(lines, "; "));
}

std::string showKernel(const std::string& text) {
  const Parsed parsed = parseKernel(text);
  return parsed.diagnostics.failed() ? parsed.messages() : show(parsed.bodies.at(0));
}

}  // namespace

TEST_CASE("a spelling gives opcode, types, spaces and modifiers") {
  const Parsed parsed = parseKernel(R"(.loc 1 20 3
    @!q cp.async.cg.shared::cta.global.L2::128B [r], [d], 16;
    ld.global .nc.v2.s16 {r, %r1}, [d];
    mma.sync.aligned.m8n8k4.col.row.f32.f16.f16.f16 {f,f,f,f,f,f,f,f}, {r,r}, {r,r}, {r,r,r,r};)");
  REQUIRE_THAT(parsed.messages(), Catch::Equals(""));
  const Body& body = parsed.bodies.at(0);
  const Instr& copy = body.instrs.at(0);
  CHECK((copy.opcode == Opcode::CpAsync && copy.space(0) == Space::Shared && copy.space(1) == Space::Global));
  CHECK((copy.has(Mod::L2Prefetch128) && copy.which({Mod::Ca, Mod::Cg}) == Mod::Cg && copy.line == 6));
  CHECK((copy.guardNegated && body.registers[copy.guard].name == "q" && body.locations[copy.loc].line == 20));
  const Instr& load = body.instrs.at(1);
  CHECK((load.vectorSize == 2 && load.type() == Type::S16 && load.has(Mod::Nc) && !load.guard.valid()));
  CHECK(body.typeOf(body.elements(body.operands(load)[0])[1].reg()) == Type::B32);
  const Instr& mma = body.instrs.at(2);
  CHECK(
      (mma.mods()[2] == Mod::Col && mma.mods()[3] == Mod::Row && mma.type(0) == Type::F32 && mma.type(3) == Type::F16));
  CHECK((mma.spelling->m == 8 && mma.spelling->n == 8 && mma.spelling->k == 4));
}

TEST_CASE("operands are resolved") {
  const auto [text, expected] = GENERATE(table<std::string, std::string>({
      {"add.u32 %r8, %r08, %r0;", "add R0 R0 R1"},
      {"mov.b32 r, v.z; mov.v4.b32 v, {r, r, v.r, 1};", "mov R0 R3; mov (R1 R2 R3 R4) (R0 R0 R1 0x1)"},
      {"setp.lt.and.s32 p|q, r, r, !p;", "setp (R0 R1) R2 R2 !R0"},
      {"setp.lt.s32 p|_, r, r;", "setp R0 R1 R1"},
      {"ld.global.u32 {r}, [d + -4];", "ld R0 [R1-4]"},
      {"ld.global.v2.u32 {_, r}, [g + 2*4];", "ld (_ R0) [module0+8]"},
      {"ld.param.u64 d, [kp]; ld.local.u32 r, [12];", "ld R0 [parameter0+0]; ld R1 [0+12]"},
      {"mov.u64 d, g[3]; mov.u64 d, fn;", "mov R0 module0+12; mov R0 function0+0"},
      {"ld.global.u32 r, g[2];", "ld R0 [module0+8]"},
      {"ld.global.u32 r, g[%r1 + 2];", "mov R2 module0+8; mad R3 R1 0x4 R2; ld R0 [R3+0]"},
      {"add.u32 r, r + 5, r;", "add R1 R0 0x5; add R0 R1 R0"},
      {"mov.u32 r, %ctaid.y; mov.u32 r, %tid.w; mov.b32 r, %envreg31;",
       "mov R0 %ctaid:1; mov R0 0x0; mov R0 %envreg#:31"},
      {"mov.b64 d, {%clock, r};", "mov R1 %clock:0; mov R0 (R1 R2)"},
      {"mov.b64 {r, _}, %clock64;", "mov R1 %clock64:0; mov (R0 _) R1"},
      {"vadd4.u32.u32.u32 r.b10, r.b7654, r, r;", "vadd4 R0.10 R0.7654 R0 R0"},
      {"call none; call (r), fn, (-1);", "call () function1+0 (); call (R0) function0+0 (0xffffffff)"},
      {"T: .callprototype _ (); call d, T;", "call () R0 () list"},
  }));
  CHECK(showKernel(text) == expected);
}

TEST_CASE("immediates have the bits of their operand's type") {
  const auto [text, expected] = GENERATE(table<std::string, std::string>({
      {"mov.s16 h, -2;", "0xfffe"},
      {"mov.f32 f, 0.1;", "0x3dcccccd"},
      {"mov.f32 f, 0d3ff8000000000000;", "0x3fc00000"},
      {"mov.f32 f, 0f7f800001;", "0x7f800001"},
      {"mov.f64 d, -.5e1;", "0xc014000000000000"},
      {"mov.f64 d, 0f3f800000;", "0x3f800000"},  // ptxas pads the bits and does not convert.
      {"mov.pred p, 4;", "0x1"},
      {"shl.b64 d, d, -1;", "0xffffffff"},
      {"mad.wide.s32 d, r, r, -1;", "0xffffffffffffffff"},
      {"lop3.b32 r, r, r, r, ~(0xF0 & 0xCC);", "0x3f"},
      {"mov.b64 d, 010 + 0b11 * WARP_SZ - 0x8U;", "0x60"},
      {"mov.b64 d, -8 >> 1;", "0xfffffffffffffffc"},
      {"mov.b64 d, (.u64)-8 >> 1;", "0x7ffffffffffffffc"},
      {"mov.b64 d, (-7 % 5) - 9 >> 1;", "0x7ffffffffffffffd"},
      {"mov.b64 d, (1 ? -1 : 0U) >> 1;", "0xffffffffffffffff"},
      {"mov.b64 d, 1 << 65 | -7 / 2 == -3 && 1.5 < 2.0;", "0x1"},
      {"mov.b64 d, (.s64)0x8000000000000000 / -1;", "0x8000000000000000"},
  }));
  CHECK_THAT(showKernel(text), Catch::EndsWith(" " + expected));
}

TEST_CASE("names follow their scopes") {
  const auto [text, expected] = GENERATE(table<std::string, std::string>({
      {"not.b32 r, r; { .reg .b32 r; not.b32 r, r; } not.b32 r, r;", "not R0 R0; not R1 R1; not R0 R0"},
      {"not.b32 %r1, %r5; { .reg .b32 %r<2>; not.b32 %r1, %r5; }", "not R0 R1; not R2 R1"},
      {"not.b32 %r1, %r2; { .reg .b32 %r1; not.b32 %r1, %r2; } not.b32 %r1, %r2;", "not R0 R1; not R2 R1; not R0 R1"},
      {".reg .b32 x3; not.b32 x3, x3; { .reg .b32 x<4>; not.b32 x3, x3; }", "not R0 R0; not R1 R1"},
      {"{ .local .u32 a; mov.u64 d, a; } { .local .u32 a; mov.u64 d, a; }", "mov R0 body0+0; mov R0 body1+0"},
      {"{ bra L; L: } { L: bra L; }", "bra @1; <label> @1; <label> @2; bra @2"},
      {"{ bra L; } L:", "bra @1; <label> @1"},
      {"L: { bra L; L: } bra L;", "<label> @0; bra @2; <label> @2; bra @0"},
      {"{ L: { bra L; } } L:", "<label> @0; bra @0; <label> @2"},
  }));
  CHECK(showKernel(text) == expected);
}

TEST_CASE("a huge family of registers costs only what is used") {
  const Parsed parsed =
      parseKernel("{ .reg .b32 x<4000000000>; not.b32 x3999999999, x7; } { .reg .b32 x<4000000000>; not.b32 x7, x7; }");
  REQUIRE_THAT(parsed.messages(), Catch::Equals(""));
  CHECK(show(parsed.bodies[0]) == "not R0 R1; not R2 R2");
  CHECK(parsed.bodies[0].registers.size() == 3);
  CHECK(parsed.bodies[0].registers[RegId(0)].number == 3999999999);
}

TEST_CASE("branch targets and pragmas are listed") {
  const Parsed parsed = parseKernel(R"(T: .branchtargets A, N<2>; brx.idx r, T; N1: A: .pragma "nounroll"; N0:)");
  REQUIRE_THAT(parsed.messages(), Catch::Equals(""));
  const Body& body = parsed.bodies[0];
  std::string names;
  for (const LabelId label : body.branchTargets.at(0)) names += body.labels[label].name;
  CHECK(names == "AN0N1");
  REQUIRE(body.instrs.at(3).opcode == Opcode::Pragma);
  CHECK(body.pragmas.at(body.operands(body.instrs[3])[0].bits()) == "nounroll");
}

TEST_CASE("parameters in registers get ids") {
  const Parsed parsed(std::string(kTestHeader) + ".func (.reg .b32 r) f(.param .b32 a, .reg .b32 b) { not.b32 r, b; }");
  REQUIRE_THAT(parsed.messages(), Catch::Equals(""));
  const Body& body = parsed.bodies.at(0);
  CHECK(body.resultRegisters.at(0) == body.operands(body.instrs[0])[0].reg());
  CHECK_FALSE(body.parameterRegisters.at(0).valid());
  CHECK(body.parameterRegisters.at(1) == body.operands(body.instrs[0])[1].reg());
}

TEST_CASE("old PTX may leave out the rounding of mad") {
  const std::string kernel = " .target sm_20 .entry k() { .reg .f32 f; mad.f32 f, f, f, f; }";
  const Parsed old(".version 2.3" + kernel);
  REQUIRE_THAT(old.messages(), Catch::Equals(""));
  CHECK(old.bodies[0].instrs[0].has(Mod::Rn));
  CHECK(Parsed(".version 3.2" + kernel).messages() == "1: Rounding modifier required for instruction 'mad'\n");
}

TEST_CASE("wrong instructions get the message of ptxas") {
  const auto [text, message] = GENERATE(table<std::string, std::string>({
      {"mvo.u32 r, r;", "Not a name of any known instruction: 'mvo'"},
      {"add.foo.u32 r, r, r;", "Unknown modifier '.foo'"},
      {"add.b32 r, r, r;", "Unexpected instruction types specified for 'add'"},
      {"add.rn.s32 r, r, r;", "Illegal rounding modifier for instruction 'add'"},
      {"add.rn.rz.f32 f, f, f;", "Multiple rounding modifiers specified"},
      {"div.f32 f, f, f;", "Rounding modifier or '.approx' modifier required for instruction 'div'"},
      {"setp.lt.b32 p, r, r;", "Mismatch between instruction type and comparison qualifier"},
      {"add.s32 r,\nr;", "Arguments mismatch for instruction 'add'"},
      {"add.s32 r, r, f;", "Arguments mismatch for instruction 'add'"},
      {"add.f32 f, f, 1;", "Arguments mismatch for instruction 'add'"},
      {"add.s32 r, r, %r9;", "Arguments mismatch for instruction 'add'\n5: Unknown symbol '%r9'"},
      {"add.s32 1, r, r;", "Result register required for instruction 'add'"},
      {"add.u32 r, r, %tid.x;", "Special register argument not allowed for instruction 'add'"},
      {"ld.shared.u32 r, [g];", "State space mismatch between instruction and address in instruction 'ld'"},
      {"ld.global.u32 r, [8];", "Immediate addresses allowed only for .local state space"},
      {"st.param.u64 [kp], d;", "Illegal to write to function input parameter 'kp'"},
      {"bfe.u32 r, r, 256, 1;",
       "Argument 2 of instruction 'bfe': value '256' out of range, expected to be in range [0..255]"},
      {"add.f32x2 d, d, d;", "Feature 'add.f32x2' requires .target sm_100 or higher"},
      {"{ L: } bra L;", "Unknown symbol 'L'"},
      {"L: L:", "Duplicate definition of label 'L'"},
      {".reg .b32 %r5;", "Duplicate definition of variable '%r5'"},
      {"@r ret;", "Predicate expression expected"},
      {"call fn, (r);", "Call has wrong number of parameters"},
      {"call (r), fn, (d);", "Type of argument does not match formal parameter 'in'"},
      {"call k, (d);", "Illegal call target, device function expected"},
      {"mov.b32 r, 1 / 0;", "Constant expression has division by zero"},
      {"mov.b64 d, 99999999999999999999999;", "Constant overflow"},
  }));
  CHECK(parseKernel(text).messages() == "5: " + message + "\n");
}

TEST_CASE("errors accumulate until a syntax error") {
  CHECK(parseKernel("bad;\nnot.b32 r;\nnot.b32 r, r st\nworse;").messages() ==
        "5: Not a name of any known instruction: 'bad'\n6: Arguments mismatch for instruction 'not'\n"
        "7: Parsing error near 'st': syntax error\n");
}

TEST_CASE("threads can parse the bodies of one module") {
  const Parsed parsed =
      parseKernel("add.u32 r, r, 1; mul.wide.s16 r, h, h; cvt.rn.f32.u64 f, d; ld.global.u32 r, [g];");
  Diagnostics unused;
  const Module fresh = parseModule({parsed.text.data(), parsed.text.size()}, "test.ptx", unused);
  std::vector<std::string> results(8);
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (std::string& result : results) {
    threads.emplace_back([&] {
      Diagnostics diagnostics;
      result = show(parseBody(fresh, fresh.findFunction("k"), diagnostics));
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(results == std::vector(8, show(parsed.bodies.at(0))));
}

}  // namespace ptxng::ptx
