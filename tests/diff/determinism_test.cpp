// Goldens are of use only if a cubin depends on nothing but the input, the options and the version.
#include <fmt/core.h>

#include <catch2/catch.hpp>
#include <chrono>
#include <filesystem>
#include <thread>

#include "common/environment.h"
#include "diff/cubins.h"

namespace ptxng::test {
namespace {

namespace fs = std::filesystem;

/// Many kernels, so that threads finish in another order each time.
std::string manyKernels() {
  std::string ptx = readFile(sourcePath("tests/golden/lineinfo.ptx"));
  const std::string specimen = specimenText();
  const size_t kernels = specimen.find(".visible .entry");
  ptx += specimen.substr(specimen.find(".extern"), kernels - specimen.find(".extern"));
  for (int copy = 0; copy < 12; ++copy)
    ptx += replaced(specimen.substr(kernels), ".entry ", fmt::format(".entry k{}", copy));
  return ptx;
}

TEST_CASE("A cubin does not depend on paths, the working folder, the time, the environment or threads") {
  const std::vector<std::string> kinds = {"-O3", "-O0", "-c", "-lineinfo", "-g"};
  const auto compileIn = [&](const std::string& folder, const std::string& input,
                             const std::vector<std::string>& environment, int threads) {
    const fs::path home = scratchPath(folder);
    fs::create_directories(home);
    writeFile(home / input, manyKernels());
    std::vector<std::string> cubins;
    for (const std::string& kind : kinds) {
      std::vector<std::string> command = {"env", "-C", home};
      command.insert(command.end(), environment.begin(), environment.end());
      command.insert(command.end(), {programPath("ptxas-ng"), "-arch=sm_90", kind,
                                     fmt::format("--split-compile={}", threads), input, "-o", input + ".cubin"});
      REQUIRE(runProgram(command).status == 0);
      cubins.push_back(readFile(home / (input + ".cubin")));
    }
    return cubins;
  };
  const std::vector<std::string> first = compileIn("here", "a.ptx", {"-i"}, 1);
  std::this_thread::sleep_for(std::chrono::seconds(1));
  // MALLOC_PERTURB_ fills fresh memory with garbage.
  const std::vector<std::string> second =
      compileIn("some/other place", scratchPath("a longer name.s"),
                {"TZ=Pacific/Apia", "LC_ALL=C.UTF-8", "USER=other", "MALLOC_PERTURB_=165"}, 7);
  for (size_t index = 0; index < kinds.size(); ++index) {
    CAPTURE(kinds[index]);
    CHECK((first[index] == second[index]));
  }
}

}  // namespace
}  // namespace ptxng::test
