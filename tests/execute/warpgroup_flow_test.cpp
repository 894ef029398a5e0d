// wgmma among loops, branches, spills and setmaxnreg. A and B hold only ones, so each product adds 32 to its sums,
// or the sum of A's bytes in its row if that is in registers. The emulator and the checker find what is touched early.
#include <llvm/ADT/StringRef.h>

#include <catch2/catch.hpp>
#include <functional>

#include "common/environment.h"
#include "execute/warpgroup.h"

namespace ptxng::test {
namespace {

constexpr uint32_t kRounds = 3;
constexpr uint64_t kPlainTiles = uint64_t{16} << 32 | 8 << 16;

std::string addProduct(uint32_t first, uint32_t count, std::string_view a = "%descA", std::string_view adds = "1") {
  return fmt::format("wgmma.mma_async.sync.aligned.m64n{}k32.s32.u8.u8 {}, {}, %descB, {};\n", 2 * count,
                     wordList(first, count), a, adds);
}

std::string grouped(std::string_view products) { return fmt::format("{}{}{}", kFence, products, kCommit); }

/// `%at` counts down from `%n`.
std::string looped(std::string_view body) {
  return fmt::format(
      "mov.u32 %at, %n; LOOP: .pragma \"nounroll\"; {} sub.u32 %at, %at, 1; setp.ne.u32 %p, %at, 0; @%p bra LOOP;",
      body);
}

std::string incremented(uint32_t first, uint32_t end) {
  std::string text;
  for (uint32_t word = first; word < end; ++word) text += fmt::format("add.u32 %w{0}, %w{0}, %at;", word);
  return text;
}

struct FlowCase {
  std::string name;
  std::string directives;
  uint32_t wordCount;
  std::string body;
  std::function<uint32_t(uint32_t word, uint32_t old)> expected;
  int waits = -1;  ///< In our code at -O3, if that is fixed.
  std::string prologue = {};
};

/// The second warpgroup gives up its registers, and sums words of its own in the few that are left.
std::string specialisation(uint32_t wordCount) {
  std::string loads;
  std::string sums;
  for (uint32_t word = 0; word < 30; ++word) {
    loads += fmt::format("ld.volatile.global.b32 %w{}, [%image+{}];", word, 4 * word);
    sums += fmt::format("mad.lo.u32 %v0, %v0, 3, %w{};", word);
  }
  return fmt::format(
      R"(setp.lt.u32 %p, %t, 128; @%p bra CONSUME; {} setmaxnreg.dec.sync.aligned.u32 24; mov.u32 %v0, 0; {}
    shfl.sync.bfly.b32 %v0, %v0, 1, 31, -1; mad.wide.u32 %x, %t, 4, %own; st.global.b32 [%x+{}], %v0; ret;
    CONSUME: setmaxnreg.inc.sync.aligned.u32 168;)",
      loads, sums, (wordCount - 1) * 4 * kWarpgroupThreads);
}

std::vector<FlowCase> flowCases() {
  const std::string roomy = ".maxnreg 128";
  const auto plus = [](uint32_t amount) { return [amount](uint32_t, uint32_t old) { return old + amount; }; };
  const auto pipelined = [](uint32_t count) {
    return grouped(addProduct(0, count) + addProduct(0, count)) + waitGroup(1);
  };
  const auto withBystanders = [](uint32_t count) {
    return [count](uint32_t word, uint32_t old) {
      return old + (word < count ? 64 * kRounds : kRounds * (kRounds + 1) / 2);
    };
  };
  const std::string spread = "mul.lo.u32 %v0, %at, 0x01010101;";
  return {
      {"across_back_edge", roomy, 32, looped(pipelined(32)) + waitGroup(0), plus(64 * kRounds), 2},
      {"two_sums", roomy, 16,
       looped(grouped(addProduct(0, 8)) + waitGroup(1) + grouped(addProduct(8, 8)) + waitGroup(1)) + waitGroup(0),
       plus(32 * kRounds), 3},
      // Nothing else may get the registers of A, though its values are dead.
      {"held_factor", roomy, 48,
       looped(spread + grouped(addProduct(0, 8, "{%v0,%v0,%v0,%v0}")) + incremented(8, 48) + waitGroup(0)),
       [](uint32_t word, uint32_t old) { return old + (word < 8 ? 32 : 1) * kRounds * (kRounds + 1) / 2; }, 1},
      {"first_overwrites", roomy, 8,
       looped("setp.ne.u32 %adds, %at, %n;" + grouped(addProduct(0, 8, "%descA", "%adds")) + waitGroup(1)) +
           waitGroup(0),
       [](uint32_t, uint32_t) { return 32 * kRounds; }, 2},
      // The prefetch passes through the registers that hold the descriptors.
      {"staged_between", roomy, 8,
       pipelined(8) + pipelined(8) + "cp.async.bulk.prefetch.L2.global [%image], 16;" + pipelined(8) + pipelined(8) +
           waitGroup(0),
       plus(256)},
      {"empty_group", roomy, 8, grouped(addProduct(0, 8)) + std::string(kCommit) + waitGroup(1) + waitGroup(0),
       plus(32), 2},
      {"branch_in_group", roomy, 16,
       looped(grouped(addProduct(0, 8) + "setp.eq.u32 %p, %at, 2; @%p bra SKIP;" + addProduct(8, 8) + "SKIP:") +
              waitGroup(0)),
       [](uint32_t word, uint32_t old) { return old + 32 * (word < 8 ? kRounds : kRounds - 1); }},
      {"wait_forgotten", roomy, 8, looped(grouped(addProduct(0, 8)) + incremented(0, 8)),
       plus(32 * kRounds + kRounds * (kRounds + 1) / 2), 1},
      {"other_shape", roomy, 8,
       grouped(addProduct(0, 8)) + waitGroup(0) + grouped(addProduct(4, 4) + addProduct(0, 4)) + waitGroup(0),
       plus(64)},
      {"spills_beside", ".maxnreg 64", 80, looped(pipelined(32) + incremented(32, 80)) + waitGroup(0),
       withBystanders(32)},
      {"spills_sums", ".maxnreg 64", 64, looped(grouped(addProduct(0, 32) + addProduct(32, 32)) + waitGroup(0)),
       plus(32 * kRounds)},
      {"specialised", ".maxntid 256 .maxnreg 96", 140, looped(pipelined(64) + incremented(64, 140)) + waitGroup(0),
       withBystanders(64), 2, specialisation(140)},
  };
}

std::string flowModule(const std::vector<FlowCase>& cases) {
  std::string ptx(kWarpgroupHeader);
  for (const FlowCase& c : cases) ptx += warpgroupKernel(c.name, c.directives, c.wordCount, c.body, c.prologue);
  return ptx;
}

TEST_CASE("wgmma keeps its registers through control flow and register pressure", "[wgmma]") {
  const std::vector<FlowCase> cases = flowCases();
  const Compiled module(flowModule(cases));
  for (const FlowCase& c : cases) {
    std::vector<uint32_t> words;
    std::vector<uint32_t> expected;
    for (uint32_t index = 0; index < c.wordCount * kWarpgroupThreads; ++index) {
      expected.push_back(c.expected(index / kWarpgroupThreads, words.emplace_back(index * 7919)));
    }
    if (!c.prologue.empty()) {
      uint32_t sum = 0;
      for (int word = 0; word < 30; ++word) sum = sum * 3 + 0x01010101;
      words.resize(words.size() + kWarpgroupThreads);
      expected.resize(words.size(), sum);
    }
    sim::Launch launch =
        warpgroupLaunch(c.name, std::vector<uint8_t>(4096, 1), words, kPlainTiles, kPlainTiles, kRounds);
    if (!c.prologue.empty()) launch.block.x *= 2;
    for (const Run& run : module.run(launch)) {
      INFO(c.name << ", " << run.compiler);
      CHECK_THAT(firstMismatch(run.buffer<uint32_t>(1), expected), Catch::Equals(""));
    }
  }
}

TEST_CASE("wgmma groups get no waits beyond those that the program needs", "[wgmma]") {
  const std::string input = scratchPath("groups.ptx");
  const std::string output = scratchPath("groups.cubin");
  for (const FlowCase& c : flowCases()) {
    if (c.waits < 0) continue;
    writeFile(input, flowModule({c}));
    REQUIRE(runProgram({programPath("ptxas-ng"), "-arch=sm_90a", input, "-o", output}).status == 0);
    const std::string listing = runProgram({programPath("cubin-dis"), output}).out;
    INFO(c.name);
    CHECK(llvm::StringRef(listing).count("WARPGROUP.DEPBAR") == static_cast<size_t>(c.waits));
    CHECK(llvm::StringRef(listing).count("USETMAXREG") == (c.prologue.empty() ? 0 : 2));
  }
}

/// Compiles for sm_90a, and returns the messages.
std::string messagesFor(const std::string& ptx, std::vector<std::string> flags = {}) {
  writeFile(scratchPath("noted.ptx"), ptx);
  flags.insert(flags.begin(),
               {programPath("ptxas-ng"), "-arch=sm_90a", scratchPath("noted.ptx"), "-o", scratchPath("noted.cubin")});
  const ProgramResult result = runProgram(flags);
  REQUIRE(result.status == 0);
  return result.err;
}

TEST_CASE("Added waits and an ignored setmaxnreg are announced", "[wgmma]") {
  const auto named = [](std::string_view name) {
    const std::vector<FlowCase> cases = flowCases();
    return flowModule({*std::ranges::find(cases, name, &FlowCase::name)});
  };
  CHECK(messagesFor(named("across_back_edge")).empty());
  CHECK(messagesFor(named("specialised")).empty());
  const std::string forgotten = named("wait_forgotten");
  const size_t line = 1 + llvm::StringRef(forgotten).take_front(forgotten.find("add.u32 %w0")).count('\n');
  CHECK_THAT(messagesFor(forgotten),
             Catch::Contains(fmt::format("(C7517) warpgroup.wait is injected in around line {} ", line)));
  CHECK_THAT(messagesFor(named("spills_sums")), Catch::Contains("(C7511) Potential Performance Loss"));
  CHECK_THAT(messagesFor(named("specialised"), {"-c"}), Catch::Contains("(C7504)"));
}

/// Adds a product to four words, and then calls itself with one less than `%n`. ptxas has no ABI for its results.
std::string recursiveProducts(std::string_view start) {
  return fmt::format(R"(.func (.reg .b32 %w0, .reg .b32 %w1, .reg .b32 %w2, .reg .b32 %w3) sums(.reg .b64 %descA,
    .reg .b64 %descB, .reg .b32 %n, .reg .b32 %a, .reg .b32 %b, .reg .b32 %c, .reg .b32 %d) {{
  .reg .pred %p; .reg .b32 %less; mov.b32 %w0, %a; mov.b32 %w1, %b; mov.b32 %w2, %c; mov.b32 %w3, %d; {} {}
  sub.u32 %less, %n, 1; setp.eq.u32 %p, %less, 0; @%p ret;
  call (%w0, %w1, %w2, %w3), sums, (%descA, %descB, %less, %w0, %w1, %w2, %w3); ret;
}})",
                     start, grouped(addProduct(0, 4)) + waitGroup(0));
}

TEST_CASE("wgmma runs in a function that is called, and beside the driver's functions", "[wgmma]") {
  const std::string release = "setmaxnreg.dec.sync.aligned.u32 56;";
  const std::string called = std::string(kWarpgroupHeader) + recursiveProducts(release) +
                             warpgroupKernel("k", ".maxnreg 64", 8,
                                             grouped(addProduct(4, 4)) + waitGroup(0) +
                                                 "call (%w0,%w1,%w2,%w3), sums, (%descA,%descB,%n,%w0,%w1,%w2,%w3);");
  const std::string printing =
      std::string(kWarpgroupHeader) + ".extern .func free(.param .b64 block);" +
      warpgroupKernel("k", ".maxnreg 64", 8,
                      release + grouped(addProduct(4, 4)) + waitGroup(0) +
                          looped(grouped(addProduct(0, 4)) + waitGroup(0) +
                                 "{ .param .b64 none; st.param.b64 [none], 0; call free, (none); }"));
  CHECK_THAT(messagesFor(called), Catch::Contains("(C7506)"));
  CHECK(messagesFor(printing).empty());
  CHECK_THAT(runProgram({programPath("cubin-dis"), scratchPath("noted.cubin")}).out, Catch::Contains("USETMAXREG"));

  std::vector<uint32_t> words;
  std::vector<uint32_t> expected;
  for (uint32_t index = 0; index < 8 * kWarpgroupThreads; ++index)
    expected.push_back(words.emplace_back(index) + (index < 4 * kWarpgroupThreads ? 32 * kRounds : 32));
  for (const std::string& ptx : {called, printing}) {
    for (const bool linked : {false, true}) {
      const Compiled module(ptx, {.oursOnly = true, .flags = {"--maxrregcount=64"}, .linked = linked});
      for (const Run& run :
           module.run(warpgroupLaunch("k", std::vector<uint8_t>(4096, 1), words, kPlainTiles, kPlainTiles, kRounds))) {
        INFO(run.compiler << (linked ? " -c" : ""));
        CHECK_THAT(firstMismatch(run.buffer<uint32_t>(1), expected), Catch::Equals(""));
      }
    }
  }
}

TEST_CASE("The checker and the emulator notice a wait that covers too little", "[wgmma][emulator]") {
  const FlowCase c = flowCases().front();
  const std::string input = scratchPath("planted.ptx");
  const std::string output = scratchPath("planted.cubin");
  writeFile(input, flowModule({c}));
  REQUIRE(runProgram({programPath("ptxas-ng"), "-arch=sm_90a", input, "-o", output}).status == 0);
  std::string cubin = readFile(output);
  // The start of WARPGROUP.DEPBAR.LE, whose count is in byte 9.
  const size_t lastWait = cubin.rfind(std::string_view("\xc5\x79\0\0\0\x80", 6));
  REQUIRE(lastWait != std::string::npos);
  cubin[lastWait + 9] |= 1;
  writeFile(output, cubin);

  CHECK_THAT(runProgram({programPath("cubin-check"), output}).out, Catch::Contains("may be unfinished"));
  const std::vector<uint32_t> words(size_t{c.wordCount} * kWarpgroupThreads);
  const sim::Outcome outcome = sim::Program(cubin).run(
      warpgroupLaunch(c.name, std::vector<uint8_t>(4096), words, kPlainTiles, kPlainTiles, kRounds), {});
  CHECK((outcome.fault && outcome.fault->kind == sim::FaultKind::Hazard));
}

}  // namespace
}  // namespace ptxng::test
