// The frame of the tests of tensor memory. They run on sm_100a, unless PTXNG_ARCH names another chip that has some.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <catch2/catch.hpp>
#include <random>

#include "common/environment.h"
#include "execute/harness.h"

namespace ptxng::test {

inline constexpr uint32_t kCellLanes = 128;
inline constexpr uint32_t kCellColumns = 128;
inline constexpr uint32_t kTileBytes = 16384;

inline std::string tensorArchitecture() {
  return testedSm() >= 100 && testedSm() <= 110 ? testedSpecificArchitecture() : "sm_100a";
}

/// Nothing is compiled or run if PTXNG_ARCH names another chip.
inline Compiled compileFor(const std::string& architecture, std::string_view kernels, CompileOptions options = {}) {
  options.only = {static_cast<uint32_t>(std::stoul(architecture.substr(3)))};
  return Compiled(kernels, options);
}

/// The tensor memory and the shared memory of one block or two, which start with seeded bits.
struct TensorImage {
  explicit TensorImage(uint32_t blocks = 1)
      : cells(size_t{blocks} * kCellLanes * kCellColumns), shared(size_t{blocks} * kTileBytes) {
    std::mt19937 random(5);
    std::ranges::generate(cells, random);
    std::ranges::generate(shared, random);
  }

  uint32_t blocks() const { return shared.size() / kTileBytes; }
  uint32_t& cell(uint32_t lane, uint32_t column, uint32_t block = 0) {
    return cells.at((block * kCellLanes + lane) * kCellColumns + column);
  }
  /// Byte `byte` of a line of the matrix that `%a` describes, or with `start` 8192 `%b`.
  uint8_t& byteOf(uint32_t line, uint32_t byte, uint32_t block = 0, uint32_t start = 0) {
    return shared.at(block * kTileBytes + start + line / 8 * 512 + byte / 16 * 128 + line % 8 * 16 + byte % 16);
  }

  std::vector<uint32_t> cells;
  std::vector<uint8_t> shared;
};

/// For 128 threads. Fills tensor memory at `%base` and shared memory from an image, runs `body`, waits for what the
/// issuers started, and writes tensor memory back. `%own` is the start of the warp's lanes. `%elected` and `%first`
/// are each true in one thread of the cluster, and `%zero` is a 0 that no compiler knows.
inline std::string cellKernel(std::string_view name, std::string_view body, uint32_t group = 1,
                              std::string_view issuer = "%elected") {
  return fmt::format(R"(.visible .entry {0}(.param .u64 cells, .param .u64 bytes, .param .u32 zero) {3} {{
    .shared .align 1024 .b8 tile[16384]; .shared .align 8 .b64 mbarrier; .shared .align 4 .b32 answer;
    .reg .pred %warp0, %first, %elected, %done, %p; .reg .b16 %h;
    .reg .b32 %t, %rank, %i, %s, %base, %own, %zero, %r<10>, %v<130>; .reg .b64 %cells, %far, %a, %b, %d;
    ld.param.u64 %cells, [cells]; ld.param.u64 %far, [bytes]; ld.param.u32 %zero, [zero];
    mov.u32 %t, %tid.x; mov.u32 %rank, %ctaid.x; setp.lt.u32 %warp0, %t, 32;
    mad.lo.u32 %i, %rank, 128, %t; setp.eq.u32 %first, %i, 0; mad.wide.u32 %cells, %i, 512, %cells;
    mad.wide.u32 %far, %i, 128, %far; setp.eq.u32 %p, %t, 0;
    @%p mbarrier.init.shared.b64 [mbarrier], 1;
    {4}
    @%warp0 tcgen05.alloc.cta_group::{2}.sync.aligned.shared::cta.b32 [answer], 128;
    @%warp0 tcgen05.relinquish_alloc_permit.cta_group::{2}.sync.aligned;
    bar.sync 0;
    ld.shared.u32 %base, [answer]; and.b32 %own, %t, 96; mad.lo.u32 %own, %own, 0x10000, %base;
    mov.u32 %s, tile; mov.u32 %i, 0;
  fill: .pragma "nounroll";
    mad.wide.u32 %d, %i, 4, %cells; ld.global.v4.b32 {{%v0, %v1, %v2, %v3}}, [%d]; add.u32 %r0, %own, %i;
    tcgen05.st.sync.aligned.32x32b.x4.b32 [%r0], {{%v0, %v1, %v2, %v3}};
    mad.wide.u32 %d, %i, 1, %far; ld.global.b32 %v0, [%d];
    mad.lo.u32 %r0, %t, 128, %s; add.u32 %r0, %r0, %i; st.shared.b32 [%r0], %v0;
    add.u32 %i, %i, 4; setp.lt.u32 %p, %i, 128; @%p bra fill;
    tcgen05.wait::st.sync.aligned; fence.proxy.async; tcgen05.fence::before_thread_sync; {4}
    tcgen05.fence::after_thread_sync;
    bfe.u32 %r0, %s, 4, 14; or.b32 %r0, %r0, 0x80000; mov.b64 %a, {{%r0, 0x4020}}; add.u64 %b, %a, 512;
    mad.lo.u32 %i, %rank, 128, %t; setp.lt.u32 %p, %i, 32; elect.sync _|%elected, -1; and.pred %elected, %elected, %p;
    {1};
    tcgen05.wait::st.sync.aligned; bar.warp.sync -1; mov.u16 %h, 3;
    @{5} tcgen05.commit.cta_group::{2}.mbarrier::arrive::one.shared::cluster{6};
  spin: mbarrier.try_wait.parity.shared.b64 %done, [mbarrier], 0; @!%done bra spin;
    tcgen05.fence::after_thread_sync; mov.u32 %i, 0;
  dump: .pragma "nounroll";
    add.u32 %r0, %own, %i; tcgen05.ld.sync.aligned.32x32b.x4.b32 {{%v0, %v1, %v2, %v3}}, [%r0];
    tcgen05.wait::ld.sync.aligned;
    mad.wide.u32 %d, %i, 4, %cells; st.global.v4.b32 [%d], {{%v0, %v1, %v2, %v3}};
    add.u32 %i, %i, 4; setp.lt.u32 %p, %i, 128; @%p bra dump;
    tcgen05.fence::before_thread_sync; {4}
    @%warp0 tcgen05.dealloc.cta_group::{2}.sync.aligned.b32 %base, 128;
    ret;
}}
)",
                     name, body, group, group == 2 ? ".reqnctapercluster 2" : "",
                     group == 2 ? "barrier.cluster.arrive; barrier.cluster.wait;" : "bar.sync 0;", issuer,
                     group == 2 ? ".multicast::cluster.b64 [mbarrier], %h" : ".b64 [mbarrier]");
}

inline sim::Launch cellLaunch(std::string kernel, const TensorImage& image) {
  return {.kernel = std::move(kernel),
          .grid = {image.blocks()},
          .block = {kCellLanes},
          .arguments = {buffer(image.cells), buffer(image.shared), scalar(0U)}};
}

inline void checkCells(const Compiled& module, std::string kernel, const TensorImage& before,
                       const TensorImage& after) {
  CHECK((before.cells != after.cells));
  for (const Run& run : module.run(cellLaunch(std::move(kernel), before))) {
    const std::vector<uint32_t> cells = run.buffer<uint32_t>(0);
    const size_t index = std::ranges::mismatch(cells, after.cells).in1 - cells.begin();
    if (index == cells.size()) continue;
    FAIL_CHECK(fmt::format("{}: lane {} of column {} is {:#x}, not {:#x}", run.compiler, index / kCellColumns,
                           index % kCellColumns, cells[index], after.cells[index]));
  }
}

}  // namespace ptxng::test
