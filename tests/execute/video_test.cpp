#include <fmt/format.h>

#include <algorithm>
#include <catch2/catch.hpp>

#include "execute/table.h"

namespace ptxng::test {
namespace {

int64_t videoPart(uint64_t word, uint32_t index, uint32_t bits, bool isSigned) {
  const uint64_t top = word >> (index * bits) << (64 - bits);
  return isSigned ? static_cast<int64_t>(top) >> (64 - bits) : static_cast<int64_t>(top >> (64 - bits));
}

int64_t videoClamp(int64_t value, uint32_t bits, bool isSigned) {
  const int64_t highest = (int64_t{1} << (isSigned ? bits - 1 : bits)) - 1;
  return std::clamp(value, isSigned ? ~highest : 0, highest);
}

struct VideoOperation {
  const char* name;
  int64_t (*host)(int64_t, int64_t);
};

constexpr auto kVideoOperations = std::to_array<VideoOperation>({
    {"add", [](int64_t a, int64_t b) { return a + b; }},
    {"sub", [](int64_t a, int64_t b) { return a - b; }},
    {"absdiff", [](int64_t a, int64_t b) { return std::abs(a - b); }},
    {"min", [](int64_t a, int64_t b) { return std::min(a, b); }},
    {"max", [](int64_t a, int64_t b) { return std::max(a, b); }},
});

void addVideoRow(std::vector<Row>& rows, const std::string& ptx, const std::function<uint64_t(In)>& host) {
  rows.push_back({ptx, Ty::B32, {Ty::B32, Ty::B32, Ty::B32}, host});
}

void addSimdRows(std::vector<Row>& rows, const VideoOperation& operation, uint32_t lanes, bool isSigned) {
  const uint32_t bits = 32 / lanes;
  const std::string opcode = fmt::format("v{0}{1}{2}{2}{2}", operation.name, lanes, isSigned ? ".s32" : ".u32");
  const auto lane = [=](In x, uint32_t a, uint32_t b) {
    return operation.host(videoPart(x[1] << 32 | x[0], a, bits, isSigned),
                          videoPart(x[1] << 32 | x[0], b, bits, isSigned));
  };
  const uint64_t mask = (1U << bits) - 1;
  for (const bool saturates : {false, true}) {
    addVideoRow(rows, opcode + (saturates ? ".sat" : "") + " %0, %1, %2, %3;", [=](In x) {
      uint64_t result = 0;
      for (uint32_t index = 0; index < lanes; ++index) {
        const int64_t value = lane(x, index, lanes + index);
        result |= ((saturates ? videoClamp(value, bits, isSigned) : value) & mask) << (index * bits);
      }
      return result;
    });
  }
  const std::string operands = lanes == 4 ? " %0.b1, %1.b0060, %2.b7727, %3;" : " %0.h1, %1.h20, %2.h13, %3;";
  const auto chosen = [=](In x) { return lanes == 4 ? lane(x, 6, 2) : lane(x, 2, 1); };
  addVideoRow(rows, opcode + ".add" + operands, [=](In x) { return x[2] + chosen(x); });
  addVideoRow(rows, opcode + operands, [=](In x) { return (x[2] & ~(mask << bits)) | (chosen(x) & mask) << bits; });
}

TEST_CASE("SIMD video instructions", "[video]") {
  std::vector<Row> rows;
  constexpr VideoOperation kAverage = {"avrg",
                                       [](int64_t a, int64_t b) { return (a + b + (a + b >= 0 ? 1 : 0)) >> 1; }};
  for (const uint32_t lanes : {2, 4}) {
    for (const bool isSigned : {false, true}) {
      for (const VideoOperation& operation : kVideoOperations) addSimdRows(rows, operation, lanes, isSigned);
      addSimdRows(rows, kAverage, lanes, isSigned);
    }
    addVideoRow(rows, fmt::format("vset{}.s32.u32.lt.add %0, %1, %2, %3;", lanes), [=](In x) {
      uint64_t sum = x[2];
      for (uint32_t lane = 0; lane < lanes; ++lane) {
        sum += videoPart(x[0], lane, 32 / lanes, true) < videoPart(x[1], lane, 32 / lanes, false) ? 1 : 0;
      }
      return sum;
    });
  }
  checkRows(rows);
}

TEST_CASE("scalar video instructions", "[video]") {
  std::vector<Row> rows;
  for (const bool isSigned : {false, true}) {
    const std::string type = isSigned ? ".s32" : ".u32";
    const auto whole = [=](uint64_t word) { return videoPart(word, 0, 32, isSigned); };
    for (const VideoOperation& operation : kVideoOperations) {
      const std::string opcode = fmt::format("v{0}{1}{1}{1}", operation.name, type);
      const auto both = [=](In x) { return operation.host(whole(x[0]), whole(x[1])); };
      const auto parts = [=](In x) {
        return operation.host(videoPart(x[0], 2, 8, isSigned), videoPart(x[1], 1, 16, isSigned));
      };
      addVideoRow(rows, opcode + " %0, %1, %2;", both);
      addVideoRow(rows, opcode + ".sat %0, %1, %2;", [=](In x) { return videoClamp(both(x), 32, isSigned); });
      addVideoRow(rows, opcode + ".add %0, %1.b2, %2.h1, %3;", [=](In x) { return parts(x) + x[2]; });
      addVideoRow(rows, opcode + ".sat.max %0, %1.b2, %2.h1, %3;",
                  [=](In x) { return std::max(videoClamp(parts(x), 32, isSigned), whole(x[2])); });
      addVideoRow(rows, opcode + " %0.h1, %1.b2, %2.h1, %3;", [=](In x) { return (x[2] & 0xffff) | parts(x) << 16; });
      addVideoRow(rows, opcode + ".sat %0.b0, %1.b2, %2.h1, %3;",
                  [=](In x) { return (x[2] & ~0xffU) | (videoClamp(parts(x), 8, isSigned) & 0xff); });
    }
    addVideoRow(rows, fmt::format("vshl{0}{0}.u32.wrap %0, %1, %2.b1;", type),
                [](In x) { return x[0] << (x[1] >> 8 & 31); });
    addVideoRow(rows, fmt::format("vshr{0}{0}.u32.clamp %0, %1, %2;", type),
                [=](In x) { return whole(x[0]) >> std::min<uint64_t>(x[1], 32); });
    addVideoRow(rows, fmt::format("vset{0}{0}.le.add %0, %1, %2, %3;", type),
                [=](In x) { return x[2] + (whole(x[0]) <= whole(x[1]) ? 1 : 0); });
    const auto product = [=](In x) { return videoPart(x[0], 0, 16, isSigned) * whole(x[1]); };
    addVideoRow(rows, fmt::format("vmad{0}{0}{0}.po.shr7 %0, %1.h0, %2, %3;", type),
                [=](In x) { return (product(x) + whole(x[2]) + 1) >> 7; });
    addVideoRow(rows, fmt::format("vmad{0}{0}{0}.sat %0, %1.h0, %2, %3;", type),
                [=](In x) { return videoClamp(product(x) + whole(x[2]), 32, isSigned); });
    addVideoRow(rows, fmt::format("vmad{0}{0}{0} %0, -%1.h0, %2, %3;", type), [=](In x) { return x[2] - product(x); });
    addVideoRow(rows, fmt::format("vmad{0}{0}{0} %0, %1.h0, %2, -%3;", type), [=](In x) { return product(x) - x[2]; });
  }
  // ptxas 13.0 departs from the manual in these: it merges an upper half without shifting it up, clamps a negative
  // value to the top of a byte, and lets 33-bit intermediate values wrap.
  for (Row& row : rows) {
    const auto has = [&](std::string_view text) { return row.ptx.find(text) != std::string::npos; };
    const bool wraps = has("vadd.u32.u32.u32.sat %0, ") || has("vmad.u32.u32.u32.");
    if (has("%0.h1") || has(".sat %0.b0") || wraps) row.ptxasIsWrong = [](In) { return true; };
  }
  checkRows(rows);
}

}  // namespace

}  // namespace ptxng::test
