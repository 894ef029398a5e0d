// Clusters, their shared memory and their barrier, and fences.
#include <bit>
#include <catch2/catch.hpp>

#include "execute/async_kernels.h"

namespace ptxng::test {
namespace {

constexpr std::string_view kClusterRegisters = R"(
  mov.u32 %r2, %ctaid.x; mov.u32 %r3, %ctaid.y; mov.u32 %r4, %nctaid.x; mad.lo.u32 %r2, %r3, %r4, %r2;
  mad.wide.u32 %d1, %r2, 64, %out;
  mov.v4.u32 {%r2, %r3, %r4, %r5}, %clusterid; mov.u32 %r5, %cluster_ctarank;
  st.global.v4.u32 [%d1], {%r2, %r3, %r4, %r5};
  mov.v4.u32 {%r2, %r3, %r4, %r5}, %nclusterid; mov.u32 %r5, %cluster_nctarank;
  st.global.v4.u32 [%d1+16], {%r2, %r3, %r4, %r5};
  mov.v4.u32 {%r2, %r3, %r4, %r5}, %cluster_ctaid; mov.pred %p1, %is_explicit_cluster; selp.u32 %r5, 1, 0, %p1;
  st.global.v4.u32 [%d1+32], {%r2, %r3, %r4, %r5};
  mov.v4.u32 {%r2, %r3, %r4, %r5}, %cluster_nctaid; getctarank.shared::cluster.u32 %r5, %s;
  st.global.v4.u32 [%d1+48], {%r2, %r3, %r4, %r5};)";

/// For a grid of 9 by 4 blocks.
template <uint32_t kWidth, uint32_t kHeight>
uint32_t clusterRegister(uint32_t word) {
  const uint32_t x = word / 16 % 9;
  const uint32_t y = word / 16 / 9;
  const uint32_t rank = y % kHeight * kWidth + x % kWidth;
  const std::array<std::array<uint32_t, 4>, 4> rows = {{{x / kWidth, y / kHeight, 0, rank},
                                                        {9 / kWidth, 4 / kHeight, 1, kWidth * kHeight},
                                                        {x % kWidth, y % kHeight, 0, kWidth > 1 ? 1 : 0},
                                                        {kWidth, kHeight, 1, rank}}};
  return rows.at(word / 4 % 4).at(word % 4);
}

// `%r2` is the block's rank, `%r3` the next one's, `%r4` and `%d1` that block's memory, and `%o` eight words.
constexpr std::string_view kRing = R"(
  mov.u32 %r2, %cluster_ctarank; mov.u32 %r3, %cluster_nctarank; add.u32 %r4, %r2, 1; rem.u32 %r3, %r4, %r3;
  mapa.shared::cluster.u32 %r4, %s, %r3; cvta.shared.u64 %d1, memory; mapa.u64 %d1, %d1, %r3;
  mov.u32 %r5, %ctaid.x; mad.lo.u32 %r5, %r5, 64, %r1; mad.wide.u32 %o, %r5, 32, %out; setp.eq.u32 %p1, %r1, 0;
)";

constexpr std::string_view kRemoteAccesses = R"(
  mad.lo.u32 %r6, %r1, 4, %s; st.shared.u32 [%r6+64], %r5; @%p1 st.shared.v4.u32 [%s], {0, 0, 0, 0};
  barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;
  mad.lo.u32 %r7, %r1, 4, %r4; ld.shared::cluster.u32 %r8, [%r7+64];
  mad.wide.u32 %d2, %r1, 4, %d1; st.u32 [%d2+512], %r5;
  red.shared::cluster.add.u32 [%r4], %r2; atom.shared::cluster.add.f32 %r9, [%r4+4], 0f3f800000;
  atom.add.u64 %d3, [%d1+8], 0x100000003;
  getctarank.u64 %r9, %d1; isspacep.shared %p2, %d1; isspacep.shared::cluster %p3, %d1;
  selp.u32 %r10, 1, 0, %p2; @%p3 add.u32 %r10, %r10, 2;
  and.b32 %r11, %r1, 1; setp.eq.u32 %p2, %r11, 0; @%p2 bra EVEN;
  barrier.cluster.arrive.release; st.global.u32 [%o+12], %r10; barrier.cluster.wait.acquire;
  ld.shared.u32 %r11, [%r6+512]; bra JOIN;
EVEN:
  barrier.cluster.arrive; barrier.cluster.wait; ld.shared::cluster.u32 %r11, [%r6+512]; st.global.u32 [%o+12], %r10;
JOIN:
  st.global.v2.u32 [%o], {%r8, %r11}; st.global.u32 [%o+8], %r9;
  ld.shared.v4.u32 {%r8, %r9, %r10, %r11}, [%s]; st.global.v4.u32 [%o+16], {%r8, %r9, %r10, %r11};)";

template <uint32_t kBlocks>
uint32_t remoteAccess(uint32_t word) {
  const uint32_t block = word / 8 / 64;
  const uint32_t next = (block + 1) % kBlocks;
  const uint32_t previous = (block + kBlocks - 1) % kBlocks;
  const uint32_t first = block / kBlocks * kBlocks * 64 + word / 8 % 64;
  return std::array{first + next * 64, first + previous * 64,          next,    kBlocks == 1 ? 3U : 2U,
                    previous * 64,     std::bit_cast<uint32_t>(64.0F), 3U * 64, 64U}
      .at(word % 8);
}

// Each thread sends 16 + 8 + 4 bytes in stores and 20 in reductions. The receiver then arrives at the next block.
constexpr std::string_view kRemoteSignals = R"(
  @%p1 mbarrier.init.shared.b64 [%s], 1; @%p1 mbarrier.init.shared.b64 [%s+8], 128;
  @%p1 st.shared.v4.u32 [%s+16], {0, 0, 0, 0}; @%p1 st.shared.v2.u32 [%s+32], {0, 0};
  fence.mbarrier_init.release.cluster; barrier.cluster.arrive; barrier.cluster.wait;
  @%p1 mbarrier.arrive.expect_tx.shared::cluster.b64 _, [%r4], 64 * 48;
  mad.lo.u32 %r6, %r1, 16, %r4; mad.wide.u32 %d2, %r1, 8, %d1; mad.lo.u32 %r7, %r1, 4, %r4;
  st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.u32 [%r6+64], {%r1, %r2, %r3, %r5}, [%r4];
  mov.b64 %d3, {%r1, %r2}; st.async.mbarrier::complete_tx::bytes.b64 [%d2+1088], %d3, [%d1];
  st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [%r7+1600], %r5, [%r4];
  sub.u32 %r8, %r1, 9;
  red.async.relaxed.cluster.mbarrier::complete_tx::bytes.min.s32 [%d1+16], %r8, [%d1];
  red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.max.u32 [%r4+20], %r8, [%r4];
  red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.add.u64 [%r4+24], 0x80000000, [%r4];
  red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.inc.u32 [%r4+32], 9, [%r4];
DATA:
  mbarrier.try_wait.parity.acquire.cluster.shared.b64 %p2, [%s], 0; @!%p2 bra DATA;
  mad.lo.u32 %r6, %r1, 16, %s; ld.shared.u32 %r8, [%r6+76]; mad.lo.u32 %r6, %r1, 8, %s; ld.shared.u32 %r9, [%r6+1092];
  mad.lo.u32 %r6, %r1, 4, %s; ld.shared.u32 %r10, [%r6+1600]; ld.shared.u32 %r11, [%s+32];
  st.global.v4.u32 [%o], {%r8, %r9, %r10, %r11};
  ld.shared.v4.u32 {%r8, %r9, %r10, %r11}, [%s+16]; st.global.v4.u32 [%o+16], {%r8, %r9, %r10, %r11};
  mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r4+8]; mbarrier.arrive_drop.b64 _, [%d1+8];
DONE:
  mbarrier.try_wait.parity.relaxed.cluster.shared.b64 %p2, [%s+8], 0; @!%p2 bra DONE;
  barrier.cluster.arrive.relaxed; barrier.cluster.wait;)";

// The emulator's memory is in order anyway: tests/phases checks the instructions, and this that they run.
constexpr std::string_view kFences = R"(
  st.global.u32 [%o], 1; griddepcontrol.launch_dependents; fence.proxy.async; fence.proxy.async.global;
  fence.proxy.async.shared::cta; fence.acquire.cta; fence.release.sys; fence.acquire.gpu; membar.cta;
  fence.release.sync_restrict::shared::cta.cluster; fence.acquire.sync_restrict::shared::cluster.cluster;
  fence.proxy.tensormap::generic.release.gpu; and.b32 %r2, %r1, 3; mad.wide.u32 %d1, %r2, 128, %in;
  fence.proxy.tensormap::generic.acquire.gpu [%d1], 128; griddepcontrol.wait;
  ld.global.u32 %r2, [%o]; add.u32 %r2, %r2, %r1; st.global.u32 [%o], %r2;)";

const Compiled& clusterModule() {
  const std::string accesses = std::string(kRing).append(kRemoteAccesses);
  static const Compiled module(
      asyncHeader() + asyncKernel("alone", kClusterRegisters) +
      asyncKernel("tiled", kClusterRegisters, ".reqnctapercluster 3, 2, 1") +
      asyncKernel("counted", kClusterRegisters, ".blocksareclusters .reqntid 1, 1, 1 .reqnctapercluster 3, 2, 1") +
      asyncKernel("ring", accesses, ".explicitcluster .reqnctapercluster 3") + asyncKernel("single", accesses) +
      asyncKernel("signals", std::string(kRing).append(kRemoteSignals), ".reqnctapercluster 2") +
      asyncKernel("fences", kFences));
  return module;
}

}  // namespace

TEST_CASE("special registers describe the cluster", "[cluster]") {
  checkWords(clusterModule(), {"alone", 1, {9, 4}}, 16 * 36, clusterRegister<1, 1>);
  checkWords(clusterModule(), {"tiled", 1, {9, 4}}, 16 * 36, clusterRegister<3, 2>);
  checkWords(clusterModule(), {"counted", 1, {3, 2}}, 16 * 36, clusterRegister<3, 2>);
}

TEST_CASE("blocks of a cluster reach each other's shared memory", "[cluster]") {
  checkWords(clusterModule(), {"ring", 64, {6}}, 6 * 64 * 8, remoteAccess<3>);
  checkWords(clusterModule(), {"single", 64, {2}}, 2 * 64 * 8, remoteAccess<1>);
}

TEST_CASE("st.async and red.async signal a remote mbarrier", "[cluster]") {
  checkWords(clusterModule(), {"signals", 64, {2}}, 2 * 64 * 8, [](uint32_t word) {
    const uint32_t sender = word / 8 ^ 64;
    return std::array{sender, sender / 64, sender, 64U % 10, 0U - 9, ~0U, 0U, 32U}.at(word % 8);
  });
}

TEST_CASE("kernels run through every kind of fence", "[cluster]") {
  checkWords(clusterModule(), {"fences", 40}, 40, [](uint32_t thread) { return thread + 1; });
}

}  // namespace ptxng::test
