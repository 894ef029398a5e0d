// The codec on NVIDIA's code.
#include <fmt/format.h>

#include <algorithm>
#include <catch2/catch.hpp>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <set>

#include "check/check.h"
#include "common/environment.h"
#include "mercury/codec.h"
#include "mercury/comparison.h"

namespace ptxng::test {
namespace {

std::vector<mercury::Word> wordsOf(const std::string& path) {
  std::vector<mercury::Word> words;
  collectWords(cubin::File::load(path), words);
  return words;
}

/// The cubins in or below the folder that PTXNG_CUBINS names.
std::vector<std::string> namedCubins() {
  const char* const folder = std::getenv("PTXNG_CUBINS");
  REQUIRE(folder != nullptr);
  std::vector<std::string> paths;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.path().extension() == ".cubin") paths.push_back(entry.path());
  }
  REQUIRE(!paths.empty());
  return paths;
}

/// Gives one word of each form other control fields. The checker must refuse each that nvdisasm does.
void checkRefusedControls(const std::vector<mercury::Word>& words) {
  const mercury::Isa& isa = *mercury::findIsa(testedSm());
  std::set<uint16_t> forms;
  std::vector<mercury::Word> variants;
  for (const mercury::Word word : words) {
    mercury::Instruction instruction = decode(isa, word, 0).value();
    if (!forms.insert(instruction.form).second) continue;
    for (const mercury::Control control : {mercury::Control{.stall = 8, .writeScoreboard = 1},
                                           {.stall = 8, .readScoreboard = 1},
                                           {.stall = 8, .waitMask = 1},
                                           {.stall = 0},
                                           {.stall = 12},
                                           {.stall = 15}}) {
      instruction.control = control;
      variants.push_back(encode(isa, instruction, 0).value());
    }
  }
  const std::vector<std::string> texts = nvdisasmTexts(testedSm(), variants);
  CHECK(std::ranges::count(texts, kIllegal) > 1000);
  for (size_t index = 0; index < variants.size(); ++index) {
    if (texts[index] != kIllegal) continue;
    const mercury::Instruction instruction = decode(isa, variants[index], 0).value();
    const cubin::Bytes bytes = {reinterpret_cast<const uint8_t*>(&variants[index]), sizeof(mercury::Word)};
    INFO(fmt::format("{:016x} {}", variants[index].high, print(isa, instruction)));
    CHECK(std::ranges::count(check::checkCode(*target::findTarget(testedArchitecture()), {"word", bytes, 255}),
                             check::Fault::ControlField, &check::Finding::fault) != 0);
  }
}

TEST_CASE("what ptxas makes on request survives the codec and the checker", "[requests]") {
  if (!haveNvidiaTool("nvdisasm") || !haveNvidiaTool("ptxas")) return;
  const std::string path = scratchPath("requests.cubin");
  const ProgramResult made = runIsaTool("requests.py", {"--arch", testedSpecificArchitecture(), path});
  INFO(made.err);
  REQUIRE(made.status == 0);
  const std::vector<mercury::Word> words = wordsOf(path);
  CHECK(words.size() > 10'000);
  CHECK(codecFaults(testedSm(), words) == "");

  const ProgramResult unseen =
      runProgram({programPath("cubin-dis"), "--unseen", sourcePath("src/check/seen.txt"), path});
  CHECK(unseen.out == "");
  CHECK(unseen.status == 0);
  for (const check::Finding& finding : check::checkCubin(cubin::File::load(path))) FAIL_CHECK(describe(finding));
  checkRefusedControls(words);
}

TEST_CASE("what ptxas makes of the repository's PTX survives the codec") {
  if (!haveNvidiaTool("nvdisasm") || !haveNvidiaTool("ptxas")) return;
  const std::string output = scratchPath("kept.cubin");
  std::vector<mercury::Word> words;
  for (const char* const folder : {"examples", "tests"}) {
    for (const std::string& path : sourceFiles(folder, ".ptx")) {
      // Some files are there to be refused.
      if (runProgram({"ptxas", "-arch=" + testedSpecificArchitecture(), path, "-o", output}).status != 0) continue;
      collectWords(cubin::File::load(output), words);
    }
  }
  CHECK(words.size() > 50);
  CHECK(codecFaults(testedSm(), words) == "");
}

TEST_CASE("every cubin of a folder survives the codec", "[.folder]") {
  std::vector<mercury::Word> words;
  size_t total = 0;
  const std::vector<std::string> paths = namedCubins();
  for (const std::string& path : paths) {
    const cubin::File file = cubin::File::load(path);
    for (const cubin::Kernel& kernel : file.kernels()) total += kernel.code.size() / mercury::kInstructionBytes;
    collectWords(file, words);
  }
  keepDistinct(words);
  REQUIRE(codecFaults(testedSm(), words, /*excuseNameless=*/false) == "");
  fmt::print(
      "{} instructions in {} cubins, {} distinct words: all decode, print as nvdisasm does and encode to the same "
      "bits\n",
      total, paths.size(), words.size());
}

TEST_CASE("the speed of the codec on the code of a folder", "[.speed]") {
  using Clock = std::chrono::steady_clock;
  const mercury::Isa& isa = *mercury::findIsa(testedSm());
  std::chrono::duration<double, std::nano> decoding{};
  std::chrono::duration<double, std::nano> encoding{};
  size_t count = 0;
  size_t same = 0;
  std::vector<std::optional<mercury::Instruction>> decoded(256);
  for (const std::string& path : namedCubins()) {
    const cubin::File file = cubin::File::load(path);
    for (const cubin::Kernel& kernel : file.kernels()) {
      const auto* const words = reinterpret_cast<const mercury::Word*>(kernel.code.data());
      for (size_t start = 0; start + decoded.size() <= kernel.code.size() / sizeof(*words); start += decoded.size()) {
        const auto first = Clock::now();
        for (size_t index = 0; index < decoded.size(); ++index) decoded[index] = decode(isa, words[start + index], 0);
        const auto second = Clock::now();
        for (size_t index = 0; const auto& instruction : decoded) {
          same += instruction && encode(isa, *instruction, 0) == words[start + index] ? 1 : 0;
          ++index;
        }
        encoding += Clock::now() - second;
        decoding += second - first;
        count += decoded.size();
      }
    }
  }
  CHECK(same == count);
  const auto each = [count](auto time) { return time.count() / static_cast<double>(count); };
  fmt::print("{} instructions: {:.0f} ns to decode, {:.0f} ns to encode\n", count, each(decoding), each(encoding));
}

}  // namespace
}  // namespace ptxng::test
