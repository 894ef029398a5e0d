// Kernels for the wgmma tests. Each fills shared memory from an image, and loads and stores words of its threads.
#pragma once

#include <fmt/format.h>

#include <string>
#include <vector>

#include "execute/harness.h"

namespace ptxng::test {

inline constexpr uint32_t kWarpgroupThreads = 128;
inline constexpr std::string_view kWarpgroupHeader =
    ".version 8.8\n.target sm_90a\n.address_size 64\n.extern .shared .align 1024 .b8 tiles[];\n";
inline constexpr std::string_view kFence = "wgmma.fence.sync.aligned;";
inline constexpr std::string_view kCommit = "wgmma.commit_group.sync.aligned;";

inline std::string waitGroup(int pending) { return fmt::format("wgmma.wait_group.sync.aligned {};", pending); }

inline std::string wordList(uint32_t first, uint32_t count) {
  std::string list;
  for (uint32_t word = first; word < first + count; ++word)
    list += fmt::format("{}%w{}", word == first ? "{" : ",", word);
  return list + "}";
}

/// `body` finds the words in `%w0` up, descriptors in `%descA` and `%descB`, and a number in `%n`. `prologue` comes
/// before the words are loaded.
inline std::string warpgroupKernel(std::string_view name, std::string_view directives, uint32_t wordCount,
                                   std::string_view body, std::string_view prologue = "") {
  std::string loads;
  std::string stores;
  for (uint32_t word = 0; word < wordCount; ++word) {
    loads += fmt::format("ld.global.b32 %w{}, [%own+{}];\n", word, word * 4 * kWarpgroupThreads);
    stores += fmt::format("st.global.b32 [%own+{1}], %w{0};\n", word, word * 4 * kWarpgroupThreads);
  }
  return fmt::format(R"(
.visible .entry {}(.param .u64 image, .param .u64 words, .param .u64 a, .param .u64 b, .param .u32 n) {} {{
  .reg .b32 %w<{}>, %t, %at, %base, %size, %n, %v<4>; .reg .b64 %image, %own, %descA, %descB, %x; .reg .pred %p, %adds;
  ld.param.u64 %image, [image]; ld.param.u64 %own, [words]; ld.param.u32 %n, [n];
  mov.u32 %t, %tid.x; mov.u32 %base, tiles; mov.u32 %size, %dynamic_smem_size; shl.b32 %at, %t, 4;
  setp.ge.u32 %p, %t, 128; @%p bra FILLED;
FILL:
  cvt.u64.u32 %x, %at; add.u64 %x, %x, %image; ld.global.v4.b32 {{%v0,%v1,%v2,%v3}}, [%x];
  add.u32 %at, %at, %base; st.shared.v4.b32 [%at], {{%v0,%v1,%v2,%v3}}; sub.u32 %at, %at, %base;
  add.u32 %at, %at, 2048; setp.lt.u32 %p, %at, %size; @%p bra FILL;
FILLED:
  fence.proxy.async; bar.sync 0;
  bfe.u32 %at, %base, 4, 14; cvt.u64.u32 %x, %at;
  ld.param.u64 %descA, [a]; add.u64 %descA, %descA, %x; ld.param.u64 %descB, [b]; add.u64 %descB, %descB, %x;
  {}
  mad.wide.u32 %own, %t, 4, %own;
  {} {}
  {} ret;
}})",
                     name, directives, wordCount, prologue, loads, body, stores);
}

inline sim::Launch warpgroupLaunch(std::string name, const std::vector<uint8_t>& image,
                                   const std::vector<uint32_t>& words, uint64_t a, uint64_t b, uint32_t n) {
  sim::Launch launch = {.kernel = std::move(name), .block = {kWarpgroupThreads}};
  launch.dynamicSharedBytes = static_cast<uint32_t>(image.size());
  launch.arguments = {buffer(image), buffer(words), scalar(a), scalar(b), scalar(n)};
  return launch;
}

/// Empty if there is none.
inline std::string firstMismatch(const std::vector<uint32_t>& actual, const std::vector<uint32_t>& expected) {
  for (size_t index = 0; index < expected.size(); ++index) {
    if (actual.at(index) == expected[index]) continue;
    return fmt::format("word {} of thread {} is {:#x}, not {:#x}", index / kWarpgroupThreads, index % kWarpgroupThreads,
                       actual[index], expected[index]);
  }
  return "";
}

}  // namespace ptxng::test
