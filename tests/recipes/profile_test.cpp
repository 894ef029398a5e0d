#include "profile/profile.h"

#include <fmt/core.h>

#include <random>

#include "recipes/steering.h"

namespace ptxng::test {
namespace {

constexpr uint32_t kLoadInLoop = 24;

ProgramResult count(const std::string& cubin, const std::string& launch, const std::string& path) {
  return runProgram(
      {programPath("cubin-run"), scratchFile("counted.cubin", cubin), "--launch", launch, "--profile", path});
}

std::string profileOf(LaunchOfLoops launch, const std::string& level = "-O3") {
  const std::string path = scratchFile("run.profile", "");
  REQUIRE(count(cubinWith({"-lineinfo", level}), launchLine(launch), path).status == 0);
  return path;
}

profile::Profile readProfile(const std::string& path) { return profile::parseProfile(readFile(path), path); }

TEST_CASE("the counts are those of the PTX at every level, and launches add up") {
  const std::string level = GENERATE("-O0", "-O1", "-O3");
  const std::string path = profileOf(kLongRows, level);
  CHECK(readProfile(path).find("rows")->find(kLoadInLoop)->runs == 4 * 61);
  REQUIRE(count(cubinWith({"-lineinfo"}), launchLine(kShortRows), path).status == 0);
  CHECK(readProfile(path).find("rows")->warps == 8);
  CHECK(readProfile(path).find("rows")->find(kLoadInLoop)->runs == 4 * 63);
}

TEST_CASE("a cubin of ptxas can be counted too") {
  if (!haveNvidiaTool("ptxas")) return;
  const std::string path = scratchFile("theirs.profile", "");
  REQUIRE(count(referenceCubin(readFile(loopsPath()), {"-arch=sm_90", "-O1", "-lineinfo"}), launchLine(kLongRows), path)
              .status == 0);
  CHECK(readProfile(path).find("rows")->find(kLoadInLoop)->runs == 4 * 61);
  CHECK(build({"--profile-use", path}).log.empty());
}

TEST_CASE("a profile saves instructions in a short loop and around a rare block") {
  const LaunchOfLoops launch = GENERATE(kShortRows, kRare);
  const std::string level = GENERATE("-O1", "-O3");
  const std::string guided = cubinWith({"--profile-use", profileOf(launch, level)});
  const auto [before, after] = runBoth(cubinWith({}), guided, launchLine(launch));
  CHECK(after.instructions < before.instructions);
}

TEST_CASE("a long loop stays unrolled") {
  const auto [before, after] =
      runBoth(cubinWith({}), cubinWith({"--profile-use", profileOf(kLongRows)}), launchLine(kLongRows));
  CHECK(after.instructions <= before.instructions);
}

TEST_CASE("a stale profile is ignored with a warning, but blanks and comments do not make it stale") {
  const std::string path = profileOf(kShortRows);
  std::string ptx = readFile(loopsPath());
  ptx.replace(ptx.find("%sum, 3, %x;"), 12, "%sum,3,%x; // times three\r");
  CHECK(build({"--profile-use", path}, ptx).log.empty());
  ptx.replace(ptx.find("%sum,3"), 6, "%sum,5");
  const CompileResult result = build({"--profile-use", path}, ptx);
  CHECK_THAT(result.log, Catch::Contains("warning") && Catch::Contains("The PTX of 'rows' has changed"));
  CHECK((result.cubin == cubinWith({}, ptx)));
  CHECK_THAT(count(cubinWith({"-lineinfo"}, ptx), launchLine(kShortRows), path).err, Catch::Contains("replaced"));
}

TEST_CASE("what cannot be counted or read is named") {
  const ProgramResult bare = count(cubinWith({}), launchLine(kRare), scratchPath("none.profile"));
  CHECK(bare.status == 2);
  CHECK_THAT(bare.err, Catch::Contains("compile with -lineinfo"));
  const std::string path = scratchFile("bad.profile", "ptxas-ng profile 1\nkernel rows warps 1\n5 many 0\n");
  CHECK_THAT(build({"--profile-use", path}).log, Catch::Contains("bad.profile, line 3: Expected a number"));
  CHECK(count(cubinWith({"-lineinfo"}), launchLine(kRare), path).status == 2);
}

TEST_CASE("no counts make the code wrong") {
  std::mt19937_64 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (const char* name : {"recipes/loops", "golden/warp", "golden/jump_table", "golden/division"}) {
    const std::string ptx = readFile(sourcePath(fmt::format("tests/{}.ptx", name)));
    const std::string plain = cubinWith({"-lineinfo"}, ptx);
    for (const std::string& line : sim::findLaunchLines(ptx)) {
      profile::Profile wild = {{sim::Program(plain).run(sim::parseLaunch(line), {.countsBlocks = true}).counts}};
      for (int round = 0; round < 4; ++round) {
        for (profile::LineCount& row : wild.kernels[0].lines)
          row.runs = random() % 2 == 0 ? 0 : random() >> random() % 64;
        runBoth(plain, cubinWith({"-Werror", "--profile-use", scratchFile("wild.profile", formatProfile(wild))}, ptx),
                line);
      }
    }
  }
}

}  // namespace
}  // namespace ptxng::test
