// What the emulator cannot judge about tensor memory, beside ptxas: the container, and each spelling's modifiers.
#include <fmt/format.h>

#include <regex>
#include <set>

#include "execute/tensor_kernels.h"

namespace ptxng::test {
namespace {

/// Each instruction of the tensor unit and the copy engine, after its kernel's name and without register numbers.
std::multiset<std::string> tensorInstructions(const std::string& cubin) {
  const std::string listing = runProgram({programPath("cubin-dis"), cubin}).out;
  const std::regex wanted(R"(request_\w+:|\b(UTC(?!ATOM)|LDTM|STTM|UTMA|UBLK|UGETN)[^\n]*)");
  const std::regex number(R"(!?\b(U?[RP])(\d+|T)\b)");
  std::multiset<std::string> instructions;
  std::string kernel;
  for (std::sregex_iterator each(listing.begin(), listing.end(), wanted); each != std::sregex_iterator(); ++each) {
    if (each->str().starts_with("request_")) {
      kernel = each->str();
    } else {
      instructions.insert(kernel + std::regex_replace(each->str(), number, "$1"));
    }
  }
  return instructions;
}

TEST_CASE("each spelling of tcgen05 and the newer copies becomes the instruction that ptxas makes of it", "[tensor]") {
  if (!haveNvidiaTool("ptxas")) return;
  const std::string architecture = tensorArchitecture();
  REQUIRE(runProgram({"python3", "-B", sourcePath("tools/isa/requests.py"), "--arch", architecture, "--only",
                      "tcgen05|launchcontrol|cp_mask|cta_group|gather4|scatter4|im2col::w", scratchPath("forms.cubin")})
              .status == 0);
  const ProgramResult ours = runProgram({programPath("ptxas-ng"), "-arch=" + architecture, "--verify",
                                         scratchPath("forms.ptx"), "-o", scratchPath("our-forms.cubin")});
  INFO(ours.err);
  REQUIRE(ours.status == 0);
  const std::multiset<std::string> expected = tensorInstructions(scratchPath("forms.cubin"));
  std::vector<std::string> unmatched;
  std::ranges::set_symmetric_difference(expected, tensorInstructions(scratchPath("our-forms.cubin")),
                                        std::back_inserter(unmatched));
  CHECK(expected.size() > 500);
  CHECK(unmatched == std::vector<std::string>());
}

TEST_CASE("the container of a kernel with tensor memory is that of ptxas", "[tensor]") {
  if (!haveNvidiaTool("ptxas")) return;
  const std::string input = scratchPath("container.ptx");
  const std::string architecture = tensorArchitecture();
  const auto compile = [&](const std::string& compiler, const std::string& flag, const std::string& output) {
    return runProgram({compiler, "-arch=" + architecture, flag, input, "-o", scratchPath(output)});
  };
  const std::string header = fmt::format(".version 9.0\n.target {}\n.address_size 64\n", architecture);
  const std::string kind = architecture == "sm_103a" ? "f16" : "i8";
  writeFile(input,
            header +
                cellKernel("alone", "tcgen05.mma.sp.cta_group::1.kind::" + kind + " [%own], %a, %b, [%own], %t, 1") +
                cellKernel("paired", "mov.b32 %r0, 0", 2) +
                ".entry idle() { tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned; }");
  for (const char* flag : {"-O3", "-c", "-ewp"}) {
    INFO(flag);
    REQUIRE(compile("ptxas", flag, "theirs.cubin").status == 0);
    REQUIRE(compile(programPath("ptxas-ng"), flag, "ours.cubin").status == 0);
    const ProgramResult difference =
        runProgram({programPath("cubin-diff"), "--abi", scratchPath("theirs.cubin"), scratchPath("ours.cubin")});
    INFO(difference.out);
    CHECK(difference.status == 0);
  }
  CHECK_THAT(compile(programPath("ptxas-ng"), "-g-tmem-access-check", "ours.cubin").err,
             Catch::Contains("adds no checks"));
  writeFile(input, header + cellKernel("mixed", "tcgen05.shift.cta_group::2.down [%own]"));
  CHECK_THAT(compile(programPath("ptxas-ng"), "-O3", "ours.cubin").err,
             Catch::Contains("Function 'mixed' uses single CTA"));
}

}  // namespace
}  // namespace ptxng::test
