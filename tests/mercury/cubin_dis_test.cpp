#include <llvm/Support/JSON.h>

#include <catch2/catch.hpp>

#include "common/environment.h"
#include "cubin/reader.h"

namespace ptxng::test {
namespace {

constexpr std::string_view kStoringKernel = R"(.version 9.0
.target sm_90
.address_size 64
.entry store(.param .u64 out) {
  .reg .b64 a;
  ld.param.u64 a, [out];
  st.global.u64 [a+8], a;
})";

TEST_CASE("cubin-dis lists code and reports through its status") {
  if (!haveNvidiaTool("ptxas")) return;
  const std::string program = programPath("cubin-dis");
  const std::string path = scratchPath("store.cubin");
  std::string bytes = referenceCubin(kStoringKernel, {"-arch=sm_90"});
  writeFile(path, bytes);

  const ProgramResult listing = runProgram({program, path});
  CHECK(listing.status == 0);
  CHECK_THAT(listing.out, Catch::StartsWith("store:\n  0000  [") &&
                              Catch::Contains("[0----- R- W- - S01]  STG.E.64 desc[UR4][R2.64+0x8], R4\n"));

  const llvm::json::Value json = llvm::cantFail(llvm::json::parse(runProgram({program, "--json", path}).out));
  const llvm::json::Object& first =
      *json.getAsArray()->front().getAsObject()->getArray("instructions")->front().getAsObject();
  CHECK(first.getString("text") == "LDC R1, c[0x0][0x28]");
  CHECK(first.getArray("writes")->front() == "R1");

  writeFile(scratchPath("seen.txt"), "\xEF\xBB\xBFLDC\r\nEXIT\r\nNOP");
  const ProgramResult unseen = runProgram({program, "--unseen", scratchPath("seen.txt"), path});
  CHECK(unseen.status == 1);
  CHECK_THAT(unseen.out, Catch::StartsWith("LDC b82 <- Const\t") && Catch::Contains("\nSTG.E.64\tstore+") &&
                             !Catch::Contains("\nEXIT\t") && !Catch::Contains("\nNOP\t"));

  bytes[cubin::File(bytes).kernels().at(0).codeFileOffset + 15] = '\x80';
  writeFile(path, bytes);
  const ProgramResult damaged = runProgram({program, path});
  CHECK(damaged.status == 1);
  CHECK_THAT(damaged.out, Catch::Contains("(unknown)") && Catch::Contains("EXIT"));

  writeFile(path, bytes.substr(0, 100));
  CHECK(runProgram({program, path}).status == 2);
  CHECK(runProgram({program, scratchPath("absent.cubin")}).status == 2);
  CHECK(runProgram({program}).status == 2);
}

}  // namespace
}  // namespace ptxng::test
