// Each quick way gives what the plain one does.
#include <fmt/format.h>

#include <algorithm>
#include <catch2/catch.hpp>
#include <random>

#include "common/environment.h"
#include "ptx/module.h"
#include "ptxas-ng/compile.h"
#include "regalloc/occupancy.h"
#include "support/counting_sort.h"
#include "support/range_maximum.h"
#include "support/rope.h"

namespace ptxng {
namespace {

constexpr std::string_view kHeader = ".version 8.8\n.target sm_90\n.address_size 64\n";

std::pair<uint32_t, uint32_t> drawRange(std::mt19937& random, uint32_t size) {
  const uint32_t begin = random() % size;
  return {begin, begin + 1 + random() % (size - begin)};
}

TEST_CASE("RangeMaximum agrees with a plain row") {
  std::mt19937 random(1);
  for (uint32_t size = 1; size < 70; ++size) {
    std::vector<int32_t> row(size, 100);
    RangeMaximum tree(row);
    for (int step = 0; step < 50; ++step) {
      const auto [first, last] = drawRange(random, size);
      const int32_t amount = static_cast<int32_t>(random() % 5) - 2;
      tree.add(first, last, amount);
      for (uint32_t index = first; index < last; ++index) row[index] += amount;
      const auto [begin, end] = drawRange(random, size);
      REQUIRE(tree.highest(begin, end) == *std::max_element(row.begin() + begin, row.begin() + end));
      REQUIRE(tree.highest() == std::ranges::max(row));
    }
  }
}

TEST_CASE("Occupancy agrees with a bit for each register and position") {
  constexpr uint32_t kPositions = 100;
  std::mt19937 random(2);
  for (int round = 0; round < 100; ++round) {
    regalloc::Occupancy occupancy(kPositions);
    std::array<std::array<uint64_t, 3>, kPositions> plain{};
    for (int step = 0; step < 12; ++step) {
      const auto [start, end] = drawRange(random, kPositions);
      const auto [first, last] = drawRange(random, 3 * 64);
      const uint32_t stop = step % 6 == 5 ? last : first + 1;
      occupancy.takeAll(first, stop, start, end);
      for (uint32_t position = start; position < end; ++position) {
        for (uint32_t reg = first; reg < stop; ++reg) plain[position][reg / 64] |= uint64_t{1} << reg % 64;
      }
      const auto [from, to] = drawRange(random, kPositions);
      uint64_t expected = 0;
      for (uint32_t position = from; position < to; ++position) expected |= plain[position][step % 3];
      REQUIRE(occupancy.taken(step % 3, from, to) == expected);
    }
  }
}

TEST_CASE("Sorting by counting is stable") {
  std::vector<int> items = {31, 12, 30, 5, 11, 39};
  sortByCounting(items, 4, [](int item) { return item / 10; });
  CHECK(items == std::vector{5, 12, 11, 31, 30, 39});
}

TEST_CASE("A rope keeps its parts when it moves") {
  Rope first;
  std::vector<uint8_t> lent = {'c'};
  first.append({'a', 'b'});
  first.padTo(5000);
  first.appendBorrowed(lent);
  first.keep(std::move(lent));
  const Rope second = std::move(first);
  CHECK((second.join() == "ab" + std::string(4998, '\0') + "c"));
}

TEST_CASE("Lists of bytes mean the same however they are spaced") {
  const std::vector<std::string> members = {"0",    "7",   "010",  "99", "255", "256",
                                            "1000", "1+2", "0x1f", "3",  "-1",  "20"};
  const std::vector<uint8_t> expected = {0, 7, 8, 99, 255, 0, 232, 3, 31, 3, 255, 20};
  for (const std::string_view comma : {",", ", ", " , ", ",\n", ", /* */"}) {
    CAPTURE(comma);
    for (const std::string_view extent : {"", "12", "4"}) {
      const std::string text =
          fmt::format("{}.global .b8 a[{}] = {{{}}};\n// The end.\n", kHeader, extent, fmt::join(members, comma));
      Diagnostics diagnostics;
      const ptx::Module module = ptx::parseModule(text, "", diagnostics);
      REQUIRE(diagnostics.failed() == (extent == "4"));
      if (!diagnostics.failed()) CHECK(module.variables[module.findVariable("a")].initializer == expected);
    }
  }
}

/// One kernel that calls twelve recursive functions. Each third has a jump table, and those from `firstBad` on cannot
/// be compiled.
std::string oneCaller(int firstBad) {
  std::string ptx(kHeader);
  std::string calls;
  for (int number = 0; number < 12; ++number) {
    ptx += fmt::format(".func f{}() {{ .reg .pred p; .reg .u32 r; mov.u32 r, %clock;\n", number);
    if (number % 3 == 0) ptx += "t: .branchtargets a, b; brx.idx r, t; a: add.u32 r, r, 1; b:\n";
    if (number >= firstBad) ptx += ".local .b8 x[600000]; st.local.u32 [x], r;\n";
    ptx += fmt::format("setp.lt.u32 p, r, {0}; @p call f{0}; ret; }}\n", number);
    calls += fmt::format("call f{};", number);
  }
  return ptx + ".entry k() {" + calls + "ret; }";
}

TEST_CASE("The callees of one kernel give the same bytes and messages on any number of threads") {
  for (const int firstBad : {12, 7}) {
    const CompileResult serial = compile(oneCaller(firstBad), {"-arch=sm_90", "--split-compile=1", "--verify"});
    const CompileResult parallel = compile(oneCaller(firstBad), {"-arch=sm_90", "--split-compile=5"});
    CAPTURE(serial.log);
    REQUIRE(serial.succeeded == (firstBad == 12));
    CHECK((parallel.cubin == serial.cubin));
    CHECK(parallel.log == serial.log);
  }
}

TEST_CASE("A large module does not stay in memory") {
  std::string body;
  for (int line = 0; line < 2000; ++line)
    body += "\tfma.rn.f32 \t%f10, %f11, %f12, %f13;      // A line of 64 bytes.\n";
  std::string ptx(kHeader);
  for (int number = 0; number < 500; ++number)
    ptx += fmt::format(".entry k{}() {{ .reg .f32 %f<20>;\n{}}}\n", number, body);
  const std::string path = test::scratchPath("large.ptx");
  test::writeFile(path, ptx);
  const test::ProgramResult result =
      test::runProgram({"time", "--format=%M", test::programPath("ptxas-ng"), "-arch=compute_90", path});
  REQUIRE(result.status == 0);
  CHECK(1024 * std::stoul(result.err) < ptx.size() * 3 / 4);
}

}  // namespace
}  // namespace ptxng
