// Damaged and extreme input must end in a message or in a well-formed body, never in a crash.
#include <algorithm>
#include <catch2/catch.hpp>
#include <random>

#include "parsed.h"
#include "sweep_cases.h"

namespace ptxng::ptx {
namespace {

constexpr std::string_view kVariedModule = R"(.version 9.0
.target sm_90a
.file 1 "a.cu", 1, 2
.global .align 8 .u32 g[2][2] = {{1, 2 * (3 + 4)}, {-1}};
.global .u64 where[] = {generic(g) + 4, 0xff(g)};
.global .texref t = {width = 4};
.extern .func (.param .b32 r) e(.param .align 4 .b8 a[8], .reg .b32 b);
.func f() .noreturn { trap; }
.func a(); .alias a, f;
#line 5 "b"
.visible .entry k(.param .u64 .ptr .global p) .maxntid 32, 2 {
  .reg .b32 %r<9>; .reg .b64 %d<4>; .reg .pred %p<3>; .reg .v4 .f32 v; .shared .u32 s<2>;
  .loc 1 2 3 .loc 1 2 3, function_name n + 1, inlined_at 1 2 3
  T: .branchtargets A, L<1>; C: .calltargets f; P: .callprototype (.param .b32 _) _ (.reg .b32 _);
  A: ld.param.u64 %d1, [p + 0]; /* comment */ ld.global.u32 %r1, g[%r2 + 1];
  { .param .align 4 .b8 x[8]; .param .b32 y; st.param.v2.b32 [x], {%r1, 5}; call (y), e, (x, 7); call (y), %d1, (%r1), P; }
  @!%p1 brx.idx %r1, T; call %d1, C; .pragma "nounroll";
  L0: setp.lt.or.f32 %p1|%p2, v.x, 1.5e3, !%p0; // comment
  tex.a1d.v4.f32.f32 v|%p1, [t, {%r1, v.y}]; vmad.s32.s32.s32 %r1, -%r1.b1, %r2.h0, %r3 + 1;
  mov.v4.u32 {%r1, %r2, _, %r3}, %tid; mov.u32 %r1, s1; bra A;
}
.section .debug_str { n: .b8 1, 2 .b32 n + 1 .b64 .debug_x }
)";

bool isWellFormed(const Parsed& parsed, const Body& body, const Operand& operand) {
  if (operand.is(OperandKind::Label)) return body.labels.contains(operand.label());
  if (operand.kind >= OperandKind::Vector && operand.kind <= OperandKind::Tuple) {
    return operand.index + operand.value <= std::ssize(body.elementPool) &&
           std::ranges::all_of(body.elements(operand), [&](const Operand& element) {
             return !element.is(OperandKind::Label) && isWellFormed(parsed, body, element);
           });
  }
  switch (operand.base) {
    case Base::Register:
      return body.registers.contains(operand.reg()) && body.typeOf(operand.reg()) == operand.type;
    case Base::ModuleVariable:
      return parsed.module.variables.contains(operand.variable());
    case Base::BodyVariable:
      return body.variables.contains(operand.variable());
    case Base::Function:
      return parsed.module.functions.contains(operand.function());
    default:
      return true;
  }
}

bool isRefusedOrWellFormed(const Parsed& parsed) {
  if (parsed.diagnostics.failed()) return parsed.diagnostics.messages().front().line > 0;
  return std::ranges::all_of(parsed.bodies, [&](const Body& body) {
    return std::ranges::all_of(body.operandPool,
                               [&](const Operand& operand) { return isWellFormed(parsed, body, operand); });
  });
}

std::string damaged(std::string text, std::mt19937& random) {
  constexpr std::string_view kCharacters = "{}[]()<>,;.:|!-+%_@\"/*#0 9a\n\xff";
  for (uint32_t edits = 1 + random() % 3; edits > 0; --edits) {
    const size_t at = random() % text.size();
    const size_t length = 1 + random() % 8;
    switch (random() % 4) {
      case 0:
        text[at] = kCharacters[random() % kCharacters.size()];
        break;
      case 1:
        text.erase(at, length);
        break;
      case 2:
        text.insert(at, text.substr(random() % text.size(), length));
        break;
      default:
        text.replace(at, length, text.substr(random() % text.size(), length));
    }
  }
  return text;
}

std::string repeated(std::string_view text, size_t count) {
  std::string all;
  for (; count > 0; --count) all += text;
  return all;
}

}  // namespace

TEST_CASE("each truncation of a module is refused or well-formed") {
  REQUIRE_THAT(Parsed(kVariedModule).messages(), Catch::Equals(""));
  size_t refused = 0;
  for (size_t length = 0; length < kVariedModule.size(); ++length) {
    const Parsed parsed(kVariedModule.substr(0, length));
    REQUIRE(isRefusedOrWellFormed(parsed));
    refused += parsed.diagnostics.failed() ? 1 : 0;
  }
  CHECK(refused > kVariedModule.size() * 9 / 10);
}

TEST_CASE("a damaged module is refused or well-formed") {
  std::mt19937 random(Catch::rngSeed());
  const std::vector<SweepCase> instructions = makeSweepCases(1, Catch::rngSeed());
  size_t accepted = 0;
  for (size_t round = 0; round < 2 * instructions.size(); ++round) {
    const std::string text = round % 2 == 0
                                 ? damaged(std::string(kVariedModule), random)
                                 : std::string(kTestHeader) + sweepDeclarations() +
                                       damaged(instructions[round / 2].text + std::string(24, ' '), random) + "}";
    INFO(text);
    const Parsed parsed(text);
    REQUIRE(isRefusedOrWellFormed(parsed));
    accepted += parsed.diagnostics.failed() ? 0 : 1;
  }
  CHECK(accepted > 50);
}

TEST_CASE("deep nesting does not use the stack") {
  constexpr size_t kDepth = 100000;
  const std::string start = std::string(kTestHeader) + ".global .u32 g[2]; .entry k() { .reg .b32 r; ";
  CHECK_THAT(Parsed(start + repeated("{ .reg .b32 r; ", kDepth) + "bra L;" + repeated("}", kDepth) + "L: }").messages(),
             Catch::Equals(""));
  const std::string opener = GENERATE("(", "-", "1?", "1?1:", "(.u64)", "[", "g[", "{", "!", "r+");
  CAPTURE(opener);
  CHECK(Parsed(start + "mov.b32 r, " + repeated(opener, kDepth) + "1; }").diagnostics.failed());
  CHECK(Parsed(std::string(kTestHeader) + ".global .u32 g" + repeated("[1]", kDepth) + " = " + repeated("{", kDepth))
            .diagnostics.failed());
}

}  // namespace ptxng::ptx
