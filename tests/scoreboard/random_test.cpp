// Random programs on few registers, with short blocks and branches in all directions, judged by the checker.
#include <fmt/format.h>

#include <array>
#include <catch2/catch.hpp>
#include <random>

#include "check/check.h"
#include "emit/passes.h"
#include "ori/text.h"
#include "scoreboard/scoreboard.h"

namespace ptxng::scoreboard {
namespace {

/// $r is a register, $w a pair, $p a predicate, $u a uniform register and $g perhaps a guard.
constexpr auto kShapes = std::to_array<std::string_view>({
    "$r = $g IADD3 $r, $r, $r",
    "$r, $p = $g IADD3 $r, $u, $r",
    "$r = $g SEL $r, $r, $p",
    "$p = $g ISETP.LT.AND $r, $r, $p",
    "$r = $g FFMA $r, $r, $r",
    "$r = FFMA R2, $r, $r",
    "$r = $g IMAD $r, $u, $r",
    "$w = $g IMAD_WIDE $r, $r, $w",
    "$r = $g IMAD.HI $r, $r, $w",
    "$r = $g HADD2 $r, $r",
    "$w = $g DFMA $w, $w, $w",
    "$p = $g DSETP.LT.AND $w, $w, $p",
    "$r, $p = VOTE.ANY $p",
    "$w, $p = IMAD_WIDE.U32 $r, $r, $w",
    "$r = $g MUFU.RCP $r",
    "$w = $g F2F.F64.F32 $r",
    "$r = $g LDS $r",
    "$r = $g LDC 3, $r",
    "$w = $g LDG.E.64 $w, {UR4 UR5}",
    "$r = $g LDG.E.STRONG.GPU $w, {UR4 UR5} ; awaited",
    "$g STS $r, $r",
    "$g STG.E $w, $r, {UR4 UR5}",
    "$r, $p = SHFL.UP $r, 1, 0",
    "BAR.SYNC.DEFER_BLOCKING 0",
    "$u = ULDC 0, 0 ; offset=528",
    "$u = UMOV $u",
    "$u = R2UR $r",
    "$u = S2UR 37",
});

std::string randomInstruction(std::mt19937& random) {
  const std::string_view shape = kShapes[random() % kShapes.size()];
  std::string text = "  ";
  for (size_t index = 0; index < shape.size(); ++index) {
    const uint32_t pick = random() % 6;
    switch (shape[index] == '$' ? shape[++index] : '\0') {
      case 'r':
        text += fmt::format("R{}", 2 + pick);
        break;
      case 'w':
        text += fmt::format("{{R{} R{}}}", 2 + pick / 2 * 2, 3 + pick / 2 * 2);
        break;
      case 'p':
        text += fmt::format("P{}", pick % 2);
        break;
      case 'u':
        text += fmt::format("UR{}", 5 + pick % 2);
        break;
      case 'g':
        text += pick < 2 ? fmt::format("@{}P{}", pick == 0 ? "!" : "", random() % 2) : "";
        break;
      default:
        text += shape[index];
    }
  }
  return text + '\n';
}

ori::Function randomFunction(uint32_t seed) {
  constexpr uint32_t kBlocks = 8;
  std::mt19937 random(seed);
  std::string text = "func random laidout\ntable 0: 0\n";
  for (uint32_t block = 0; block < kBlocks; ++block) {
    const uint32_t ending = random() % 8;
    text += fmt::format("b{}:{}\n", block, ending == 6 ? fmt::format(" to=b{}", random() % kBlocks) : "");
    for (uint32_t count = random() % 6; count != 0; --count) text += randomInstruction(random);
    if (ending < 4) text += fmt::format("  @P{} BRA ; offset={}\n", ending % 2, random() % kBlocks);
    if (ending == 3 || ending == 4) text += fmt::format("  BRA ; offset={}\n", random() % kBlocks);
    if (ending == 5) text += "  @P0 EXIT\n";
    if (ending == 6) text += "  BRX {R2 R3}\n";
  }
  return ori::parseFunction(text + fmt::format("b{}:\n  EXIT\n", kBlocks), *target::findTarget("sm_90"), {});
}

std::vector<check::Finding> timingFindings(ori::Function& fn) {
  emit::encodeInstructions(fn);
  emit::finishCode(fn);
  std::vector<cubin::IndirectBranch> tables;
  for (const ori::IndirectBranch& branch : fn.code.indirectBranches) tables.push_back({branch.address, branch.targets});
  const std::vector<mercury::Word>& words = fn.code.words;
  const cubin::Bytes bytes = {reinterpret_cast<const uint8_t*>(words.data()), words.size() * sizeof(mercury::Word)};
  std::vector<check::Finding> findings = check::checkCode(*fn.target, {fn.name, bytes, 16, tables}, {.strict = true});
  std::erase_if(findings,
                [](const check::Finding& finding) { return finding.fault == check::Fault::DivergentUniformWrite; });
  return findings;
}

TEST_CASE("random programs get control fields in which the checker finds nothing") {
  const auto setControls = GENERATE(&setExactControls, &setConservativeControls);
  for (uint32_t seed = 0; seed < 1000; ++seed) {
    ori::Function fn = randomFunction(seed);
    setControls(fn);
    const std::vector<check::Finding> findings = timingFindings(fn);
    INFO("seed " << seed << '\n' << (findings.empty() ? "" : describe(findings.front()) + '\n' + print(fn)));
    REQUIRE(findings.empty());
  }
}

TEST_CASE("without control fields the checker refuses those programs") {
  for (uint32_t seed = 0; seed < 20; ++seed) {
    ori::Function fn = randomFunction(seed);
    CHECK(!timingFindings(fn).empty());
  }
}

}  // namespace
}  // namespace ptxng::scoreboard
