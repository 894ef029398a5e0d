// Bulk copies and reductions, and multimem, against values from the PTX manual.
#include <fmt/core.h>

#include <catch2/catch.hpp>
#include <cstring>

#include "execute/bulk_kernels.h"
#include "execute/host_float.h"
#include "sim/atomic.h"

namespace ptxng::test {
namespace {

using Bytes = std::vector<uint8_t>;

struct Reduction {
  std::string operation;
  std::string type;

  bool isFloat() const { return mentions(type, "f"); }
  size_t elementBytes() const { return mentions(type, "64") ? 8 : mentions(type, "32") ? 4 : 2; }

  uint64_t apply(uint64_t a, uint64_t b) const {
    const bool minimum = operation == "min";
    if (isFloat()) {
      const HostFormat format = hostFormat(type.substr(0, type.find('x')));
      if (operation.starts_with("add")) return format.encode(format.value(a) + format.value(b));
      return (format.value(a) < format.value(b)) == minimum ? a : b;
    }
    if (operation == "add") return a + b;
    if (operation == "and") return a & b;
    if (operation == "or") return a | b;
    if (operation == "xor") return a ^ b;
    if (operation == "inc") return a >= b ? 0 : a + 1;
    if (operation == "dec") return a == 0 || a > b ? b : a - 1;
    const uint64_t bias = type.front() == 's' ? uint64_t{1} << (8 * elementBytes() - 1) : 0;
    return ((a ^ bias) < (b ^ bias)) == minimum ? a : b;
  }

  /// To `count` bytes from `at` on.
  void apply(Bytes& memory, const Bytes& operands, size_t at, size_t count) const {
    for (const size_t end = at + count; at < end; at += elementBytes()) {
      uint64_t a = 0, b = 0;
      std::memcpy(&a, &memory[at], elementBytes());
      std::memcpy(&b, &operands[at], elementBytes());
      const uint64_t result = apply(a, b);
      std::memcpy(&memory[at], &result, elementBytes());
    }
  }
};

void addReductions(std::vector<Reduction>& all, std::initializer_list<const char*> operations,
                   std::initializer_list<const char*> types) {
  for (const char* operation : operations) {
    for (const char* type : types) all.push_back({operation, type});
  }
}

std::vector<Reduction> integerReductions() {
  std::vector<Reduction> all;
  addReductions(all, {"add", "min", "max"}, {"u32", "s32", "u64"});
  addReductions(all, {"min", "max"}, {"s64"});
  addReductions(all, {"and", "or", "xor"}, {"b32", "b64"});
  return all;
}

/// Moderate numbers of both signs in every format.
Bytes moderateBytes(size_t count, uint32_t seed) {
  Bytes bytes = seededBytes(count, seed);
  for (size_t at = 1; at < count; at += 2) bytes[at] = (bytes[at] & 0x81) | 0x3c;
  return bytes;
}

void expectInFirstBuffer(const Compiled& module, const sim::Launch& launch, const Bytes& expected) {
  for (const uint64_t seed : {1, 2}) {
    for (const Run& run : module.run(launch, {.seed = seed})) {
      INFO(launch.kernel << ": " << run.compiler);
      const Bytes found = run.buffer<uint8_t>(0);
      CHECK(static_cast<size_t>(std::ranges::mismatch(found, expected).in1 - found.begin()) == expected.size());
    }
  }
  module.checkSameAsPtxas(launch);
}

constexpr size_t kReductionBytes = 64;

std::string bulkReductionKernels(const std::vector<Reduction>& toGlobal, const std::vector<Reduction>& toShared) {
  std::string global;
  for (size_t row = 0; row < toGlobal.size(); ++row) {
    global += fmt::format(
        "@%p0 cp.reduce.async.bulk.global.shared::cta.bulk_group{0}.{1}.{2} [%out+{3}], [%s+{3}], {4}{5};\n",
        row % 3 == 0 ? ".L2::cache_hint" : "", toGlobal[row].operation, toGlobal[row].type, row * kReductionBytes,
        kReductionBytes, row % 3 == 0 ? ", %policy" : "");
  }
  std::string shared;
  for (size_t row = 0; row < toShared.size(); ++row) {
    shared += fmt::format(
        "@%p0 cp.reduce.async.bulk.shared::cluster.shared::cta.{0}.{1}.{2} [%s+{3}], [%s+{4}], {5}, [%bar];\n",
        kCompletes, toShared[row].operation, toShared[row].type, row * kReductionBytes, row * kReductionBytes + 2048,
        kReductionBytes);
  }
  // Two lanes ask for each, and both count.
  const std::string both = "setp.lt.u32 %p0, %t, 2;\n";
  return copyKernel("to_global", loadShared(0, "%in", 2048) + both + global + std::string(kFinishGroups)) +
         copyKernel("to_shared", loadShared(0, "%out", 2048) + loadShared(2048, "%in", 2048) + both + shared +
                                     awaitBytes(2 * toShared.size() * kReductionBytes) + storeShared(0, 2048));
}

}  // namespace

TEST_CASE("bulk copies in each direction", "[bulk]") {
  // Each thread moves its own 32 bytes, odd and even ones on different paths and with sizes from registers.
  const auto perLane = [](std::string_view between) {
    return fmt::format(R"(
    mad.lo.u32 %r0, %t, 32, %s; mad.wide.u32 %d0, %t, 32, %in; mad.wide.u32 %d1, %t, 32, %out;
    and.b32 %r1, %t, 1; setp.eq.u32 %p0, %r1, 0; mad.lo.u32 %r2, %r1, 16, 16;
    @%p0 bra even;
    cp.async.bulk.shared::cta.global.{0}.L2::cache_hint [%r0], [%d0], %r2, [%bar], %policy;
  even:
    {3} @!%p0 bra joined;
    cp.async.bulk.shared::cluster.global.{0} [%r0], [%d0], %r2, [%bar];
    cp.async.bulk.shared::cluster.global.{0} [%r0+16], [%d0+16], 16, [mbarrier];
  joined:
    {1}
    @%p0 cp.async.bulk.global.shared::cta.bulk_group [%d1], [%r0], 32;
    @!%p0 cp.async.bulk.global.shared::cta.bulk_group.L2::cache_hint [%d1], [%r0], %r2, %policy;
    cp.async.bulk.prefetch.L2.global [%d0], %r2;
    @%p0 cp.async.bulk.prefetch.L2.global.L2::cache_hint [%in+32], 48, %policy;
    {2})",
                       kCompletes, awaitBytes(2048), kFinishGroups, between);
  };
  // A buffer is used again as soon as the group that reads it allows.
  const std::string pipelined = R"(
    mov.u32 %r0, 0;
  again:
    and.b32 %r1, %r0, 1; mad.lo.u32 %r1, %r1, 256, %s; mad.lo.u32 %r2, %t, 4, %r1;
    mad.lo.u32 %r3, %r0, 64, %t; mad.wide.u32 %d0, %r3, 4, %in; mad.wide.u32 %d1, %r0, 256, %out;
    @%first cp.async.bulk.wait_group.read 1;
    bar.sync 0;
    ld.global.u32 %r3, [%d0]; not.b32 %r3, %r3; st.shared.u32 [%r2], %r3;
    fence.proxy.async; bar.sync 0;
    @%first cp.async.bulk.global.shared::cta.bulk_group [%d1], [%r1], 256;
    @%first cp.async.bulk.commit_group;
    add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 8; @%p0 bra again;
    cp.async.bulk.wait_group 100;
    @%first cp.async.bulk.wait_group 0;
    bar.sync 0;
    mad.wide.u32 %d1, %t, 4, %out; ld.global.u32 %r3, [%d1+1792]; not.b32 %r3, %r3; st.global.u32 [%d1+1792], %r3;)";
  // Block 0 sends the first 256 bytes to blocks 1 and 3, and block 1 the next to blocks 0 and 2. Then each block
  // passes what it got to its neighbour.
  const std::string cluster = fmt::format(R"(
    mov.u32 %r0, %cluster_ctarank; setp.eq.and.u32 %p0, %r0, 0, %first; setp.eq.and.u32 %p1, %r0, 1, %first;
    shl.b32 %r1, 5, %r0; shr.u32 %r1, %r1, 1; cvt.u16.u32 %h0, %r1;
    {2}
    @%p0 cp.async.bulk.shared::cluster.global.{0}.multicast::cluster [%s], [%in], 256, [%bar], 10;
    @%p1 cp.async.bulk.shared::cluster.global.{0}.multicast::cluster.L2::cache_hint [%s], [%in+256], 256, [%bar], %h0, %policy;
    {1}{2}
    xor.b32 %r1, %r0, 1; mapa.shared::cluster.u32 %r2, %s, %r1; mapa.shared::cluster.u32 %r3, %bar, %r1;
    @%first cp.async.bulk.shared::cluster.shared::cta.{0} [%r2+256], [%s], 256, [%r3];
    {1}{2}
    mad.wide.u32 %out, %r0, 512, %out;
    {3})",
                                          kCompletes, awaitBytes(256), kClusterSync, storeShared(0, 512));
  const Compiled module(copyKernel("per_lane", perLane("bar.sync 0;")) + copyKernel("pipelined", pipelined) +
                        copyKernel("cluster", cluster, ".reqnctapercluster 4"));
  const Bytes in = seededBytes(2048, 1);
  expectInFirstBuffer(module, copyLaunch("per_lane", Bytes(2048), in), in);
  // ptxas -O0 lets two paths that run at once overwrite each other's uniform operands.
  const Compiled overlapping(copyKernel("per_lane", perLane("")), {.oursOnly = true});
  expectInFirstBuffer(overlapping, copyLaunch("per_lane", Bytes(2048), in), in);

  Bytes expected = in;
  for (size_t at = 0; at < 1792; ++at) expected[at] = ~in[at];
  expectInFirstBuffer(module, copyLaunch("pipelined", Bytes(2048), in), expected);

  for (size_t at = 0; at < expected.size(); ++at) expected[at] = in[at / 512 % 2 == 0 ? (at + 256) % 512 : at % 512];
  sim::Launch launch = copyLaunch("cluster", Bytes(2048), in);
  launch.grid = {4};
  expectInFirstBuffer(module, launch, expected);
}

TEST_CASE("groups of bulk copies cross calls", "[bulk]") {
  const std::string functions = R"(
    .func send(.reg .b64 %to, .reg .b32 %from) {
      cp.async.bulk.global.shared::cta.bulk_group [%to], [%from], 256; cp.async.bulk.commit_group; ret;
    }
    .func finish() { cp.async.bulk.wait_group.read 0; ret; })";
  const std::string body = loadShared(0, "%in", 512) + R"(
    @!%first ret;
    sender: .callprototype _ (.reg .b64 _, .reg .b32 _); finisher: .callprototype _ ();
    mov.u64 %d0, send; mov.u64 %d1, finish;
    call %d0, (%out, %s), sender; cp.async.bulk.wait_group.read 0; st.shared.u32 [%s], 0;
    cp.async.bulk.global.shared::cta.bulk_group [%out+256], [%s+256], 256; cp.async.bulk.commit_group;
    call %d1, (), finisher; st.shared.u32 [%s+256], 0;)";
  const Bytes in = seededBytes(512, 1);
  expectInFirstBuffer(Compiled(functions + copyKernel("calls", body)), copyLaunch("calls", Bytes(512), in), in);
}

TEST_CASE("bulk reductions", "[bulk]") {
  std::vector<Reduction> toGlobal = integerReductions();
  addReductions(toGlobal, {"inc", "dec"}, {"u32"});
  std::vector<Reduction> toShared = toGlobal;
  std::erase_if(toShared, [](const Reduction& row) { return row.elementBytes() == 8 && row.operation != "add"; });
  addReductions(toGlobal, {"add"}, {"f32", "f64"});
  addReductions(toGlobal, {"add.noftz", "min", "max"}, {"f16", "bf16"});
  const Compiled module(bulkReductionKernels(toGlobal, toShared));
  const Bytes out = moderateBytes(2048, 2), in = moderateBytes(2048, 3);
  for (const auto& [kernel, rows] : {std::pair("to_global", toGlobal), std::pair("to_shared", toShared)}) {
    Bytes expected = out;
    for (size_t request = 0; request < 2 * rows.size(); ++request) {
      rows[request / 2].apply(expected, in, request / 2 * kReductionBytes, kReductionBytes);
    }
    expectInFirstBuffer(module, copyLaunch(kernel, out, in), expected);
  }
}

TEST_CASE("a bulk copy lands only when it is waited for", "[bulk][emulator]") {
  const Compiled module(
      copyKernel("load",
                 fmt::format("@%first cp.async.bulk.shared::cta.global.{} [%s], [%in], 256, [%bar]; bar.sync 0;{}",
                             kCompletes, storeShared(0, 256))) +
          copyKernel("store", loadShared(0, "%in", 256) + R"(
        @%first cp.async.bulk.global.shared::cta.bulk_group [%out], [%s], 256;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 1; bar.sync 0;
        mad.lo.u32 %r0, %t, 4, %s; st.shared.u32 [%r0], 0; bar.sync 0; cp.async.bulk.wait_group 0;)"),
      {.oursOnly = true});
  const Bytes in = seededBytes(256, 1);
  for (const Run& run : module.run(copyLaunch("load", Bytes(256), in))) CHECK(run.buffer<uint8_t>(0) != in);
  expectInFirstBuffer(module, copyLaunch("store", Bytes(256, 1), in), Bytes(256));
}

TEST_CASE("multimem", "[bulk][emulator]") {
  struct Form {
    Reduction reduction;
    size_t count = 1;
  };
  std::vector<Form> forms;
  for (const Reduction& reduction : integerReductions()) forms.push_back({reduction});
  forms.push_back({{"add", "f64"}});
  for (const size_t count : {1, 2, 4}) {
    forms.push_back({{"add", "f32"}, count});
    for (const std::string type : {"f16", "bf16"}) {
      for (const char* operation : {"add", "add.acc::f32", "min", "max"}) {
        forms.push_back({{operation, type}, 2 * count});
        forms.push_back({{operation, type + "x2"}, count});
      }
    }
  }
  const Bytes in = moderateBytes(16 * forms.size(), 4), out = moderateBytes(in.size(), 5);
  Bytes peer(in.size());
  for (size_t at = 0; at < peer.size(); at += 4) std::memcpy(&peer[at], &sim::kPeerWord, 4);
  Bytes loaded = out;
  std::string loads;
  // ptxas crashes on reductions of eight elements, which go into the second of each.
  std::array<Bytes, 2> reduced = {out, out};
  std::array<std::string, 2> reductions;
  for (size_t row = 0; row < forms.size(); ++row) {
    const auto& [reduction, count] = forms[row];
    const size_t width = reduction.elementBytes() * (mentions(reduction.type, "x2") ? 2 : 1);
    const size_t at = 16 * row;
    std::string data;
    for (size_t index = 0; index < count; ++index) {
      data += fmt::format("{}%{}{}", index == 0 ? "" : ", ", width == 2 ? 'h' : width == 4 ? 'r' : 'd', index);
    }
    if (count > 1) data = fmt::format("{{{}}}", data);
    const std::string vector = count > 1 ? fmt::format(".v{}", count) : "";
    const std::string type = fmt::format("{}.{}", vector, reduction.type);
    const auto order = [&](const char* weak, const char* strong) {
      const std::string scope = std::array{".cta", ".cluster", ".gpu", ".sys"}.at(row / 4 % 4);
      return std::array<std::string, 4>{"", weak, ".relaxed" + scope, strong + scope}.at(row % 4) +
             (row % 3 == 0 ? "" : ".global");
    };
    loads += fmt::format("multimem.ld_reduce{0}.{1}{2} {3}, [%in+{4}]; multimem.st{5}{2} [%out+{4}], {3};\n",
                         order(".weak", ".acquire"), reduction.operation, type, data, at, order(".weak", ".release"));
    std::memcpy(&loaded[at], &in[at], width * count);
    if (mentions(reduction.operation, "acc")) {
      const HostFormat format = hostFormat(reduction.type.substr(0, reduction.type.find('x')));
      for (size_t half = at; half < at + width * count; half += 2) {
        const uint64_t sum =
            format.encode(format.value(in[half] | in[half + 1] << 8) + 2 * format.value(sim::kPeerWord));
        std::memcpy(&loaded[half], &sum, 2);
      }
      continue;
    }
    for (int device = 0; device < 2; ++device) reduction.apply(loaded, peer, at, width * count);
    if (reduction.isFloat() && reduction.operation != "add") continue;
    reductions.at(count / 8) +=
        fmt::format("ld.global{0}.b{1} {2}, [%in+{3}]; multimem.red{4}.{5}{6} [%out+{3}], {2};\n", vector, 8 * width,
                    data, at, order("", ".release"), reduction.operation, type);
    reduction.apply(reduced.at(count / 8), in, at, width * count);
  }
  const std::string alone = "@!%first ret;\n";
  const Compiled module(copyKernel("loads", alone + loads) + copyKernel("reductions", alone + reductions[0]));
  expectInFirstBuffer(module, copyLaunch("loads", out, in), loaded);
  expectInFirstBuffer(module, copyLaunch("reductions", out, in), reduced[0]);
  const Compiled wide(copyKernel("wide", alone + reductions[1]), {.oursOnly = true});
  expectInFirstBuffer(wide, copyLaunch("wide", out, in), reduced[1]);
}

}  // namespace ptxng::test
