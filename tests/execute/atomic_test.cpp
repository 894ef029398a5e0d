// Every atomic operation and type, in each space. Results must be those of some order of the threads.
#include <fmt/core.h>
#include <llvm/ADT/APFloat.h>

#include <catch2/catch.hpp>
#include <cstring>
#include <random>

#include "execute/harness.h"
#include "execute/lanes.h"

namespace ptxng::test {
namespace {

using Element = uint64_t;

struct AtomicRow {
  std::string operation;
  std::string type;
  uint32_t bytes;  ///< Of the type.
  /// For one element. Those of `b128` are its halves; `cas` compares with the data and stores its complement.
  std::function<Element(Element, Element)> apply;
  const llvm::fltSemantics* format = nullptr;
  uint32_t count = 1;  ///< The vector's size.

  uint32_t totalBytes() const { return bytes * count; }
  uint32_t elementBytes() const {
    return format != nullptr ? llvm::APFloat::getSizeInBits(*format) / 8 : std::min(bytes, 8U);
  }
};

llvm::APFloat floatOf(const llvm::fltSemantics& format, Element bits) {
  return {format, llvm::APInt(llvm::APFloat::getSizeInBits(format), bits)};
}

AtomicRow floatRow(const std::string& operation, const std::string& type, uint32_t bytes,
                   const llvm::fltSemantics& format, uint32_t count) {
  const auto apply = [=, &format](Element old, Element data) {
    const llvm::APFloat a = floatOf(format, old);
    const llvm::APFloat b = floatOf(format, data);
    return (operation == "add"   ? a + b
            : operation == "min" ? minnum(a, b)
                                 : maxnum(a, b))
        .bitcastToAPInt()
        .getZExtValue();
  };
  return {operation + (llvm::APFloat::getSizeInBits(format) == 16 ? ".noftz" : ""), type, bytes, apply, &format, count};
}

std::vector<AtomicRow> atomicRows() {
  std::vector<AtomicRow> rows;
  const auto swapIfEqual = [](Element old, Element data) { return old == data ? ~data : old; };
  const auto replace = [](Element, Element data) { return data; };
  for (const uint32_t bytes : {4, 8}) {
    const auto type = [&](char kind) { return fmt::format("{}{}", kind, 8 * bytes); };
    const auto less = [=](Element a, Element b) {
      return llvm::SignExtend64(a, 8 * bytes) < llvm::SignExtend64(b, 8 * bytes);
    };
    rows.insert(rows.end(), {{"add", type('u'), bytes, std::plus<>()},
                             {"min", type('u'), bytes, [](Element a, Element b) { return std::min(a, b); }},
                             {"max", type('u'), bytes, [](Element a, Element b) { return std::max(a, b); }},
                             {"min", type('s'), bytes, [=](Element a, Element b) { return std::min(a, b, less); }},
                             {"max", type('s'), bytes, [=](Element a, Element b) { return std::max(a, b, less); }},
                             {"and", type('b'), bytes, std::bit_and<>()},
                             {"or", type('b'), bytes, std::bit_or<>()},
                             {"xor", type('b'), bytes, std::bit_xor<>()},
                             {"exch", type('b'), bytes, replace},
                             {"cas", type('b'), bytes, swapIfEqual}});
  }
  rows.insert(rows.end(),
              {{"add", "s32", 4, std::plus<>()},
               {"inc", "u32", 4, [](Element old, Element limit) { return old >= limit ? 0 : old + 1; }},
               {"dec", "u32", 4, [](Element old, Element limit) { return old == 0 || old > limit ? limit : old - 1; }},
               {"cas", "b16", 2, swapIfEqual},
               {"cas", "b128", 16, swapIfEqual},
               {"exch", "b128", 16, replace},
               floatRow("add", "f64", 8, llvm::APFloat::IEEEdouble(), 1)});
  for (const uint32_t count : {1, 2, 4}) rows.push_back(floatRow("add", "f32", 4, llvm::APFloat::IEEEsingle(), count));
  for (const auto& [name, format] :
       {std::pair("f16", &llvm::APFloat::IEEEhalf()), std::pair("bf16", &llvm::APFloat::BFloat())}) {
    const std::string packed = std::string(name) + "x2";
    rows.insert(rows.end(), {floatRow("add", name, 2, *format, 1), floatRow("add", packed, 4, *format, 1),
                             floatRow("min", name, 2, *format, 2), floatRow("add", name, 2, *format, 8),
                             floatRow("max", packed, 4, *format, 2), floatRow("min", packed, 4, *format, 4)});
  }
  return rows;
}

struct AtomicPlace {
  std::string qualifiers;
  std::string address;  ///< A register that points at the cells.
  bool inShared;
};

constexpr uint32_t kAtomicThreads = 64;
/// Thread t updates cell t / 2 % 16, so two lanes of each warp contend for it, and neighbours share a word.
constexpr uint32_t kAtomicCells = 16;
constexpr uint32_t kCellArea = 256;

constexpr std::string_view kAtomicKernel = R"(
.visible .entry k{index}(.param .u64 cells, .param .u64 data) {{
  .reg .b32 t, word;
  .reg .b64 inGlobal, inShared, generic, mine, at, low, high;
  .reg .b{bits} v<8>, swap;
  .shared .align 16 .b8 copy[256];
  mov.u32 t, %tid.x;
  ld.param.u64 inGlobal, [cells];
  ld.param.u64 mine, [data];
  mov.u64 inShared, copy;
  cvta.shared.u64 generic, inShared;
  mad.wide.u32 low, t, 4, inGlobal;
  ld.global.u32 word, [low];
  mad.wide.u32 low, t, 4, inShared;
  st.shared.u32 [low], word;
  bar.sync 0;
  mad.wide.u32 mine, t, {size}, mine;
  ld.global{shape}.b{bits} {values}, [mine];
  {complement}
  bfe.u32 word, t, 1, 4;
  mad.wide.u32 at, word, {size}, {address};
  add.u64 at, at, -{size};
  {instruction}
  st.global{shape}.b{bits} [mine], {values};
  bar.sync 0;
  {copyBack}
}}
)";

std::string atomicKernel(size_t index, const AtomicRow& row, const AtomicPlace& place, bool returns) {
  const std::string shape = row.count > 1 ? fmt::format(".v{}", row.count) : "";
  std::string values = "v0";
  for (uint32_t element = 1; element < row.count; ++element) values += fmt::format(", v{}", element);
  if (row.count > 1) values = "{" + values + "}";
  const bool compares = row.operation == "cas";
  const std::string complement =
      row.bytes == 16 ? "mov.b128 {low, high}, v0; not.b64 low, low; not.b64 high, high; mov.b128 swap, {low, high};"
                      : fmt::format("not.b{} swap, v0;", 8 * row.bytes);
  const std::string instruction =
      fmt::format("{}{}.{}{}.{} {}[at + {}], {}{};", returns ? "atom" : "red", place.qualifiers, row.operation, shape,
                  row.type, returns ? values + ", " : "", row.totalBytes(), values, compares ? ", swap" : "");
  const std::string_view copyBack =
      "mad.wide.u32 low, t, 4, inShared; ld.shared.u32 word, [low]; mad.wide.u32 low, t, 4, inGlobal; st.global.u32 "
      "[low], word;";
  return fmt::format(kAtomicKernel, fmt::arg("index", index), fmt::arg("bits", 8 * row.bytes),
                     fmt::arg("size", row.totalBytes()), fmt::arg("shape", shape), fmt::arg("values", values),
                     fmt::arg("complement", compares ? complement : ""), fmt::arg("address", place.address),
                     fmt::arg("instruction", instruction), fmt::arg("copyBack", place.inShared ? copyBack : ""));
}

Element elementAt(const std::vector<uint8_t>& bytes, const AtomicRow& row, size_t offset) {
  Element value = 0;
  std::memcpy(&value, &bytes.at(offset), row.elementBytes());
  return value;
}

/// Floats are moderate, and for `cas` values are all ones or all zeros, so that comparisons go both ways.
std::vector<uint8_t> randomElements(const AtomicRow& row, size_t size, std::mt19937_64& random) {
  std::vector<uint8_t> bytes(size);
  Element value = 0;
  for (size_t offset = 0; offset < size; offset += row.elementBytes()) {
    if (row.operation != "cas") {
      value = random();
    } else if (offset % row.bytes == 0) {
      value = 0 - random() % 2;
    }
    if (row.format != nullptr) {
      llvm::APFloat number(static_cast<double>(static_cast<int32_t>(value)) / 1e8);
      bool inexact = false;
      number.convert(*row.format, llvm::RoundingMode::NearestTiesToEven, &inexact);
      value = number.bitcastToAPInt().getZExtValue();
    }
    std::memcpy(&bytes[offset], &value, row.elementBytes());
  }
  return bytes;
}

/// The elements, as "cell.offset", that no order of their four threads explains.
std::vector<std::string> unexplainedElements(const AtomicRow& row, bool returns, const sim::Launch& launch,
                                             const sim::Outcome& outcome) {
  std::vector<std::string> unexplained;
  const uint32_t size = row.totalBytes();
  for (uint32_t position = 0; position < kAtomicCells * size; position += row.elementBytes()) {
    const uint32_t cell = position / size;
    std::array<uint32_t, 4> threads = {2 * cell, 2 * cell + 1, 2 * cell + 32, 2 * cell + 33};
    bool explained = false;
    do {
      Element value = elementAt(launch.arguments[0].bytes, row, position);
      explained = true;
      for (const uint32_t thread : threads) {
        const size_t offset = thread * size + position % size;
        explained &= !returns || elementAt(outcome.arguments[1].bytes, row, offset) == value;
        value = row.apply(value, elementAt(launch.arguments[1].bytes, row, offset)) &
                llvm::maskTrailingOnes<Element>(8 * row.elementBytes());
      }
      explained &= elementAt(outcome.arguments[0].bytes, row, position) == value;
    } while (!explained && std::next_permutation(threads.begin(), threads.end()));
    if (!explained) unexplained.push_back(fmt::format("{}.{}", cell, position % size));
  }
  return unexplained;
}

void checkAtomicRows(const std::vector<AtomicRow>& rows, const AtomicPlace& place, bool returns, bool oursOnly) {
  std::string ptx;
  for (size_t index = 0; index < rows.size(); ++index) ptx += atomicKernel(index, rows[index], place, returns);
  const Compiled module(ptx, {.oursOnly = oursOnly});
  for (size_t index = 0; index < rows.size(); ++index) {
    const AtomicRow& row = rows[index];
    INFO("k" << index << ": " << place.qualifiers << "." << row.operation << ".v" << row.count << "." << row.type);
    std::mt19937_64 random(index);
    const sim::Launch launch = {
        .kernel = fmt::format("k{}", index),
        .block = {kAtomicThreads},
        .arguments = {buffer(randomElements(row, kCellArea, random)),
                      buffer(randomElements(row, size_t{kAtomicThreads} * row.totalBytes(), random))}};
    for (const Run& run : module.run(launch, {.seed = index})) {
      INFO(run.compiler);
      CHECK(unexplainedElements(row, returns, launch, run.outcome) == std::vector<std::string>());
    }
  }
}

void checkAtomics(const AtomicPlace& place, bool returns) {
  std::vector<AtomicRow> rows;
  std::vector<AtomicRow> fatalToPtxas;
  for (const AtomicRow& row : atomicRows()) {
    if ((place.inShared && row.count > 1) || (!returns && (row.operation == "cas" || row.operation == "exch")))
      continue;
    (row.count == 8 ? fatalToPtxas : rows).push_back(row);
  }
  checkAtomicRows(rows, place, returns, false);
  if (!fatalToPtxas.empty()) checkAtomicRows(fatalToPtxas, place, returns, true);
}

/// The odd threads run `code`, which leaves its total at `[g]`.
LaneCase totalOfOddThreads(const std::string& code, uint32_t start,
                           const std::function<uint32_t(uint32_t, uint32_t)>& fold) {
  const std::string body = fmt::format(
      "st.global.u32 [g], {}; bar.sync 0; and.b32 a, x, 1; setp.eq.u32 p, a, 0; @p bra J; {} J: bar.sync 0; "
      "ld.global.u32 y, [g];",
      start, code);
  return {code, body, [=](const Thread& thread) {
            uint32_t total = start;
            for (const uint32_t x : thread.inputs) total = x % 2 != 0 ? fold(total, x) : total;
            return total;
          }};
}

TEST_CASE("atomics of a warp on one address", "[atomic]") {
  const auto lessSigned = [](uint32_t a, uint32_t b) { return static_cast<int32_t>(a) < static_cast<int32_t>(b); };
  // Each thread marks the slot that its ticket names, and then reads one.
  const auto tickets = [](const std::string& draw) {
    const std::string body =
        "mov.u32 b, words; mad.lo.u32 c, t, 4, b; st.shared.u32 [c], 0; bar.sync 0;"
        "and.b32 a, x, 1; setp.eq.u32 p, a, 0; @p bra J;" +
        draw + "mad.lo.u32 a, a, 4, b; red.shared.add.u32 [a], 1; J: bar.sync 0; ld.shared.u32 y, [c];";
    return LaneCase{
        draw, body, [](const Thread& thread) {
          return thread.id < std::ranges::count_if(thread.inputs, [](uint32_t x) { return x % 2 != 0; }) ? 1 : 0;
        }};
  };
  checkLaneCases({
      totalOfOddThreads("red.global.add.u32 [g], x;", 5, std::plus<>()),
      totalOfOddThreads("atom.global.add.u32 a, [g], 3;", 5, [](uint32_t total, uint32_t) { return total + 3; }),
      totalOfOddThreads("red.global.min.s32 [g], x;", 5,
                        [=](uint32_t a, uint32_t b) { return std::min(a, b, lessSigned); }),
      totalOfOddThreads("red.global.max.u32 [g], x;", 5, [](uint32_t a, uint32_t b) { return std::max(a, b); }),
      totalOfOddThreads("red.global.and.b32 [g], x;", 7, std::bit_and<>()),
      totalOfOddThreads("red.global.xor.b32 [g], x;", 5, std::bit_xor<>()),
      totalOfOddThreads("and.b32 b, x, 0xfff; red.global.or.b32 [g], b;", 0,
                        [](uint32_t a, uint32_t b) { return a | (b & 0xfff); }),
      totalOfOddThreads("atom.global.exch.b32 a, [g], 9;", 5, [](uint32_t, uint32_t) { return 9; }),
      totalOfOddThreads("atom.cas.b64 w, [g], 5, 8;", 5, [](uint32_t, uint32_t) { return 8; }),
      tickets("atom.global.add.u32 a, [g], 2; shr.u32 a, a, 1;"),
      tickets("atom.global.add.u64 w, [g], 0x180000000; div.u64 w, w, 0x180000000; cvt.u32.u64 a, w;"),
  });
}

TEST_CASE("atom in each space", "[atomic]") {
  checkAtomics({".global", "inGlobal", false}, true);
  checkAtomics({".acq_rel.cta.shared", "inShared", true}, true);
  checkAtomics({".acquire.sys", "inGlobal", false}, true);
  checkAtomics({".relaxed.gpu", "generic", true}, true);
}

TEST_CASE("red in each space", "[atomic]") {
  checkAtomics({".release.cluster.global", "inGlobal", false}, false);
  checkAtomics({".shared", "inShared", true}, false);
  checkAtomics({".cta.shared::cluster", "inShared", true}, false);
}

}  // namespace
}  // namespace ptxng::test
