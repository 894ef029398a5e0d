// Runs random programs on the host and on the emulator. At every machine instruction, whatever the register map claims
// must be what the host has, and unwinding must give the registers that the caller had.
#include <fmt/core.h>

#include <array>
#include <catch2/catch.hpp>
#include <functional>
#include <random>

#include "common/environment.h"
#include "debug/tables.h"
#include "ori/abi.h"

namespace ptxng::test {
namespace {

using Name = std::pair<std::string, uint32_t>;
using Values = std::map<Name, uint32_t>;

constexpr uint32_t kWords = 26;
constexpr uint32_t kFunctions = 3;
constexpr uint32_t kWatchedThread = 37;

struct Statement {
  std::string text;
  std::function<void(Values&)> effect;
  std::vector<std::string> sources;
  std::string guard;
  std::optional<size_t> target;
  std::optional<uint32_t> callee;  ///< It takes the first source, and sets `r0`.
  uint32_t line = 0;
};

/// One call on the host: the line of each statement that ran, and the values before it.
struct Activation {
  std::vector<const Statement*> statements;
  std::vector<Values> before;
};

class RandomProgram {
 public:
  explicit RandomProgram(uint32_t seed) : random_(seed) {
    for (uint32_t function = 0; function <= kFunctions; ++function) addFunction(function);
    run(kFunctions, kWatchedThread);
  }

  std::string text = ".version 8.8\n.target sm_90\n.address_size 64\n";
  std::vector<Activation> activations;

 private:
  uint32_t below(uint32_t limit) { return random_() % limit; }
  std::string anyWord() { return fmt::format("r{}", below(kWords)); }
  static uint32_t& at(Values& values, const std::string& name, uint32_t part = 0) { return values[{name, part}]; }

  void addBinary(std::string_view opcode, const std::string& to, const std::string& a, const std::string& b,
                 uint32_t (*compute)(uint32_t, uint32_t)) {
    code_.push_back({fmt::format("{} {}, {}, {};", opcode, to, a, b),
                     [=](Values& v) { at(v, to) = compute(at(v, a), at(v, b)); },
                     {a, b}});
  }
  void addConstant(const std::string& to, uint32_t value) {
    code_.push_back({fmt::format("mov.u32 {}, {};", to, value), [=](Values& v) { at(v, to) = value; }});
  }
  void addCopy(const std::string& to, const std::string& from) {
    code_.push_back({fmt::format("mov.u32 {}, {};", to, from), [=](Values& v) { at(v, to) = at(v, from); }, {from}});
  }
  std::string addTest(const std::string& a, const std::string& b) {
    std::string predicate = fmt::format("p{}", below(9));
    addBinary("setp.lt.u32", predicate, a, b, [](uint32_t x, uint32_t y) { return x < y ? 1U : 0U; });
    return predicate;
  }
  void addBranch(const std::string& guard, size_t target) {
    code_.push_back({.text = "bra", .sources = {guard}, .guard = guard, .target = target});
  }

  void addWide() {
    const std::string a = anyWord();
    const std::string b = anyWord();
    const auto multiply = [=](Values& v) {
      const uint64_t product = uint64_t{at(v, a)} * at(v, b);
      at(v, "d") = product;
      at(v, "d", 1) = product >> 32;
    };
    code_.push_back({fmt::format("mul.wide.u32 d, {}, {};", a, b), multiply, {a, b}});
    const std::string to = anyWord();
    code_.push_back({fmt::format("mov.b64 {{_, {}}}, d;", to), [=](Values& v) { at(v, to) = at(v, "d", 1); }, {"d"}});
  }

  void addLoop(uint32_t function, uint32_t depth) {  // NOLINT(misc-no-recursion)
    const std::string counter = fmt::format("i{}", depth);
    addConstant(counter, 0);
    const size_t head = code_.size();
    addStatements(function, depth + 1);
    // A rotation needs copies on the back edge.
    const std::string a = anyWord();
    const std::string b = anyWord();
    addCopy("spare", a);
    addCopy(a, b);
    addCopy(b, "spare");
    addBinary("add.u32", counter, counter, "one", [](uint32_t x, uint32_t y) { return x + y; });
    addBranch(addTest(counter, "two"), head);
  }

  void addStatements(uint32_t function, uint32_t depth) {  // NOLINT(misc-no-recursion)
    for (uint32_t count = depth == 0 ? 14 : 3; count != 0; --count) {
      const uint32_t kind = below(depth < 2 ? 10 : 7);
      const std::string to = anyWord();
      const std::string a = anyWord();
      const std::string b = anyWord();
      const std::string guard = kind == 0 || kind == 7 ? addTest(a, b) : "";
      if (kind <= 1) addBinary("add.u32", to, a, b, [](uint32_t x, uint32_t y) { return x + y; });
      if (kind == 0) code_.back().guard = guard;
      if (kind == 2) addBinary("rem.u32", to, a, "two", [](uint32_t x, uint32_t y) { return x % y; });
      if (kind == 3) addBinary("mul.lo.u32", to, a, b, [](uint32_t x, uint32_t y) { return x * y; });
      if (kind == 4) addConstant(to, below(3) * below(100000));
      if (kind == 5) addCopy(to, a);
      if (kind == 6) addWide();
      if (kind == 7) {
        const size_t branch = code_.size();
        addBranch(guard, 0);
        addStatements(function, depth + 1);
        code_[branch].target = code_.size();
      }
      if (kind == 8) addLoop(function, depth);
      if (kind == 9 && function != 0) {
        code_.push_back(
            {.text = fmt::format("call (r0), f{}, ({});", function - 1, a), .sources = {a}, .callee = function - 1});
      }
    }
  }

  /// The last one is the kernel. Of the others, one aligns its frame and one has an `alloca`.
  void addFunction(uint32_t function) {
    const bool isKernel = function == kFunctions;
    if (isKernel) code_.push_back({"mov.u32 in, %tid.x;", [](Values& v) { at(v, "in") = kWatchedThread; }});
    addConstant("one", 1);
    addConstant("two", 2);
    if (function == 1) code_.push_back({"mov.u32 scratch, aligned;"});
    if (function == 2) code_.push_back({"alloca.u32 scratch, 40;"});
    if (function == 1 || function == 2) code_.push_back({"st.local.u32 [scratch], in;"});
    for (uint32_t word = 0; word < kWords; ++word) {
      const std::string to = fmt::format("r{}", word);
      const uint32_t factor = random_();
      code_.push_back({fmt::format("mad.lo.u32 {}, in, {}, {};", to, factor, word),
                       [=](Values& v) { at(v, to) = at(v, "in") * factor + word; }});
    }
    addStatements(function, 0);
    addCopy("out", "one");
    for (uint32_t word = 0; word < kWords; ++word) {
      addBinary("xor.b32", "out", "out", fmt::format("r{}", word), [](uint32_t x, uint32_t y) { return x ^ y; });
    }
    if (isKernel) code_.push_back({"st.global.u32 [sink], out;"});
    code_.push_back({"ret;"});

    text += isKernel ? ".global .u32 sink;\n.visible .entry k() { .reg .u32 in, out;\n"
                     : fmt::format(".visible .func (.reg .u32 out) f{}(.reg .u32 in) {{\n", function);
    text += fmt::format(".local .align 64 .b8 aligned[8]; .reg .u32 r<{}>, i<2>, one, two, spare, scratch;\n", kWords);
    text += ".reg .u64 d; .reg .pred p<9>;\n";
    auto line = static_cast<uint32_t>(std::ranges::count(text, '\n'));
    for (size_t index = 0; index < code_.size(); ++index) {
      Statement& each = code_[index];
      const bool isTarget = std::ranges::count(code_, index, &Statement::target) != 0;
      if (isTarget) text += fmt::format("L{}:\n", index);
      text += (each.guard.empty() ? "" : "@" + each.guard + " ") + each.text;
      text += each.target ? fmt::format(" L{};\n", *each.target) : "\n";
      each.line = line += isTarget ? 2 : 1;
    }
    text += "}\n";
    functions_[function] = std::exchange(code_, {});
  }

  uint32_t run(uint32_t function, uint32_t argument) {  // NOLINT(misc-no-recursion)
    const size_t own = activations.size();
    activations.emplace_back();
    Values values = {{{"in", 0}, argument}};
    for (size_t next = 0; next < functions_[function].size();) {
      const Statement& each = functions_[function][next++];
      activations[own].statements.push_back(&each);
      activations[own].before.push_back(values);
      if (!each.guard.empty() && at(values, each.guard) == 0) continue;
      if (each.effect) each.effect(values);
      if (each.callee) at(values, "r0") = run(*each.callee, at(values, each.sources.front()));
      next = each.target.value_or(next);
    }
    activations[own].before.push_back(values);
    return at(values, "out");
  }

  std::mt19937 random_;
  std::vector<Statement> code_;
  std::array<std::vector<Statement>, kFunctions + 1> functions_;
};

class Watcher {
 public:
  Watcher(const RandomProgram& program, const std::string& cubin, bool stepping)
      : program_(program), tables_(cubin), stepping_(stepping) {
    calls_.emplace_back();
    const sim::Outcome outcome = sim::Program(cubin).run(
        {.kernel = "k", .block = {64}},
        {.traceThread = kWatchedThread, .inspect = [&](const sim::ThreadView& thread) { inspect(thread); }});
    if (outcome.fault) FAIL(outcome.fault->message);
    leave();
  }

  uint64_t claims = 0;
  uint64_t sources = 0;
  uint64_t sourcesFound = 0;
  uint64_t unwindings = 0;

 private:
  struct Call {
    size_t activation = 0;
    size_t begun = 0;  ///< Statements.
    Frame atCall;
  };

  void leave() {
    if (stepping_) REQUIRE(calls_.back().begun == program_.activations.at(calls_.back().activation).statements.size());
    calls_.pop_back();
  }

  void inspect(const sim::ThreadView& thread) {
    INFO(fmt::format("{}+{:#x} {}", thread.section, thread.address, thread.instruction));
    Frame frame = Frame::innermost(thread);
    if (stepping_) step(frame);
    calls_.back().atCall = frame;
    for (size_t depth = calls_.size() - 1; depth-- > 0; ++unwindings) {
      frame = tables_.unwind(frame);
      const Frame& expected = calls_[depth].atCall;
      for (uint32_t reg = 0; reg < thread.registers.size(); ++reg) {
        const bool kept = ori::abi::isPreserved(reg) || reg / 2 == ori::abi::kReturnAddress / 2;
        if (kept && frame.registers[reg] != expected.registers[reg]) FAIL("unwinding gives a wrong R" << reg);
      }
      frame.at = expected.at;
      if (stepping_ && thread.address % 0x200 == 0) check(frame, calls_[depth], calls_[depth].begun - 1);
    }
    if (thread.instruction.starts_with("CALL")) calls_.push_back({.activation = ++started_});
    if (thread.instruction.starts_with("RET")) leave();
  }

  void step(const Frame& frame) {
    Call& call = calls_.back();
    const std::vector<const Statement*>& statements = program_.activations.at(call.activation).statements;
    if (call.begun == statements.size() || statements[call.begun]->line != tables_.ptxLine(frame.at)) {
      check(frame, call, std::max<size_t>(call.begun, 1) - 1, call.begun);
      return;
    }
    const Values found = check(frame, call, call.begun);
    for (const std::string& source : statements[call.begun++]->sources) {
      ++sources;
      sourcesFound += found.count({source, 0});
    }
  }

  /// Within a statement, a register may have its old value or its new one.
  Values check(const Frame& frame, const Call& call, size_t position, std::optional<size_t> orElse = {}) {
    const std::vector<Values>& before = program_.activations[call.activation].before;
    const Values& first = before[position];
    const Values& second = before[orElse.value_or(position)];
    Values found = tables_.ptxRegisters(frame);
    for (const auto& [name, value] : found) {
      if (!first.contains(name)) continue;
      ++claims;
      if (value != first.at(name) && value != second.at(name)) {
        FAIL(fmt::format("line {}: {} is {}, not {}", tables_.ptxLine(frame.at), name.first, first.at(name), value));
      }
    }
    return found;
  }

  const RandomProgram& program_;
  DebugTables tables_;
  bool stepping_;
  std::vector<Call> calls_;
  size_t started_ = 0;
};

void watchRandomPrograms(uint32_t firstSeed, uint32_t count) {
  uint64_t claims = 0;
  uint64_t sources = 0;
  uint64_t sourcesFound = 0;
  for (uint32_t seed = firstSeed; seed < firstSeed + count; ++seed) {
    CAPTURE(seed);
    const RandomProgram program(seed);
    std::vector<std::string_view> options = {"-g", seed % 2 == 0 ? "-maxrregcount=24" : "-maxrregcount=128"};
    const bool linked = seed % 3 == 2 && haveNvidiaTool("nvlink");
    if (linked) options.emplace_back("-c");
    const std::string cubin = compileQuietly(program.text, options);
    const Watcher watcher(program, linked ? linkObjects({cubin}) : cubin, true);
    claims += watcher.claims;
    sources += watcher.sources;
    sourcesFound += watcher.sourcesFound;
  }
  CAPTURE(claims, sources, sourcesFound);
  CHECK(claims > 1000 * uint64_t{count});
  CHECK(sourcesFound >= sources * 98 / 100);
}

TEST_CASE("under -g each PTX instruction is a step, and each register is where the map says") {
  watchRandomPrograms(1, 4);
}

TEST_CASE("the same for many more programs", "[.long]") { watchRandomPrograms(100, 40); }

TEST_CASE("optimised code unwinds at every instruction") {
  uint64_t unwindings = 0;
  for (uint32_t seed = 1; seed <= 4; ++seed) {
    CAPTURE(seed);
    const RandomProgram program(seed);
    // In an object only the smallest functions are inlined.
    const bool linked = seed % 2 == 0 && haveNvidiaTool("nvlink");
    const std::string cubin = compileQuietly(program.text, {linked ? "-c" : "-O3", "-maxrregcount=40"});
    unwindings += Watcher(program, linked ? linkObjects({cubin}) : cubin, false).unwindings;
  }
  CHECK(unwindings > 1000);
}

}  // namespace
}  // namespace ptxng::test
