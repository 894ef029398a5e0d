// Cluster launch control, and the bulk stores and copies that came with it.
#include <fmt/format.h>

#include "execute/bulk_kernels.h"
#include "execute/tensor_kernels.h"

namespace ptxng::test {
namespace {

/// Each block counts a visit to its own place in the grid, and to that in each cluster that it cancels.
std::string stealingKernel(std::string_view name, bool paired) {
  const std::string_view sync = paired ? kClusterSync : "bar.sync 0;";
  const std::string_view query = "clusterlaunchcontrol.query_cancel.get_first_ctaid";
  return copyKernel(
      name,
      fmt::format(
          R"(
    .reg .b128 %answer; mov.u32 %r0, %ctaid.x; mov.u32 %r1, %ctaid.y; mov.u32 %r2, %ctaid.z; mov.u32 %r7, %cluster_ctarank;
    setp.eq.and.u32 %p0, %r7, 0, %first;
  work:
    mad.lo.u32 %r3, %r2, 5, %r1; mad.lo.u32 %r3, %r3, 4, %r0; mad.wide.u32 %d0, %r3, 4, %out;
    @%first red.global.add.u32 [%d0], 1; {0}
    @%p0 clusterlaunchcontrol.try_cancel.async.shared::cta.{1}{2}.b128 [%s+16], [%bar]; {3}
    ld.shared.b128 %answer, [%s+16]; clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %p1, %answer;
    {4}; add.u32 %r0, %r0, %r7; and.pred %done, %p1, %first; @%done red.global.add.u32 [%out+240], 1;
    @%p1 bra work; {0})",
          sync, kCompletes, paired ? ".multicast::cluster::all" : "", awaitBytes(16),
          fmt::format(
              fmt::runtime(
                  paired ? "{0}.v4.b32.b128 {{%r0, %r1, %r2, _}}, %answer"
                         : "{0}::x.b32.b128 %r0, %answer; {0}::y.b32.b128 %r1, %answer; {0}::z.b32.b128 %r2, %answer"),
              query)),
      paired ? ".reqnctapercluster 2" : "");
}

std::vector<std::string> laterArchitectures() {
  return testedSm() >= 100 ? std::vector{testedSpecificArchitecture()} : std::vector<std::string>{"sm_100a", "sm_120a"};
}

TEST_CASE("each cluster of a grid either runs or is cancelled, once", "[tensor]") {
  constexpr size_t kBlocks = 60;
  for (const std::string& architecture : laterArchitectures()) {
    const Compiled module = compileFor(architecture, stealingKernel("alone", false) + stealingKernel("paired", true));
    for (const char* kernel : {"alone", "paired"}) {
      for (const Run& run : module.run({.kernel = kernel,
                                        .grid = {4, 5, 3},
                                        .block = {64},
                                        .arguments = {zeros<uint32_t>(kBlocks + 1), zeros<uint32_t>(1)}})) {
        INFO(architecture << " " << kernel << ": " << run.compiler);
        std::vector<uint32_t> visits = run.buffer<uint32_t>(0);
        CHECK(visits.back() != 0);
        visits.pop_back();
        CHECK(visits == std::vector<uint32_t>(kBlocks, 1));
      }
    }
  }
}

TEST_CASE("st.bulk clears ranges, cp_mask keeps bytes, and loads reach other blocks", "[tensor]") {
  const std::string clear = loadShared(0, "%in", 2048) + R"(
    @%first st.bulk.weak.shared::cta [%s+8], 24, 0;
    setp.lt.u32 %p0, %t, 3; mad.lo.u32 %r0, %t, 256, %s; cvt.u64.u32 %d0, %r0; cvta.shared.u64 %d0, %d0;
    mul.wide.u32 %d1, %t, 16; @%p0 st.bulk [%d0+512], %d1, 0; bar.sync 0;)" +
                            storeShared(0, 2048);
  const std::string masked = loadShared(0, "%in", 512) + R"(
    mov.u16 %h0, 0x8103; @%first cp.async.bulk.global.shared::cta.bulk_group.cp_mask [%out], [%s], 256, %h0;
    @%first cp.async.bulk.global.shared::cta.bulk_group.L2::cache_hint.cp_mask [%out+256], [%s+256], 256, %policy, %h0;)" +
                             std::string(kFinishGroups);
  const std::string remote =
      fmt::format(R"({0}
    mov.u32 %r7, %cluster_ctarank; xor.b32 %r6, %r7, 1; mapa.shared::cluster.u32 %r0, %s, %r6; mapa.shared::cluster.u32 %r1, %bar, %r6;
    mad.wide.u32 %d0, %r6, 768, %in; mad.wide.u32 %out, %r7, 768, %out; shl.b32 %r6, 1, %r6; cvt.u16.u32 %h0, %r6;
    @%first {1} [%r0], [%d0], 256, [%r1]; @%first {1}.multicast::cluster.L2::cache_hint [%s+256], [%d0+256], 256, [%bar], %h0, %policy;
    mad.wide.u32 %d0, %r7, 768, %in; @%first {1} [%s+512], [%d0+512], 256, [%bar]; {2} {3} {0})",
                  kClusterSync, fmt::format("cp.async.bulk.shared::cluster.global.{}", kCompletes), awaitBytes(768),
                  storeShared(0, 768));
  const std::vector<uint8_t> in = seededBytes(2048, 1);
  const std::vector<uint8_t> out = seededBytes(2048, 2);
  std::vector<uint8_t> cleared = in;
  for (const auto& [start, count] : {std::pair(8, 24), {768, 16}, {1024, 32}})
    std::fill_n(cleared.begin() + start, count, 0);
  std::vector<uint8_t> mixed = out;
  for (size_t byte = 0; byte < 512; ++byte) mixed[byte] = ((0x8103 >> byte % 16 & 1) != 0 ? in : out)[byte];
  std::vector<uint8_t> copied = out;
  std::copy_n(in.begin(), 1536, copied.begin());
  for (const std::string& architecture : laterArchitectures()) {
    for (const bool linked : {false, true}) {
      const Compiled module = compileFor(architecture,
                                         copyKernel("clear", clear) + copyKernel("masked", masked) +
                                             copyKernel("remote", remote, ".reqnctapercluster 2"),
                                         {.linked = linked});
      for (const auto& [kernel, expected] : {std::pair("clear", cleared), {"masked", mixed}, {"remote", copied}}) {
        sim::Launch launch = copyLaunch(kernel, out, in);
        if (launch.kernel == "remote") launch.grid = {2};
        INFO(architecture << " " << kernel);
        for (const Run& run : module.run(launch)) CHECK((run.buffer<uint8_t>(0) == expected));
        module.checkSameAsPtxas(launch);
      }
    }
  }
}

}  // namespace
}  // namespace ptxng::test
