// Pieces of PTX for the tests of bulk and tensor copies.
#pragma once

#include <fmt/core.h>

#include <random>

#include "execute/harness.h"

namespace ptxng::test {

inline constexpr std::string_view kCompletes = "mbarrier::complete_tx::bytes";
inline constexpr std::string_view kFinishGroups = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;\n";
inline constexpr std::string_view kClusterSync = "barrier.cluster.arrive; barrier.cluster.wait;\n";

/// For 64 threads. `%s` is 8 KB of shared memory, `%bar` an mbarrier for one arrival, and `%first` is thread 0.
inline std::string copyKernel(std::string_view name, std::string_view body, std::string_view directives = "",
                              std::string_view moreParameters = "") {
  return fmt::format(R"(.visible .entry {0}(.param .u64 out, .param .u64 in{3}) {2} {{
    .shared .align 1024 .b8 tile[8192]; .shared .align 8 .b64 mbarrier;
    .reg .pred %first, %done, %p<2>; .reg .b16 %h<8>; .reg .b32 %t, %s, %bar, %phase, %near, %word, %r<8>;
    .reg .b64 %out, %in, %policy, %far, %d<4>;
    ld.param.u64 %out, [out]; ld.param.u64 %in, [in];
    createpolicy.fractional.L2::evict_last.b64 %policy;
    mov.u32 %t, %tid.x; setp.eq.u32 %first, %t, 0; mov.u32 %s, tile; mov.u32 %bar, mbarrier; mov.u32 %phase, 0;
    @%first mbarrier.init.shared.b64 [%bar], 1;
    fence.proxy.async; bar.sync 0;
    {1}
    ret;
}}
)",
                     name, body, directives, moreParameters);
}

/// All threads wait until this many bytes have landed.
inline std::string awaitBytes(size_t count) {
  return fmt::format(R"(
    @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], {};
    {{ spin: mbarrier.try_wait.parity.shared.b64 %done, [%bar], %phase; @!%done bra spin; }}
    xor.b32 %phase, %phase, 1; bar.sync 0;
)",
                     count);
}

inline std::string moveWords(size_t offset, std::string_view pointer, size_t bytes, std::string_view step) {
  return fmt::format(R"(
    mad.lo.u32 %near, %t, 4, %s; mad.wide.u32 %far, %t, 4, {0}; add.u32 %near, %near, {1};
    {{ .reg .b32 %end; add.u32 %end, %near, {2};
    more: {3} add.u32 %near, %near, 256; add.u64 %far, %far, 256; setp.lt.u32 %done, %near, %end; @%done bra more; }}
    fence.proxy.async; bar.sync 0;
)",
                     pointer, offset, bytes, step);
}

/// With ordinary loads and stores, in multiples of 256 bytes.
inline std::string loadShared(size_t offset, std::string_view pointer, size_t bytes) {
  return moveWords(offset, pointer, bytes, "ld.global.u32 %word, [%far]; st.shared.u32 [%near], %word;");
}
inline std::string storeShared(size_t offset, size_t bytes) {
  return moveWords(offset, "%out", bytes, "ld.shared.u32 %word, [%near]; st.global.u32 [%far], %word;");
}

inline std::vector<uint8_t> seededBytes(size_t count, uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<uint8_t> bytes(count);
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random());
  return bytes;
}

inline sim::Launch copyLaunch(std::string kernel, const std::vector<uint8_t>& out, const std::vector<uint8_t>& in) {
  return {.kernel = std::move(kernel), .block = {64}, .arguments = {buffer(out), buffer(in)}};
}

}  // namespace ptxng::test
