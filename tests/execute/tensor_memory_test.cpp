// tcgen05, but for its products.
#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <regex>

#include "execute/tensor_kernels.h"

namespace ptxng::test {
namespace {

/// A kernel, and what it does to the image.
struct CellCase {
  std::string body;
  std::function<void(TensorImage&)> effect;
  uint32_t group = 1;
};

void checkCellCases(const std::vector<CellCase>& cases, const CompileOptions& options = {},
                    const std::string& architecture = tensorArchitecture(), std::string ptx = "") {
  for (size_t index = 0; index < cases.size(); ++index)
    ptx += cellKernel(fmt::format("k{}", index), cases[index].body, cases[index].group);
  const Compiled module = compileFor(architecture, ptx, options);
  for (size_t index = 0; index < cases.size(); ++index) {
    INFO(cases[index].body);
    const TensorImage before(cases[index].group);
    TensorImage after = before;
    cases[index].effect(after);
    checkCells(module, fmt::format("k{}", index), before, after);
  }
}

std::string cellRegisters(uint32_t count, uint32_t first = 0) {
  std::string list = fmt::format("{{%v{}", first);
  for (uint32_t index = 1; index < count; ++index) list += fmt::format(", %v{}", first + index);
  return list + "}";
}

/// The lanes and the width in words of a shape's tile, and which register of which thread has each of its cells.
struct TileShape {
  std::string_view name;
  uint32_t lanes;
  uint32_t width;
  uint32_t words;  ///< For each thread.
  std::pair<uint32_t, uint32_t> (*holder)(uint32_t lane, uint32_t column);
};

constexpr uint32_t kHalfDistance = 64;
constexpr auto kTileShapes = std::to_array<TileShape>({
    {"32x32b", 32, 1, 1, [](uint32_t lane, uint32_t) { return std::pair(lane, 0U); }},
    {"16x64b", 16, 2, 1,
     [](uint32_t lane, uint32_t column) { return std::pair(lane % 8 * 4 + column * 2 + lane / 8, 0U); }},
    {"16x128b", 16, 4, 2, [](uint32_t lane, uint32_t column) { return std::pair(lane % 8 * 4 + column, lane / 8); }},
    {"16x256b", 16, 8, 4,
     [](uint32_t lane, uint32_t column) { return std::pair(lane % 8 * 4 + column / 2, lane / 8 * 2 + column % 2); }},
    {"16x32bx2", 16, 1, 1, [](uint32_t lane, uint32_t) { return std::pair(lane, 0U); }},
});

/// Moves registers between the shape at column 0 and the plain shape at column 0.
CellCase tileCase(const TileShape& shape, uint32_t repeats, bool packs, bool loads) {
  const uint32_t words = shape.words * repeats;
  const uint32_t halves = shape.name == "16x32bx2" ? 2 : 1;
  const std::string special = fmt::format("{}.x{}{}", shape.name, repeats,
                                          !packs  ? ""
                                          : loads ? ".pack::16b"
                                                  : ".unpack::16b");
  const std::string plain = fmt::format("32x32b.x{}", words);
  const uint32_t firstLane = 32 - shape.lanes;
  const std::string place =
      fmt::format("[%own+{}]{}", firstLane << 16, halves == 2 ? fmt::format(", {}", kHalfDistance) : "");
  const auto effect = [=](TensorImage& image) {
    TensorImage old = image;
    for (uint32_t index = 0; index < 4 * halves * shape.lanes * shape.width * repeats; ++index) {
      const uint32_t column = index % (shape.width * repeats);
      const uint32_t line = index / (shape.width * repeats);
      const uint32_t quarter = line / (halves * shape.lanes) * 32;
      const uint32_t half = line / shape.lanes % halves;
      const auto [thread, word] = shape.holder(line % shape.lanes, column % shape.width);
      const auto inRegister = [&, thread = thread, word = word](TensorImage& in) -> uint32_t& {
        return in.cell(quarter + 16 * half + thread, column / shape.width * shape.words + word);
      };
      const auto inTile = [&](TensorImage& in, uint32_t part) -> uint32_t& {
        return in.cell(quarter + firstLane + line % shape.lanes,
                       half * kHalfDistance + (packs ? 2 * column + part : column));
      };
      if (loads) {
        inRegister(image) = packs ? (inTile(old, 0) & 0xffff) | inTile(old, 1) << 16 : inTile(old, 0);
      } else {
        inTile(image, 1) = inRegister(old) >> 16;
        inTile(image, 0) = packs ? inRegister(old) & 0xffff : inRegister(old);
      }
    }
    // The last word tells a shape that moves nothing from a kernel that does nothing.
    for (uint32_t lane = 0; lane < kCellLanes; ++lane) image.cell(lane, kCellColumns - 1) = 7;
  };
  return {fmt::format("tcgen05.ld.sync.aligned.{}.b32 {}, {}; tcgen05.wait::ld.sync.aligned;"
                      "tcgen05.st.sync.aligned.{}.b32 {}, {}; tcgen05.wait::st.sync.aligned; mov.b32 %v0, 7;"
                      "tcgen05.st.sync.aligned.32x32b.x1.b32 [%own+127], {{%v0}}",
                      loads ? special : plain, cellRegisters(words), loads ? place : "[%own]", loads ? plain : special,
                      loads ? "[%own]" : place, cellRegisters(words)),
          effect};
}

TEST_CASE("each shape of load and store reaches the cells of its layout", "[tensor]") {
  std::vector<CellCase> narrow;
  std::vector<CellCase> wide;
  for (const TileShape& shape : kTileShapes) {
    for (const bool loads : {false, true}) {
      narrow.push_back(tileCase(shape, loads ? 1 : 2, false, loads));
      narrow.push_back(tileCase(shape, loads ? 2 : 1, true, loads));
      wide.push_back(tileCase(shape, (shape.name == "16x32bx2" ? 32 : kCellColumns / shape.width) >> (loads ? 0 : 1),
                              false, loads));
    }
  }
  checkCellCases(narrow);
  checkCellCases(wide, {.without = "ours-r24"});
}

TEST_CASE("wide stores take constants and repeated registers, and a wait keeps a load before a store", "[tensor]") {
  std::string repeated = "{%t";
  for (uint32_t index = 1; index < 64; ++index)
    repeated += index % 3 == 0 ? ", %t" : index % 3 == 1 ? ", %v0" : ", %v1";
  checkCellCases(
      {{"mov.b32 %v0, 0; mov.b32 %v1, 9; tcgen05.st.sync.aligned.32x32b.x64.b32 [%own+32], " + repeated + "}",
        [](TensorImage& image) {
          for (uint32_t index = 0; index < kCellLanes * 64; ++index)
            image.cell(index / 64, 32 + index % 64) = std::array{index / 64, 0U, 9U}.at(index % 64 % 3);
        }},
       {"tcgen05.ld.sync.aligned.32x32b.x1.b32 {%v0}, [%own]; tcgen05.wait::ld.sync.aligned;"
        "tcgen05.st.sync.aligned.32x32b.x1.b32 [%own], {%t}; tcgen05.wait::st.sync.aligned;"
        "add.u32 %r0, %own, 2; tcgen05.st.sync.aligned.32x32b.x1.b32 [%r0+-1], {%v0}",
        [](TensorImage& image) {
          for (uint32_t lane = 0; lane < kCellLanes; ++lane)
            image.cell(lane, 1) = std::exchange(image.cell(lane, 0), lane);
        }}},
      {.without = "ours-r24"});
}

TEST_CASE("wide stores of zeros, and of loaded words that were multiplied", "[tensor]") {
  std::string zeros = "mov.b32 %v0, 0; tcgen05.st.sync.aligned.32x32b.x32.b32 [%own+96], {%v0";
  for (uint32_t word = 1; word < 32; ++word) zeros += ", %v0";
  std::string body;
  std::string stores;
  for (uint32_t first = 0; first < 96; first += 32) {
    body += fmt::format("tcgen05.ld.sync.aligned.32x32b.x32.b32 {}, [%own+{}];", cellRegisters(32, first), first);
    stores += fmt::format("tcgen05.st.sync.aligned.32x32b.x32.b32 [%own+{}], {};", first, cellRegisters(32, first));
  }
  body += "tcgen05.wait::ld.sync.aligned;";
  for (uint32_t word = 0; word < 96; ++word) body += fmt::format("mul.lo.u32 %v{0}, %v{0}, %t;", word);
  const CellCase scaled = {body + stores + zeros + "}", [](TensorImage& image) {
                             for (uint32_t index = 0; index < image.cells.size(); ++index)
                               image.cells[index] *= index % kCellColumns < 96 ? index / kCellColumns : 0;
                           }};
  checkCellCases({scaled}, {.without = "ours-r24"});
  checkCellCases({scaled}, {.oursOnly = true, .flags = {"--maxrregcount=80"}, .without = "ours-r24"});
}

TEST_CASE("a load gives the extreme of each thread's words", "[tensor]") {
  std::vector<CellCase> cases;
  const auto add = [&](std::string_view operation, bool halves,
                       const std::function<uint32_t(uint32_t, uint32_t)>& pick) {
    cases.push_back(
        {fmt::format("tcgen05.ld.red.sync.aligned.{}.x4.{} {{%v0, %v1, %v2, %v3}}, %v4, [%own+8]{};"
                     "tcgen05.wait::ld.sync.aligned; tcgen05.st.sync.aligned.32x32b.x2.b32 [%own], {{%v4, %v2}}",
                     halves ? "16x32bx2" : "32x32b", operation, halves ? ", 16" : ""),
         [=](TensorImage& image) {
           for (uint32_t thread = 0; thread < kCellLanes; ++thread) {
             const uint32_t* words = halves ? &image.cell(thread & ~16U, 8 + (thread & 16)) : &image.cell(thread, 8);
             image.cell(thread, 0) = pick(pick(words[0], words[1]), pick(words[2], words[3]));
             image.cell(thread, 1) = words[2];
           }
         }});
  };
  const auto ofFloats = [](float (*pick)(float, float), uint32_t kept, bool passesNan) {
    return [=](uint32_t a, uint32_t b) {
      const auto x = std::bit_cast<float>(a & kept);
      const auto y = std::bit_cast<float>(b & kept);
      if (std::isnan(x) || std::isnan(y)) return passesNan ? 0x7fffffff : (std::isnan(x) ? b : a) & kept;
      return std::bit_cast<uint32_t>(pick(x, y));
    };
  };
  add("min.u32", false, [](uint32_t a, uint32_t b) { return std::min(a, b); });
  add("max.s32", true, [](uint32_t a, uint32_t b) { return std::max<int32_t>(a, b); });
  add("max.f32", false, ofFloats(fmaxf, ~0U, false));
  add("min.abs.f32", true, ofFloats(fminf, 0x7fffffff, false));
  add("max.abs.NaN.f32", false, ofFloats(fmaxf, 0x7fffffff, true));
  checkCellCases(cases, {}, testedSm() == 110 ? "sm_110a" : "sm_103a");
}

CellCase fillCase(std::string_view shape, uint32_t words, int (*rowOf)(int lane), uint32_t bits = 8,
                  uint32_t group = 1) {
  return {fmt::format("@%elected tcgen05.cp.cta_group::{}.{}{} [%base+16], %a", group, shape,
                      bits == 8   ? ""
                      : bits == 6 ? ".b8x16.b6x16_p32"
                                  : ".b8x16.b4x16_p64"),
          [=](TensorImage& image) {
            for (uint32_t index = 0; index < group * kCellLanes * words; ++index) {
              const uint32_t block = index / words / kCellLanes;
              const uint32_t lane = index / words % kCellLanes;
              const int row = rowOf(static_cast<int>(lane));
              if (row < 0) continue;
              uint32_t word = 0;
              for (uint32_t bit = 0; bit < 4 * bits; ++bit) {
                const uint32_t from = index % words / 4 * 128 + index % 4 * 4 * bits + bit;
                word |= (image.byteOf(row, from / 8, block) >> from % 8 & 1U)
                        << (bit / bits * 8 + bit % bits + (bits == 4 ? 2 : 0));
              }
              image.cell(lane, 16 + index % words, block) = word;
            }
          },
          group};
}

void shiftQuarter(TensorImage& image, uint32_t first, uint32_t column, uint32_t block = 0) {
  for (uint32_t lane = first; lane < first + 31; ++lane)
    std::copy_n(&image.cell(lane + 1, column, block), 8, &image.cell(lane, column, block));
}

TEST_CASE("copies from shared memory, and shifts", "[tensor]") {
  const auto same = [](int lane) { return lane; };
  checkCellCases({fillCase("128x256b", 8, same),
                  fillCase("128x128b", 4, same, 6),
                  fillCase("128x256b", 8, same, 4, 2),
                  fillCase("4x256b", 8, [](int lane) { return lane % 32 == 0 ? lane / 32 : -1; }),
                  fillCase("64x128b.warpx2::02_13", 4, [](int lane) { return lane & 63; }),
                  fillCase("64x128b.warpx2::01_23", 4, [](int lane) { return (lane & 64) / 2 + (lane & 31); }),
                  fillCase(
                      "32x128b.warpx4", 4, [](int lane) { return lane & 31; }, 8, 2),
                  {"@%elected tcgen05.shift.cta_group::2.down [%base+0x200008]",
                   [](TensorImage& image) {
                     for (const uint32_t block : {0, 1}) shiftQuarter(image, 32, 8, block);
                   },
                   2}});
}

TEST_CASE("the request of each lane counts", "[tensor]") {
  const auto threeShifts = [](uint32_t step) -> CellCase {
    return {fmt::format("setp.lt.u32 %p, %t, 3; and.b32 %r0, %t, 1; mad.lo.u32 %r0, %r0, {}, %base;"
                        "@%p tcgen05.shift.cta_group::1.down [%r0]",
                        step),
            [=](TensorImage& image) {
              for (const uint32_t column : {0U, step, 0U}) shiftQuarter(image, 0, column);
            }};
  };
  checkCellCases({threeShifts(0)});
  // ptxas takes the address of one lane for all.
  checkCellCases({threeShifts(8)}, {.oursOnly = true});
}

/// Only the first warp runs `body`, and the compiler can tell that it is whole.
std::string inFirstWarp(std::string_view body) {
  return fmt::format(
      "shfl.sync.idx.b32 %r9, %t, 0, 31, -1; setp.ne.u32 %p, %r9, 0; @%p bra skip; {}; skip: mov.b32 %r9, 0", body);
}

TEST_CASE("a whole warp makes the request of its elected lane once", "[tensor]") {
  const std::string shift = " tcgen05.shift.cta_group::1.down ";
  const auto shifts = [](const std::vector<uint32_t>& columns) {
    return [=](TensorImage& image) {
      for (const uint32_t column : columns) shiftQuarter(image, 0, column);
    };
  };
  // More operands than there are registers for them, and each comes back.
  constexpr auto kStarts = std::to_array<uint32_t>({0, 1, 0, 2, 3, 4, 5, 6, 7, 8, 1, 9, 0, 8});
  std::string copies = "elect.sync _|%done, -1;";
  for (size_t index = 0; index < kStarts.size(); ++index) {
    copies += fmt::format(
        "add.u64 %d, %a, {}; add.u32 %r1, %base, %zero; xor.b32 %r1, %r1, {};"
        "@%done tcgen05.cp.cta_group::1.128x128b [%r1], %d;",
        8 * kStarts.at(index), 4 * index);
  }
  const auto copied = [&](TensorImage& image) {
    for (uint32_t index = 0; index < kStarts.size() * kCellLanes; ++index) {
      const uint32_t lane = index % kCellLanes;
      std::memcpy(&image.cell(lane, index / kCellLanes * 4),
                  &image.byteOf(lane, 0, 0, 128 * kStarts.at(index / kCellLanes)), 16);
    }
  };
  checkCellCases(
      {{inFirstWarp(copies + "mov.b32 %r1, 0"), copied},
       {inFirstWarp(
            "mov.u32 %r1, %zero; again: .pragma \"nounroll\"; add.u32 %r2, %base, %r1; elect.sync _|%done, -1; @%done" +
            shift + "[%r2]; @%done" + shift + "[%base]; add.u32 %r1, %r1, 8; setp.lt.u32 %p, %r1, 24; @%p bra again"),
        shifts({0, 0, 8, 0, 16, 0})},
       {inFirstWarp("elect.sync _|%done, -1; setp.ne.and.u32 %p, %zero, 0, %done; @%p" + shift +
                    "[%base]; setp.eq.and.u32 %p, %zero, 0, %done; @%p" + shift + "[%base+8]"),
        shifts({8})},
       // The lanes rejoin where another path, which has a phi, does too.
       {inFirstWarp(
            "mov.u32 %r1, 16; setp.ne.u32 %p, %zero, 0; @%p bra merge; mov.u32 %r1, 8; elect.sync _|%done, -1; @%done" +
            shift + "[%base]; merge: add.u32 %r1, %r1, %base; elect.sync _|%done, -1; @%done" + shift + "[%r1]"),
        shifts({0, 8})},
       // What the elected lane alone computes stays its own.
       {inFirstWarp(
            "elect.sync _|%done, -1; mov.u32 %r1, 0; @!%done bra others;" + shift +
            "[%base]; mov.u32 %r1, 8; others: redux.sync.add.u32 %r1, %r1, -1; add.u32 %r1, %r1, %base; @%done" +
            shift + "[%r1]"),
        shifts({0, 8})}});
}

TEST_CASE("nobody makes the request of an elected lane that has exited", "[tensor]") {
  const Compiled module = compileFor(tensorArchitecture(), R"(.visible .entry k(.param .u64 out) {
    .shared .align 8 .b64 mbarrier; .reg .pred elected, done; .reg .b32 t; .reg .b64 o;
    elect.sync _|elected, -1; @elected mbarrier.init.shared.b64 [mbarrier], 1; bar.warp.sync -1;
    ld.param.u64 o, [out]; ld.global.u32 t, [o+4]; setp.eq.and.u32 done, t, 0, elected; @done exit;
    @elected tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [mbarrier];
    mbarrier.test_wait.parity.shared.b64 done, [mbarrier], 0; mbarrier.test_wait.parity.shared.b64 done, [mbarrier], 0;
    selp.u32 t, 2, 1, done; st.global.u32 [o], t; ret; })",
                                     {.oursOnly = true});
  for (const Run& run : module.run({.kernel = "k", .block = {32}, .arguments = {zeros<uint32_t>(2)}}))
    CHECK(run.buffer<uint32_t>(0).front() == 1);
}

TEST_CASE("wide loads that outnumber the registers are spilled one at a time", "[tensor]") {
  std::string body = ".reg .b32 %w<256>;";
  for (uint32_t word = 0; word < 256; ++word) {
    body += fmt::format("{}%w{}", word % 64 == 0 ? "tcgen05.ld.sync.aligned.32x32b.x64.b32 {" : ", ", word);
    if (word % 64 == 63) body += fmt::format("}}, [%own+{}];", word / 64 * 16);
  }
  body += "tcgen05.wait::ld.sync.aligned; mov.b32 %v0, 0;";
  for (uint32_t step = 0; step < 256; ++step)
    body += fmt::format("mad.lo.u32 %v0, %v0, 3, %w{};", step % 4 * 64 + step / 4);
  body += "tcgen05.st.sync.aligned.32x32b.x1.b32 [%own], {%v0}";
  const auto hashed = [](TensorImage& image) {
    for (uint32_t lane = 0; lane < kCellLanes; ++lane) {
      uint32_t hash = 0;
      for (uint32_t step = 0; step < 256; ++step) hash = hash * 3 + image.cell(lane, step % 4 * 16 + step / 4);
      image.cell(lane, 0) = hash;
    }
  };
  checkCellCases({{body, hashed}}, {.without = "ours-r24"});

  const std::string input = scratchPath("wide.ptx");
  writeFile(input, ".version 9.0\n.target sm_100a\n.address_size 64\n" + cellKernel("k", body));
  const std::string report =
      runProgram({programPath("ptxas-ng"), "-arch=sm_100a", "-v", input, "-o", scratchPath("wide.cubin")}).err;
  std::smatch stores;
  REQUIRE(std::regex_search(report, stores, std::regex(R"((\d+) bytes spill stores)")));
  CHECK(std::stoul(stores[1]) < 2 * 64 * sizeof(uint32_t));
}

TEST_CASE("tensor memory in functions and relocatable objects", "[tensor]") {
  const std::string callee = R"(.visible .func swap(.reg .b32 own) { .reg .b32 a, b; .reg .pred p;
    tcgen05.ld.sync.aligned.32x32b.x2.b32 {a, b}, [own]; tcgen05.wait::ld.sync.aligned;
    tcgen05.st.sync.aligned.32x32b.x2.b32 [own], {b, a}; tcgen05.wait::st.sync.aligned;
    mov.u32 a, %tid.x; setp.eq.u32 p, a, 0; @p tcgen05.shift.cta_group::1.down [own+8]; ret; }
  )";
  const CellCase call = {
      "mov.u64 %d, swap; mad.wide.u32 %d, %zero, 1, %d; form: .callprototype _(.reg .b32 _); call %d, (%own), form",
      [](TensorImage& image) {
        for (uint32_t lane = 0; lane < kCellLanes; ++lane) std::swap(image.cell(lane, 0), image.cell(lane, 1));
        shiftQuarter(image, 0, 8);
      }};
  for (const CompileOptions& options :
       std::vector<CompileOptions>{{}, {.linked = true}, {.flags = {"-ewp"}, .linked = true}})
    checkCellCases({call}, options, tensorArchitecture(), callee);
}

/// For two warps in each block, which both allocate. `out` gets the addresses.
std::string allocatingKernel(std::string_view name, std::string_view body, uint32_t group = 1) {
  std::string text = fmt::format(R"(.visible .entry {}(.param .u64 out, .param .u32 columns) {} {{
    .shared .align 4 .b32 answers[8]; .reg .b32 t, s, n, a, b; .reg .b64 o; .reg .pred p;
    ld.param.u64 o, [out]; ld.param.u32 n, [columns]; mov.u32 t, %tid.x; shr.u32 t, t, 5; setp.eq.u32 p, t, 0;
    mov.u32 s, answers; mad.lo.u32 s, t, 8, s; mov.u32 a, %ctaid.x; mad.lo.u32 t, a, 2, t; mad.wide.u32 o, t, 8, o;
    {}; ret; }}
  )",
                                 name, group == 2 ? ".reqnctapercluster 2" : "", body);
  for (size_t at = 0; (at = text.find('#', at)) != std::string::npos;)
    text.replace(at, 1, fmt::format(".cta_group::{}.sync.aligned", group));
  return text;
}

sim::Launch allocatingLaunch(std::string kernel, uint32_t columns) {
  return {.kernel = std::move(kernel), .grid = {2}, .block = {64}, .arguments = {zeros<uint32_t>(8), scalar(columns)}};
}

TEST_CASE("allocations do not overlap, wait for room, and agree within a pair", "[tensor]") {
  const std::string twice =
      "tcgen05.alloc#.shared::cta.b32 [s], n; tcgen05.alloc#.shared::cta.b32 [s+4], 32;"
      "ld.shared.b32 a, [s]; ld.shared.b32 b, [s+4]; st.global.v2.b32 [o], {a, b};";
  const std::string free = "tcgen05.dealloc#.b32 b, 32; tcgen05.dealloc#.b32 a, n";
  const std::string sync = "barrier.cluster.arrive; barrier.cluster.wait;";
  const Compiled module =
      compileFor(tensorArchitecture(), allocatingKernel("apart", twice + "bar.sync 0;" + free) +
                                           allocatingKernel("paired", sync + "@!p ret;" + twice + sync + free, 2));
  // ptxas frees the columns before it strikes them from its books, which a waiting warp may have written by then.
  const Compiled waiting = compileFor(tensorArchitecture(),
                                      allocatingKernel("inTurn",
                                                       "tcgen05.alloc#.shared::cta.b32 [s], n; ld.shared.b32 a, [s];"
                                                       "st.global.v2.b32 [o], {a, n}; tcgen05.dealloc#.b32 a, n"),
                                      {.oursOnly = true});
  for (const uint64_t seed : {1, 2, 3}) {
    for (const Run& run : module.run(allocatingLaunch("apart", 128), {.seed = seed})) {
      INFO(run.compiler);
      const std::vector<uint32_t> starts = run.buffer<uint32_t>(0);
      uint32_t units = 0;
      for (size_t index = 0; index < 4; ++index) units |= (index % 2 == 0 ? 15U : 1U) << starts[index] / 32;
      CHECK(std::popcount(units) == 10);
    }
    for (const Run& run : waiting.run(allocatingLaunch("inTurn", 512), {.seed = seed}))
      CHECK(run.buffer<uint32_t>(0) == std::vector<uint32_t>{0, 512, 0, 512, 0, 512, 0, 512});
    for (const Run& run : module.run(allocatingLaunch("paired", 64), {.seed = seed}))
      CHECK(run.buffer<uint32_t>(0) == std::vector<uint32_t>{448, 416, 0, 0, 448, 416, 0, 0});
  }
}

TEST_CASE("the low half of a generic address names shared memory", "[tensor]") {
  const Compiled module = compileFor(tensorArchitecture(), allocatingKernel("k", R"(@!p ret;
    { .shared .align 8 .b64 mbarrier; .reg .pred q; tcgen05.alloc#.b32 [s+4], n; ld.shared.b32 a, [s+4];
    mov.u32 b, mbarrier; elect.sync _|q, -1; @q mbarrier.init.shared.b64 [b], 1;
    @q tcgen05.commit.cta_group::1.mbarrier::arrive::one.b64 [b]; bar.warp.sync -1;
    spin: mbarrier.try_wait.parity.shared.b64 q, [b], 0; @!q bra spin; }
    st.global.v2.b32 [o], {a, n}; tcgen05.dealloc#.b32 a, n)"));
  for (const Run& run : module.run(allocatingLaunch("k", 64)))
    CHECK(run.buffer<uint32_t>(0) == std::vector<uint32_t>{448, 64, 0, 0, 448, 64, 0, 0});
}

TEST_CASE("misuse of the allocator traps", "[tensor]") {
  const std::string allocate = "@!p ret; tcgen05.alloc#.shared::cta.b32 [s], 64; ld.shared.b32 a, [s];";
  const std::vector<std::pair<std::string, std::string_view>> cases = {
      {"tcgen05.relinquish_alloc_permit#;" + allocate + "tcgen05.dealloc#.b32 a, 64", "BPT"},
      {allocate + "tcgen05.dealloc#.b32 a, 64; tcgen05.dealloc#.b32 a, 64", "BPT"},
      {allocate + "add.u32 a, a, 32; tcgen05.dealloc#.b32 a, 32", "BPT"},
      {allocate + "tcgen05.dealloc#.b32 a, 128", "BPT"},
      {allocate + "ret", "exits with tensor memory"}};
  std::string ptx;
  for (size_t index = 0; index < cases.size(); ++index)
    ptx += allocatingKernel(fmt::format("k{}", index), cases[index].first);
  const Compiled module = compileFor(tensorArchitecture(), ptx);
  for (size_t index = 0; index < cases.size(); ++index) {
    for (const Run& run : module.runAllowingFaults(allocatingLaunch(fmt::format("k{}", index), 0))) {
      INFO(run.compiler << ": " << cases[index].first);
      CHECK_THAT(run.outcome.fault.value_or(sim::Fault()).message, Catch::Contains(std::string(cases[index].second)));
    }
  }
}

}  // namespace
}  // namespace ptxng::test
