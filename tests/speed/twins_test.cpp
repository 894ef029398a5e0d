// Kernels that lower to the same code go through the phases once, and nobody can tell from the cubin.
#include <fmt/format.h>
#include <llvm/ADT/StringRef.h>

#include <catch2/catch.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "ptxas-ng/compile.h"

namespace ptxng {
namespace {

constexpr std::string_view kDeclarations = R"(.version 8.8
.target sm_90a
.address_size 64
.file 1 "twins.cu"
.global .u32 near[4];
.global .u32 far[4];
.const .u32 low[4];
.const .u32 high[4];
)";

constexpr std::string_view kKernel = R"(.visible .entry NAME(.param .u64 out, .param .u32 count, .param .u32 step)
.maxntid 256
{
  .reg .pred p;
  .reg .u32 i, n, x, y;
  .reg .u64 a;
  .reg .f32 f;
  .shared .u32 tile[64];
  .local .u32 own[8];
  .loc 1 10 1
  ld.param.u64 a, [out];
  ld.param.u32 n, [count];
  ld.global.u32 x, [near];
  ld.const.u32 y, [low+4];
  mov.u32 i, %tid.x;
  st.shared.u32 [tile], i;
  bar.sync 0;
cases: .branchtargets again, done, last;
  brx.idx x, cases;
again:
  .pragma "nounroll";
  mad.lo.u32 x, x, 77, y;
  add.u32 i, i, 1;
  setp.lt.u32 p, i, n;
  @p bra again;
last:
  cvt.rn.f32.u32 f, x;
  mul.f32 f, f, f;
  add.f32 f, f, 0f3f800000;
  st.f32 [a+4], f;
done:
  .loc 1 20 1
  st.global.u32 [a], x;
  ret;
}
)";

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  const size_t at = text.find(from);
  REQUIRE(at != std::string_view::npos);
  return std::string(text).replace(at, from.size(), to);
}

std::string moduleOf(const std::vector<std::string>& kernels) {
  std::string ptx(kDeclarations);
  for (size_t index = 0; index < kernels.size(); ++index)
    ptx += replaced(kernels[index], "NAME", fmt::format("k{}", index));
  return ptx;
}

/// Returns how many kernels took the code of a twin, after checking the cubin against one made without twins.
int countTwins(const std::string& ptx, std::string_view option = "-O3") {
  const CompileResult shared = compile(ptx, {"-arch=sm_90a", option, "--time-phases"});
  const CompileResult apart = compile(ptx, {"-arch=sm_90a", option, "--time-phases", "--explain"});
  CAPTURE(shared.log);
  REQUIRE(shared.succeeded);
  CHECK((shared.cubin == apart.cubin));
  constexpr llvm::StringRef kCount = "the code of a twin: ";
  CHECK(!llvm::StringRef(apart.log).contains(kCount));
  const llvm::StringRef count = llvm::StringRef(shared.log).split(kCount).second;
  return count.empty() ? 0 : std::stoi(count.str());
}

TEST_CASE("Twins get the code that each would get alone") {
  const std::string kernel(kKernel);
  const std::string elsewhere = replaced(kKernel, ".loc 1 10 1", ".loc 1 77 5");
  const std::string ptx = moduleOf({kernel, elsewhere, replaced(kKernel, "77", "78"), kernel});
  for (const std::string_view option : {"-O0", "-O3", "-O4", "-lineinfo", "--verify", "--split-compile=4"}) {
    CAPTURE(option);
    CHECK(countTwins(ptx, option) == 2);
  }
  for (const std::string_view option : {"-c", "-g"}) CHECK(countTwins(ptx, option) == 0);
}

TEST_CASE("Kernels that differ in one thing are no twins") {
  const auto [from, to] = GENERATE(table<std::string_view, std::string_view>({
      {"77", "78"},
      {"[a+4]", "[a+8]"},
      {"[near]", "[far]"},
      {"[low+4]", "[high+4]"},
      {"%tid.x", "%tid.y"},
      {"setp.lt", "setp.le"},
      {"@p", "@!p"},
      {"mul.f32", "mul.rn.f32"},
      {"ld.global", "ld.volatile.global"},
      {"bar.sync 0", "bar.sync 3"},
      {".maxntid 256", ".maxntid 1024"},
      {".maxntid 256", ".reqntid 256"},
      {".maxntid 256", ".maxntid 256 .minnctapersm 8"},
      {".param .u32 count, .param .u32 step", ".param .u32 step, .param .u32 count"},
      {"tile[64]", "tile[8192]"},
      {"again, done, last", "again, last, done"},
      {".pragma \"nounroll\";", ""},
      {"add.u32 i, i, 1;\n  setp.lt.u32 p, i, n;\n", "add.u32 i, i, 1; setp.lt.u32 p, i, n;\n\n"},
  }));
  CAPTURE(from, to);
  CHECK(countTwins(moduleOf({std::string(kKernel), replaced(kKernel, from, to)}), "-lineinfo") == 0);
}

TEST_CASE("Twins keep what only describes them") {
  const auto [from, to] = GENERATE(table<std::string_view, std::string_view>({
      {".param .u32 step", ".param .u64 step, .param .u8 more[100]"},
      {".visible", ".weak"},
  }));
  CAPTURE(from, to);
  CHECK(countTwins(moduleOf({std::string(kKernel), replaced(kKernel, from, to)})) == 1);
}

TEST_CASE("The messages of a twin have its own name and lines") {
  const std::string kernel = R"(.entry NAME(.param .u64 out) {
  .reg .f32 d<4>; .reg .u64 a;
  ld.param.u64 a, [out];
  wgmma.fence.sync.aligned;
  wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {d0, d1, d2, d3}, a, a, 0, 1, 1, 0, 0;
  wgmma.commit_group.sync.aligned;
  st.global.f32 [a], d0;
}
)";
  const std::string ptx = moduleOf({kernel, kernel});
  CHECK(countTwins(ptx) == 1);
  const std::string log = compile(ptx, {"-arch=sm_90a"}).log;
  CHECK(log == compile(ptx, {"-arch=sm_90a", "-e", "k1"}).log + compile(ptx, {"-arch=sm_90a", "-e", "k0"}).log);
  CHECK_THAT(log, Catch::Contains("around line 15 ") && Catch::Contains("around line 23 "));
}

}  // namespace
}  // namespace ptxng
