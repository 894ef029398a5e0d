#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <catch2/catch.hpp>
#include <csignal>

#include "common/environment.h"
#include "driver/compile.h"
#include "driver/log.h"
#include "driver/option_table.h"
#include "ptxas-ng/crash_report.h"

namespace ptxng::driver {
namespace {

using Catch::Contains;

constexpr std::string_view kPlace = "Internal error in function 'saxpy', phase AllocateRegisters: ";
constexpr std::string_view kCommand = R"(run: ptxas-ng --gpu-name=sm_90 --opt-level=2 'it'\''s.ptx' -o /dev/null)";

Options optionsOfCommand() {
  InvocationBuilder builder;
  for (const auto& [option, value] :
       splitArguments(std::vector<std::string_view>{"-arch=sm_90", "-O2", "it's.ptx", "-o", "kept.cubin"}))
    builder.add(option, value);
  return std::move(builder).finish();
}

template <void (*kFail)()>
CompileResult compileFailing() {
  Options options = optionsOfCommand();
  options.plantFault = [](ori::Function&, std::string_view phase) {
    if (phase == "AllocateRegisters") kFail();
  };
  return compileModule(test::readFile(test::sourcePath("examples/saxpy.ptx")), "saxpy.ptx", options);
}

void breakInvariant() { throw CompileError(0, "Internal error: planted"); }
void misuseContainer() { throw std::out_of_range("planted"); }
void refuse() { throw CompileError(0, "planted"); }
void crash() { std::raise(SIGSEGV); }

TEST_CASE("an internal error names the function and phase, and how to reproduce it") {
  for (const CompileResult& result : {compileFailing<breakInvariant>(), compileFailing<misuseContainer>()}) {
    CHECK(!result.succeeded);
    CHECK(result.cubin.empty());
    CHECK_THAT(result.log, Contains(std::string(kPlace) + "planted") && Contains(std::string(kCommand)));
  }
  CHECK_THAT(compileFailing<refuse>().log, Contains(": planted") && !Contains("Internal") && !Contains("reproduce"));
}

TEST_CASE("so does a crash") {
  const std::string log = test::scratchPath("crash.txt");
  const pid_t child = ::fork();
  if (child == 0) {
    ::dup2(::creat(log.c_str(), 0600), STDERR_FILENO);
    cli::reportCrashes(formatReproduction(optionsOfCommand()), 255);
    compileFailing<crash>();
    ::_exit(0);
  }
  int status = 0;
  ::waitpid(child, &status, 0);
  CHECK((WIFEXITED(status) && WEXITSTATUS(status) == 255));
  CHECK_THAT(test::readFile(log),
             Contains(std::string(kPlace) + "Segmentation fault") && Contains(std::string(kCommand)));
}

}  // namespace
}  // namespace ptxng::driver
