// Tensor copies through maps that the kernels build with tensormap.replace.
#include <fmt/format.h>

#include <catch2/catch.hpp>
#include <functional>

#include "execute/bulk_kernels.h"
#include "execute/tensor_kernels.h"

namespace ptxng::test {
namespace {

using Coordinates = std::array<int32_t, 5>;
using TensorWords = std::vector<uint32_t>;

constexpr Coordinates kTensorSizes = {10, 5, 4, 3, 3};
constexpr Coordinates kTensorStrides = {4, 48, 256, 1024, 3072};
constexpr Coordinates kTensorBox = {4, 2, 2, 2, 2};
constexpr Coordinates kLoadCorner = {8, -1, 1, 0, 1};
constexpr Coordinates kStoreCorner = {4, 3, 2, 2, 0};
constexpr size_t kTensorWords = 3 * 3072 / 4;
constexpr std::string_view kTensorParameters = ", .param .u64 maps, .param .u32 zero";

Compiled tensorModule(const std::string& kernels) {
  return Compiled(".version 8.8\n.target sm_90a\n.address_size 64\n" + kernels);
}

sim::Launch tensorLaunch(std::string kernel, uint32_t zero = 0) {
  sim::Launch launch =
      copyLaunch(std::move(kernel), seededBytes(4 * kTensorWords, 1), seededBytes(4 * kTensorWords, 2));
  launch.arguments.push_back(zeros<uint8_t>(256));
  launch.arguments.push_back(scalar(zero));
  return launch;
}

size_t boxWords(size_t rank) { return size_t{2} << rank; }

/// Leaves the address of a map of `%in` in `%d0` and of `%out` in `%d1`. `edits` may change the fields at `%s`.
std::string buildMaps(size_t rank, std::string_view edits = "") {
  const std::string replace = "@%first tensormap.replace.tile.";
  std::string text = fmt::format(R"(
    ld.param.u64 %d0, [maps]; add.u64 %d1, %d0, 128;
    mad.lo.u32 %r0, %t, 4, %s; st.shared.u32 [%r0], 0; bar.sync 0; setp.lt.u32 %p0, %t, 32;
    {0}rank.shared::cta.b1024.b32 [%s], {1}; {0}elemtype.shared::cta.b1024.b32 [%s], 2;)",
                                 replace, rank - 1);
  for (size_t axis = 0; axis < rank; ++axis) {
    text += fmt::format(
        "{0}global_dim.shared::cta.b1024.b32 [%s], {1}, {2}; {0}box_dim.shared::cta.b1024.b32 [%s], {1}, {3};\n",
        replace, axis, kTensorSizes.at(axis), kTensorBox.at(axis));
    if (axis == 0) continue;
    text += fmt::format("{}global_stride.shared::cta.b1024.b64 [%s], {}, {};\n", replace, axis - 1,
                        kTensorStrides.at(axis));
  }
  text += edits;
  for (const auto& [tensor, map] : {std::pair("%in", "%d0"), std::pair("%out", "%d1")}) {
    text += fmt::format(R"(
      {0}global_address.shared::cta.b1024.b64 [%s], {1}; bar.sync 0;
      @%p0 tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.{3}.sync.aligned [{2}], [%s], 128;
      bar.sync 0; fence.proxy.tensormap::generic.acquire.gpu [{2}], 128; prefetch.tensormap [{2}];)",
                        replace, tensor, map, std::array{"cta", "cluster", "gpu", "sys"}.at(rank % 4));
  }
  return text;
}

/// Puts the corner into `%r1` up, where the compiler cannot know it.
std::string setCorner(const Coordinates& corner) {
  std::string text = "ld.param.u32 %r0, [zero];";
  for (size_t axis = 0; axis < corner.size(); ++axis)
    text += fmt::format("add.s32 %r{}, %r0, {};", axis + 1, corner.at(axis));
  return text;
}

std::string listFromOne(char file, size_t count) {
  std::string text;
  for (size_t index = 1; index <= count; ++index) text += fmt::format("{}%{}{}", index == 1 ? "{" : ", ", file, index);
  return text + "}";
}

/// Visits each element of the box that lies in the tensor, with its index in the box and in the tensor.
void forBox(size_t rank, const Coordinates& corner, const std::function<void(size_t, size_t)>& visit) {
  for (size_t element = 0; element < boxWords(rank); ++element) {
    auto rest = static_cast<int32_t>(element);
    int32_t offset = 0;
    bool inside = true;
    for (size_t axis = 0; axis < rank; rest /= kTensorBox.at(axis++)) {
      const int32_t position = corner.at(axis) + rest % kTensorBox.at(axis);
      inside = inside && position >= 0 && position < kTensorSizes.at(axis);
      offset += position * kTensorStrides.at(axis);
    }
    if (inside) visit(element, offset / 4);
  }
}

struct TensorReduction {
  std::string_view name;
  uint32_t (*apply)(uint32_t, uint32_t);
};

constexpr auto kTensorReductions = std::to_array<TensorReduction>({
    {"add", [](uint32_t a, uint32_t b) { return a + b; }},
    {"min", [](uint32_t a, uint32_t b) { return std::min(a, b); }},
    {"xor", [](uint32_t a, uint32_t b) { return a ^ b; }},
    {"max", [](uint32_t a, uint32_t b) { return std::max(a, b); }},
    {"inc", [](uint32_t a, uint32_t b) { return a >= b ? 0 : a + 1; }},
    {"or", [](uint32_t a, uint32_t b) { return a | b; }},
    {"dec", [](uint32_t a, uint32_t b) { return a == 0 || a > b ? b : a - 1; }},
    {"and", [](uint32_t a, uint32_t b) { return a & b; }},
});

/// Each reduction has a place of its own where the rank leaves room, and otherwise follows the one before.
Coordinates reductionCorner(size_t row) {
  return {static_cast<int32_t>(row % 2 * 4), static_cast<int32_t>(row / 2 % 2 * 2), static_cast<int32_t>(row / 4 * 2),
          0, 1};
}

std::string tileKernel(size_t rank) {
  const std::string corner = listFromOne('r', rank);
  std::string body = buildMaps(rank) + setCorner(kLoadCorner);
  body += fmt::format("@%first cp.async.bulk.tensor.{}d.shared::cta.global.{} [tile+1024], [%d0, {}], [%bar];", rank,
                      kCompletes, corner);
  body += awaitBytes(4 * boxWords(rank)) + "@!%first ret;" + setCorner(kStoreCorner);
  body += fmt::format("cp.async.bulk.tensor.{}d.global.shared::cta.tile.bulk_group [%d1, {}], [%s+1024];{}", rank,
                      corner, kFinishGroups);
  for (size_t row = 0; row < kTensorReductions.size(); ++row) {
    body += setCorner(reductionCorner(row));
    body += fmt::format("cp.reduce.async.bulk.tensor.{}d.global.shared::cta.{}.bulk_group [%d1, {}], [%s+1024];{}",
                        rank, kTensorReductions.at(row).name, corner, kFinishGroups);
  }
  return copyKernel(fmt::format("tile{}", rank), body, "", kTensorParameters);
}

/// Every mode, with and without a multicast and a policy. The first two threads ask, with different operands.
std::string modesKernel(size_t rank) {
  std::string body = buildMaps(rank) + setCorner(kStoreCorner) + R"(
    setp.lt.u32 %p0, %t, 2; sub.s32 %r1, 4, 0; mad.lo.s32 %r1, %t, -4, %r1; mad.lo.u32 %r7, %t, 256, %s;
    add.u32 %r6, %r0, 0x12345; add.u32 %r6, %r6, %t; cvt.u16.u32 %h1, %r6; add.u16 %h2, %h1, 0x171; add.u16 %h3, %h2, 0x171;
    add.u32 %r6, %r0, 0x70001; cvt.u16.u32 %h0, %r6; and.b16 %h0, %h0, 1;)";
  const std::string corner = listFromOne('r', rank);
  size_t loads = 0;
  std::string stores;
  for (const bool im2col : {false, true}) {
    if (im2col && rank < 3) continue;
    const std::string mode = im2col ? ".im2col" : ".tile";
    const std::string offsets = im2col ? ", " + listFromOne('h', rank - 2) : "";
    for (const std::string_view hint : {"", ".L2::cache_hint"}) {
      const std::string_view policy = hint.empty() ? "" : ", %policy";
      for (const std::string_view target :
           {"shared::cta.global", "shared::cluster.global", "shared::cluster.global.multicast::cluster"}) {
        body += fmt::format("@%p0 cp.async.bulk.tensor.{}d{}.{}.{}{} [%r7+{}], [%d0, {}], [%bar]{}{}{};\n", rank, mode,
                            target, kCompletes, hint, 512 * loads++, corner, offsets,
                            target.ends_with("::cluster") ? ", %h0" : "", policy);
      }
      body += fmt::format("@%p0 cp.async.bulk.prefetch.tensor.{}d.L2.global{}{} [%d0, {}]{}{};\n", rank, mode, hint,
                          corner, offsets, policy);
      const auto addStore = [&](std::string_view name, std::string_view operation) {
        stores += fmt::format("@%p0 {}.{}d.global.shared::cta{}{}{}.bulk_group{} [%d1, {}], [%r7]{};{}", name, rank,
                              operation, mode, im2col ? "_no_offs" : "", hint, corner, policy, kFinishGroups);
      };
      addStore("cp.async.bulk.tensor", "");
      for (const TensorReduction& row : kTensorReductions)
        addStore("cp.reduce.async.bulk.tensor", fmt::format(".{}", row.name));
    }
  }
  body += awaitBytes(2 * loads * 4 * boxWords(rank)) + stores + "bar.sync 0;";
  // Each box goes into the sum that its thread leaves at the end of the tensor.
  body += fmt::format("setp.lt.u32 %p1, %t, {}; mad.lo.u32 %r7, %t, 4, %s; mov.u32 %r5, 0;", boxWords(rank));
  for (size_t box = 0; box < 2 * loads; ++box) {
    body += fmt::format("@%p1 ld.shared.u32 %r6, [%r7+{}]; @%p1 mad.lo.u32 %r5, %r5, 3, %r6;", 256 * box);
  }
  body += "mad.wide.u32 %d2, %t, 4, %out; st.global.u32 [%d2+8960], %r5;";
  return copyKernel(fmt::format("modes{}", rank), body, "", kTensorParameters);
}

/// One map for each field, dimension and value, in each space.
std::string fieldsKernel() {
  std::vector<std::string> edits = {"global_address{}.b64 {}, %d2", "rank{}.b32 {}, %r1"};
  for (int axis = 0; axis < 5; ++axis) {
    for (const char* field : {"box_dim", "global_dim", "element_stride"}) {
      edits.push_back(fmt::format("{}{{}}.b32 {{}}, {}, %r1", field, axis));
    }
    edits.push_back(fmt::format("global_stride{{}}.b64 {{}}, {}, %d2", axis));
  }
  for (const auto& [field, count] :
       {std::pair("elemtype", 13), {"interleave_layout", 3}, {"swizzle_mode", 4}, {"fill_mode", 2}}) {
    for (int value = 0; value < count; ++value) edits.push_back(fmt::format("{}{{}}.b32 {{}}, {}", field, value));
  }
  std::string body = loadShared(0, "%in", 2048) + "ld.global.u64 %d2, [%in+2048]; ld.global.u32 %r1, [%in+2056];";
  for (size_t row = 0; row < edits.size(); ++row) {
    const std::string place =
        row % 3 == 0 ? fmt::format("[%s+{}]", row / 3 * 128) : fmt::format("[%out+{}]", 2048 + row * 128);
    const std::string space = std::array{".shared::cta", ".global", ""}.at(row % 3) + std::string(".b1024");
    body += "@%first tensormap.replace.tile." + fmt::format(fmt::runtime(edits[row]), space, place) + ";\n";
  }
  return copyKernel("fields", body + "bar.sync 0;" + storeShared(0, 2048), "", kTensorParameters);
}

/// Both blocks of a pair get the box, twice, and the even one all signals. Each leaves its boxes at the start of
/// `%out`.
std::string pairKernel() {
  const std::string load = fmt::format("cp.async.bulk.tensor.2d.shared::cluster.global.{}.cta_group::2", kCompletes);
  return copyKernel("pair",
                    buildMaps(2) + setCorner(kStoreCorner) + std::string(kClusterSync) +
                        fmt::format(R"(
    and.b32 %r6, %bar, 0xfeffffff; mov.u32 %r7, %cluster_ctarank; setp.eq.and.u32 %p0, %r7, 1, %first; mov.u16 %h0, 3;
    @%first {0} [%s], [%d0, {{%r1, %r2}}], [%r6];
    @%p0 {0}.multicast::cluster [%s+128], [%d0, {{%r1, %r2}}], [%r6], %h0;
    setp.ne.u32 %p1, %r7, 0; @%p1 bra landed; {1} landed: {2} mad.wide.u32 %out, %r7, 256, %out;)",
                                    load, awaitBytes(128), kClusterSync) +
                        storeShared(0, 256) + std::string(kClusterSync),
                    ".reqnctapercluster 2", kTensorParameters);
}

/// Block 0 of a pair loads a box to block 1, and another to both.
std::string remoteKernel(size_t rank, bool im2col) {
  const std::string load = fmt::format("@%p0 cp.async.bulk.tensor.{}d{}.shared::cluster.global.{}", rank,
                                       im2col ? ".im2col" : "", kCompletes);
  const std::string from =
      fmt::format("[%d0, {}], [%r6]{}", listFromOne('r', rank), im2col ? ", " + listFromOne('h', rank - 2) : "");
  return copyKernel(fmt::format("remote{}", rank),
                    buildMaps(rank) + setCorner(kLoadCorner) + std::string(kClusterSync) +
                        fmt::format(R"(
    mov.u32 %r7, %cluster_ctarank; setp.eq.and.u32 %p0, %r7, 0, %first; mov.u16 %h0, 2; mov.u16 %h1, 5; mov.u16 %h2, 6; mov.u16 %h3, 7;
    mapa.shared::cluster.u32 %r6, %bar, 1; mapa.shared::cluster.u32 %r0, %s, 1;
    {0} [%r0], {1}; mov.u32 %r6, %bar; {0}.multicast::cluster.L2::cache_hint [%s+256], {1}, %h0, %policy;
    setp.eq.u32 %p1, %r7, 0; @%p1 bra landed; {2} {3} landed: {4})",
                                    load, from, awaitBytes(8 * boxWords(rank)), storeShared(0, 512), kClusterSync),
                    ".reqnctapercluster 2", kTensorParameters);
}

sim::Launch pairLaunch(std::string kernel) {
  sim::Launch launch = tensorLaunch(std::move(kernel));
  launch.grid = {2};
  return launch;
}

/// That `found` has the box at each of these words.
void checkBoxes(const Run& run, const sim::Launch& launch, size_t rank, const Coordinates& corner,
                std::initializer_list<size_t> starts) {
  const TensorWords in = launch.arguments[1].as<uint32_t>();
  const TensorWords found = run.buffer<uint32_t>(0);
  TensorWords box(boxWords(rank));
  forBox(rank, corner, [&](size_t near, size_t far) { box[near] = in[far]; });
  INFO(launch.kernel << ": " << run.compiler);
  for (const size_t start : starts) CHECK(std::ranges::equal(box, std::span(found).subspan(start, box.size())));
}

}  // namespace

TEST_CASE("four rows are gathered and scattered, and a pair of blocks shares an mbarrier", "[tensor]") {
  const std::string oneRow = "@%first tensormap.replace.tile.box_dim.shared::cta.b1024.b32 [%s], 1, 1;";
  const std::string rows = fmt::format(R"(
    mov.u32 %r1, 4; mov.u32 %r2, 3; @%first cp.async.bulk.prefetch.tensor.2d.tile::gather4.L2.global [%d0, {{%r1, %r2, 0, 9, 1}}];
    @%first cp.async.bulk.tensor.2d.tile::gather4.shared::cta.global.{} [%s], [%d0, {{%r1, %r2, 0, 9, 1}}], [%bar]; {}
    @%first cp.async.bulk.tensor.2d.tile::scatter4.global.shared::cta.bulk_group [%d1, {{0, 1, 4, 2, %r2}}], [%s]; {})",
                                       kCompletes, awaitBytes(64), kFinishGroups);
  const std::string halos = fmt::format(R"(
    cvt.u16.u32 %h1, %r2; add.u16 %h2, %h1, 20; mov.u16 %h0, 1;
    @%first cp.async.bulk.prefetch.tensor.3d.im2col::w::128.L2.global [%d0, {0}], {{%h2, %h1}};
    @%first cp.async.bulk.tensor.3d.im2col::w.shared::cta.global.{1} [%s], [%d0, {0}], [%bar], {{%h1, %h2}};
    @%first cp.async.bulk.tensor.3d.im2col::w::128.shared::cluster.global.{1}.multicast::cluster.L2::cache_hint
        [%s+128], [%d0, {0}], [%bar], {{%h1, 3}}, %h0, %policy;)",
                                        listFromOne('r', 3), kCompletes);
  const Compiled module = compileFor(
      tensorArchitecture(),
      copyKernel("rows", buildMaps(2, oneRow) + rows, "", kTensorParameters) + pairKernel() +
          copyKernel("halos", buildMaps(3) + setCorner(kStoreCorner) + halos + awaitBytes(128), "", kTensorParameters));
  const sim::Launch launch = tensorLaunch("rows");
  const TensorWords in = launch.arguments[1].as<uint32_t>();
  TensorWords expected = launch.arguments[0].as<uint32_t>();
  for (const auto& [from, to] : {std::pair(3, 1), {0, 4}, {9, 2}, {1, 3}}) {
    for (int word = 0; word < 4; ++word)
      expected.at(12 * to + word) = from < kTensorSizes[1] ? in.at(12 * from + 4 + word) : 0;
  }
  for (const Run& run : module.run(launch)) CHECK((run.buffer<uint32_t>(0) == expected));
  module.checkSameAsPtxas(launch);
  module.checkSameAsPtxas(tensorLaunch("halos"));
  for (const Run& run : module.run(pairLaunch("pair")))
    checkBoxes(run, pairLaunch("pair"), 2, kStoreCorner, {0, 32, 64, 96});
}

TEST_CASE("the fields of tensor maps that came with sm_100", "[tensor]") {
  std::string body;
  size_t maps = 0;
  for (const char* edit :
       {"elemtype.global.b1024.b32 [%out+{}], 13", "elemtype.global.b1024.b32 [%out+{}], 15",
        "swizzle_mode.global.b1024.b32 [%out+{}], 4", "swizzle_atomicity.global.b1024.b32 [%out+{}], 0",
        "swizzle_atomicity.global.b1024.b32 [%out+{}], 3"})
    body += "@%first tensormap.replace.tile." + fmt::format(fmt::runtime(edit), 128 * maps++) + ";";
  compileFor("sm_103a", copyKernel("fields", body, "", kTensorParameters)).checkSameAsPtxas(tensorLaunch("fields"));
}

TEST_CASE("on sm_120 the driver copies tensors to other blocks", "[tensor]") {
  const std::string kernels =
      remoteKernel(1, false) + remoteKernel(2, false) + remoteKernel(3, true) + remoteKernel(5, true) + modesKernel(3);
  const Compiled module = compileFor("sm_120a", kernels);
  for (const size_t rank : {1, 2, 3, 5}) {
    const sim::Launch launch = pairLaunch(fmt::format("remote{}", rank));
    for (const Run& run : module.run(launch)) checkBoxes(run, launch, rank, kLoadCorner, {0, 64});
  }
  module.checkSameAsPtxas(pairLaunch("remote5"));
  module.checkSameAsPtxas(tensorLaunch("modes3"));
}

TEST_CASE("tiles of each rank are loaded, stored and reduced", "[bulk][emulator]") {
  std::string kernels;
  for (size_t rank = 1; rank <= 5; ++rank) kernels += tileKernel(rank);
  const Compiled module = tensorModule(kernels);
  for (size_t rank = 1; rank <= 5; ++rank) {
    const sim::Launch launch = tensorLaunch(fmt::format("tile{}", rank));
    const TensorWords in = launch.arguments[1].as<uint32_t>();
    TensorWords expected = launch.arguments[0].as<uint32_t>();
    TensorWords tile(boxWords(rank));
    forBox(rank, kLoadCorner, [&](size_t near, size_t far) { tile[near] = in[far]; });
    forBox(rank, kStoreCorner, [&](size_t near, size_t far) { expected[far] = tile[near]; });
    for (size_t row = 0; row < kTensorReductions.size(); ++row) {
      forBox(rank, reductionCorner(row), [&](size_t near, size_t far) {
        expected[far] = kTensorReductions.at(row).apply(expected[far], tile[near]);
      });
    }
    for (const Run& run : module.run(launch)) {
      INFO(launch.kernel << ": " << run.compiler);
      CHECK((run.buffer<uint32_t>(0) == expected));
    }
    module.checkSameAsPtxas(launch);
  }
}

TEST_CASE("each mode of tensor copy has the operands that ptxas gives it", "[bulk][emulator]") {
  std::string kernels;
  for (size_t rank = 1; rank <= 5; ++rank) kernels += modesKernel(rank);
  const Compiled module = tensorModule(kernels);
  for (size_t rank = 1; rank <= 5; ++rank) module.checkSameAsPtxas(tensorLaunch(fmt::format("modes{}", rank)));
}

TEST_CASE("tensor maps: fields, swizzles and parameters", "[bulk][emulator]") {
  const std::string wideRows = R"(
    @%first tensormap.replace.tile.global_dim.shared::cta.b1024.b32 [%s], 0, 32;
    @%first tensormap.replace.tile.box_dim.shared::cta.b1024.b32 [%s], 0, 32;
    @%first tensormap.replace.tile.global_dim.shared::cta.b1024.b32 [%s], 1, 16;
    @%first tensormap.replace.tile.box_dim.shared::cta.b1024.b32 [%s], 1, 16;
    @%first tensormap.replace.tile.element_stride.shared::cta.b1024.b32 [%s], 1, 2;
    @%first tensormap.replace.tile.global_stride.shared::cta.b1024.b64 [%s], 0, 128;
    @%first tensormap.replace.tile.swizzle_mode.shared::cta.b1024.b32 [%s], 3;)";
  const std::string load =
      fmt::format("@%first cp.async.bulk.tensor.2d.shared::cta.global.{} [%s], [%d0, {{0, 0}}], [%bar];", kCompletes);
  const std::string fromParameter = fmt::format(R"(
    mov.u64 %d0, map; prefetch.param.tensormap [map]; prefetch.param.tensormap [%d0+128]; prefetch.const.tensormap [constant];
    cvta.param.u64 %d0, %d0; ld.param.u32 %r0, [zero]; cp.async.bulk.prefetch.tensor.1d.L2.global [%d0, {{%r0}}];
    @%first cp.async.bulk.tensor.1d.shared::cta.global.{} [%s], [%d0, {{16}}], [%bar];)",
                                                kCompletes);
  const Compiled module =
      tensorModule(".const .align 64 .b8 constant[128];\n" + fieldsKernel() +
                   copyKernel("swizzled", buildMaps(2, wideRows) + load + awaitBytes(1024) + storeShared(0, 1024), "",
                              kTensorParameters) +
                   copyKernel("parameter", fromParameter + awaitBytes(256) + storeShared(0, 256), "",
                              fmt::format("{}, .param .align 64 .b8 map[256]", kTensorParameters)));
  module.checkSameAsPtxas(tensorLaunch("fields"));

  const sim::Launch swizzled = tensorLaunch("swizzled");
  const TensorWords in = swizzled.arguments[1].as<uint32_t>();
  for (const Run& run : module.run(swizzled)) {
    const TensorWords found = run.buffer<uint32_t>(0);
    size_t wrong = 0;
    for (size_t word = 0; word < 256; ++word)
      wrong += found[word ^ (word / 32 * 4)] != in[word / 32 * 64 + word % 32] ? 1 : 0;
    INFO(run.compiler);
    CHECK(wrong == 0);
  }

  // A box of 256 bytes that lies beyond its tensor of one byte.
  const auto withMap = [](uint32_t zero) {
    sim::Launch launch = tensorLaunch("parameter", zero);
    launch.arguments.push_back({.bytes = std::vector<uint8_t>(256)});
    launch.arguments.back().bytes[55] = 255;
    return launch;
  };
  module.checkSameAsPtxas(withMap(0));
  const std::vector<Run> runs = module.run(withMap(0));
  const std::vector<Run> others = module.run(withMap(1));
  for (size_t index = 0; index < runs.size(); ++index) {
    INFO(runs[index].compiler);
    CHECK(std::ranges::count(std::span(runs[index].outcome.arguments[0].bytes).first(256), 0) == 256);
    // The two differ only in the coordinate of a prefetch.
    sim::Outcome other = others.at(index).outcome;
    other.arguments[3] = runs[index].outcome.arguments[3];
    CHECK_THAT(sim::findDifference(runs[index].outcome, other).value_or("same"), Catch::Contains("UTMAPF"));
  }
}

}  // namespace ptxng::test
