// Stops nvcc's -G code at lines of the source, and reads its variables through DWARF and the register map.
#include <fmt/core.h>
#include <llvm/ADT/StringExtras.h>

#include <catch2/catch.hpp>
#include <deque>

#include "common/environment.h"
#include "debug/tables.h"
#include "execute/harness.h"

namespace ptxng::test {
namespace {

constexpr uint32_t kStoppedThread = 5;

std::string debugPtx(int part) {
  const std::string path = scratchPath("variables.ptx");
  const ProgramResult result =
      runProgram({"nvcc", "-arch=sm_90", "-G", "-w", "-ptx", "-rdc=true", fmt::format("-DPART={}", part),
                  sourcePath("tests/debug/variables.cu"), "-o", path});
  INFO(result.err);
  REQUIRE(result.status == 0);
  return readFile(path);
}

/// For each line, what is to be read at its successive stops.
std::map<uint32_t, std::deque<std::string>> expectedStops() {
  std::map<uint32_t, std::deque<std::string>> stops;
  const std::string source = readFile(sourcePath("tests/debug/variables.cu"));
  uint32_t number = 0;
  for (const llvm::StringRef line : llvm::split(source, '\n')) {
    const llvm::StringRef list = line.split("// stop: ").second;
    ++number;
    if (list.empty()) continue;
    for (const llvm::StringRef stop : llvm::split(list, "; ")) stops[number].push_back(stop.str());
  }
  return stops;
}

void checkVariables(const DebugTables& tables, const Frame& frame, llvm::StringRef expected) {
  for (const llvm::StringRef item : llvm::split(expected, ' ')) {
    const auto [variable, value] = item.split('=');
    const auto [name, word] = variable.split('[');
    INFO(item.str());
    const std::optional<uint32_t> found = tables.variable(frame, name, word.empty() ? 0 : word[0] - '0');
    CHECK((found ? std::to_string(*found) : "unknown") == value.str());
  }
}

void debugProgram(const std::string& cubin) {
  const DebugTables tables(cubin);
  std::map<uint32_t, std::deque<std::string>> stops = expectedStops();
  std::vector<uint32_t> lines = {0};
  std::vector<CodeAddress> calls;
  const auto inspect = [&](const sim::ThreadView& thread) {
    const Frame frame = Frame::innermost(thread);
    const uint32_t line = tables.sourceLine(frame.at);
    if (std::exchange(lines.back(), line) != line && !stops[line].empty()) {
      CAPTURE(line);
      checkVariables(tables, frame, stops[line].front());
      stops[line].pop_front();
      Frame outer = frame;
      for (const CodeAddress& call : llvm::reverse(calls)) {
        outer = tables.unwind(outer);
        outer.at = call;
      }
      checkVariables(tables, outer, "thread=5 doubled=10");
    }
    if (thread.instruction.starts_with("CALL")) {
      calls.push_back(frame.at);
      lines.push_back(0);
    } else if (thread.instruction.starts_with("RET")) {
      calls.pop_back();
      lines.pop_back();
    }
  };
  const sim::Outcome outcome = sim::Program(cubin).run({.kernel = "k", .block = {32}, .arguments = {zeros<int>(32)}},
                                                       {.traceThread = kStoppedThread, .inspect = inspect});
  if (outcome.fault) FAIL(outcome.fault->message);
  CHECK(outcome.arguments[0].as<int>()[kStoppedThread] == 22 + 36);
  for (const auto& [line, left] : stops) {
    CAPTURE(line);
    CHECK(left.empty());
  }
}

TEST_CASE("a debugger finds the variables of a whole program") {
  if (!haveNvidiaTool("nvcc")) return;
  const std::string ptx = debugPtx(0);
  // `.target sm_90, debug` is enough.
  debugProgram(compileQuietly(ptx, {}));
  debugProgram(compileQuietly(ptx, {"-g", "--dont-merge-basicblocks", "--return-at-end", "-maxrregcount=24"}));
  debugProgram(referenceCubin(ptx, {"-arch=sm_90", "-g"}));
}

TEST_CASE("a debugger finds the variables of objects that are linked with ptxas's") {
  if (!haveNvidiaTool("nvcc")) return;
  const std::string library = debugPtx(1);
  const std::string main = debugPtx(2);
  const auto ours = [](const std::string& ptx) { return compileQuietly(ptx, {"-g", "-c"}); };
  const auto theirs = [](const std::string& ptx) { return referenceCubin(ptx, {"-arch=sm_90", "-g", "-c"}); };
  debugProgram(linkObjects({ours(library), ours(main)}));
  debugProgram(linkObjects({theirs(library), ours(main)}));
  debugProgram(linkObjects({theirs(main), ours(library)}));
}

}  // namespace
}  // namespace ptxng::test
