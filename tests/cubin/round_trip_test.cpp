#include <catch2/catch.hpp>
#include <numeric>

#include "common/environment.h"
#include "cubin/reader.h"
#include "cubin/writer.h"

namespace ptxng::cubin {
namespace {

/// A kernel whose code is EXIT, then a routine of NOPs.
ModuleDescription sampleModule() {
  constexpr std::array<uint64_t, 2> kExit = {0x794d, 0x000fea0003800000};
  constexpr std::array<uint64_t, 2> kNop = {0x7918, 0x000fc00000000000};
  KernelDescription kernel{.name = "k",
                           .machine = {.registerCount = 10,
                                       .frameSize = 16,
                                       .frameRules = {{16, FrameRule::Kind::FindsFrame, 1, 16}},
                                       .stackSize = 24,
                                       .barrierCount = 2,
                                       .exitOffsets = {0},
                                       .constants = {1, 2, 3, 4},
                                       .routines = {{.name = "divide",
                                                     .offset = 64,
                                                     .frameSize = 8,
                                                     .frameRules = {{16, FrameRule::Kind::FindsFrame, 1, 8}}}}},
                           .registerLimit = 64,
                           .parameters = {{0, 4}, {8, 8, 4, 3}},
                           .parameterBytes = 16,
                           .sharedBytes = 0x440,
                           .sharedAlignment = 16,
                           .hasStaticShared = true,
                           .maxThreads = Dim3{128, 2, 1}};
  for (int i = 0; i < 8; ++i) {
    const auto* word = reinterpret_cast<const uint8_t*>((i == 0 ? kExit : kNop).data());
    kernel.machine.code.insert(kernel.machine.code.end(), word, word + kInstructionBytes);
  }
  ModuleDescription module{.sm = 90, .accelerated = true, .sourceSm = 80, .parameterBase = 0x210, .kernels = {kernel}};
  module.data.variables = {{.name = "counter", .offset = 4, .size = 4}};
  module.data[DataKind::Zeroed] = {.size = 8, .alignment = 4};
  module.data[DataKind::Addresses] = {8, 8, std::vector<uint8_t>(8), {{0, RelocationType::Address64, 0, 0}}};
  return module;
}

TEST_CASE("The reader finds what the writer was told") {
  ModuleDescription module = sampleModule();
  module.kernels[0].machine.indirectBranches = {{16, {32, 48}}, {32, {48}}};
  const File file(write(module));
  CHECK(file.architecture() == "sm_90a");
  const Kernel* kernel = file.findKernel("k");
  REQUIRE(kernel != nullptr);
  CHECK(kernel->isEntry);
  CHECK(std::vector(kernel->code.begin(), kernel->code.end()) == module.kernels[0].machine.code);
  CHECK(file.bytes()[kernel->codeFileOffset] == 0x4d);
  CHECK(kernel->registerCount == 10);
  CHECK(file.bytes()[kernel->registerCountFileOffset] == 10);
  CHECK(kernel->registerLimit == 64);
  CHECK(kernel->frameSize == 16);
  CHECK(kernel->stackSize == 24);
  CHECK(kernel->barrierCount == 2);
  CHECK(kernel->sharedBytes == 0x440);
  CHECK(kernel->maxThreads == Dim3{128, 2, 1});
  CHECK(kernel->parameterBase == 0x210);
  REQUIRE(kernel->parameters.size() == 2);
  CHECK(kernel->parameters[1].offset == 8);
  CHECK(kernel->parameters[1].size == 8);
  CHECK(kernel->parameters[1].pointeeSpace == 4);
  CHECK(kernel->parameters[1].pointeeLog2Alignment == 3);
  REQUIRE(kernel->indirectBranches.size() == 2);
  CHECK(kernel->indirectBranches[0].targets == std::vector<uint32_t>{32, 48});
  CHECK(kernel->indirectBranches[1].offset == 32);
  REQUIRE(kernel->functions.size() == 1);
  CHECK(kernel->functions[0].name == "$k$divide");
  CHECK(kernel->functions[0].size == 64);
  CHECK(kernel->functions[0].frameSize == 8);
  CHECK(kernel->constantBanks[0]->size == 0x220);
  CHECK(kernel->constantBanks[2]->data[3] == 4);
  CHECK(kernel->constantBanks[3] == nullptr);
  const Symbol& counter = file.symbols()[kernel->constantBanks[4]->relocations.at(0).symbol];
  CHECK(counter.name == "counter");
  CHECK(counter.value == 4);
  CHECK(counter.section->name == ".nv.global");
}

TEST_CASE("A list too long for one record stays whole") {
  ModuleDescription module = sampleModule();
  std::vector<uint32_t>& exits = module.kernels[0].machine.exitOffsets;
  exits.resize(40000);
  std::iota(exits.begin(), exits.end(), 0);
  const bool whole = File(write(module)).kernels().at(0).exitOffsets == exits;
  CHECK(whole);
}

TEST_CASE("A damaged file gives an error or views that lie inside it") {
  const std::string sound = write(sampleModule());
  for (size_t size = 0; size < sound.size(); size += 7) CHECK_THROWS_AS(File(sound.substr(0, size)), FormatError);

  size_t refused = 0;
  size_t strays = 0;
  for (size_t offset = 0; offset < sound.size(); ++offset) {
    std::string damaged = sound;
    damaged[offset] = '\xff';
    try {
      const File file(damaged);
      for (const Section& section : file.sections()) {
        const bool inside = section.fileOffset < sound.size() && section.size <= sound.size() - section.fileOffset;
        if (!section.data.empty() && !inside) ++strays;
      }
    } catch (const FormatError&) {
      ++refused;
    }
  }
  CHECK(strays == 0);
  CHECK(refused > 100);
  CHECK_THROWS_WITH(File::load(test::scratchPath("missing.cubin")), Catch::Contains("missing.cubin: No such file"));
}

TEST_CASE("cuobjdump decodes the frames of a kernel and its routine") {
  if (!test::haveNvidiaTool("cuobjdump")) return;
  const std::string path = test::scratchPath("sample.cubin");
  test::writeFile(path, write(sampleModule()));
  const test::ProgramResult result = test::runProgram({"cuobjdump", "-elf", path});
  CHECK(result.err.empty());
  CHECK_THAT(result.out, Catch::Contains("DW_CFA_def_cfa register R1, offset 16"));
  CHECK_THAT(result.out, Catch::Contains("DW_CFA_def_cfa register R1, offset 8"));
  CHECK_THAT(result.out, Catch::Contains("DW_OP_bregx: R0 0x0; DW_OP_plus"));
}

}  // namespace
}  // namespace ptxng::cubin
