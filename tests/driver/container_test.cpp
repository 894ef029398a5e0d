// All that a loader or a linker reads must be as ptxas writes it. Things are compared by name, never by index.
#include <catch2/catch.hpp>

#include "common/environment.h"
#include "diff/report.h"
#include "ptxas-ng/compile.h"

namespace ptxng {
namespace {

/// Of those that belong to no function.
std::vector<std::string_view> orderOfSections(const cubin::File& file) {
  std::vector<std::string_view> names;
  for (const cubin::Section& section : file.sections()) {
    const bool ofFunction = section.info != 0 && section.name != ".symtab" && section.name != ".note.nv.cuinfo";
    const bool hasHash = section.name.find("ptx_txt.") != std::string_view::npos;
    if (!ofFunction && !hasHash && section.type != cubin::kReservedSharedSection) names.push_back(section.name);
  }
  return names;
}

void compareContainers(const std::string& path, const std::vector<std::string>& options) {
  CAPTURE(path, options);
  const std::string ptx = test::readFile(path);
  const CompileResult result = compile(ptx, {options.begin(), options.end()});
  INFO(result.log);
  CHECK(result.succeeded);
  if (!result.succeeded) return;
  const cubin::File ours(result.cubin);
  const cubin::File theirs(test::referenceCubin(ptx, options));
  const diff::Comparison comparison = {.files = {diff::compareCubins(theirs, ours, {.abi = true})}};
  std::string report;
  llvm::raw_string_ostream out(report);
  writeText(out, comparison, {.abi = true}, {});
  INFO(report);
  CHECK(comparison.verdict() == diff::Verdict::Same);
  std::vector<std::string_view> expected = orderOfSections(theirs);
  // Only a module without code gets the second image.
  if (!ours.kernels().empty())
    std::erase_if(expected, [](std::string_view name) { return name.starts_with(".nv.merc"); });
  CHECK(orderOfSections(ours) == expected);
}

TEST_CASE("The container is as ptxas writes it") {
  if (!test::haveNvidiaTool("ptxas")) return;
  for (const std::string& path : test::sourceFiles("tests/driver/container", ".ptx")) {
    compareContainers(path, {"-arch=sm_90"});
  }
  compareContainers(test::sourcePath("examples/saxpy.ptx"), {"-arch=sm_90a"});
  compareContainers(test::sourcePath("tests/driver/tensor_maps.ptx"), {"-arch=sm_90a"});
}

TEST_CASE("Relocatable objects are as ptxas writes them") {
  if (!test::haveNvidiaTool("ptxas")) return;
  for (const std::string_view folder : {"tests/driver/container", "tests/driver/objects", "tests/link"}) {
    for (const std::string& path : test::sourceFiles(folder, ".ptx")) compareContainers(path, {"-arch=sm_90", "-c"});
  }
  compareContainers(test::sourcePath("tests/driver/container/empty.ptx"), {"-arch=sm_75", "-c"});
  for (const std::string& path : test::sourceFiles("tests/link", ".ptx"))
    for (const std::string architecture : {"-arch=sm_100", "-arch=sm_110"})
      compareContainers(path, {architecture, "-c"});
}

TEST_CASE("A program for sm_110 that we link ourselves defines the reserved variable") {
  if (!test::haveNvidiaTool("ptxas")) return;
  for (const std::string option : {"-g", "-ewp"})
    compareContainers(test::sourcePath("tests/driver/features/pointers.ptx"), {"-arch=sm_110", option});
}

TEST_CASE("A module without code is as ptxas writes it for each architecture") {
  if (!test::haveNvidiaTool("ptxas")) return;
  const auto source = [](const std::string& name) { return test::sourcePath("tests/driver/without_code/" + name); };
  for (const std::string architecture :
       {"75",   "80",   "86",  "87",   "88",   "89",  "90",   "90a",  "100", "100a", "100f", "103",
        "103a", "103f", "110", "110a", "110f", "120", "120a", "120f", "121", "121a", "121f"}) {
    compareContainers(source("program.ptx"), {"-arch=sm_" + architecture});
    compareContainers(source("object.ptx"), {"-arch=sm_" + architecture, "-c"});
  }
  for (const std::string architecture : {"sm_75", "sm_110", "sm_120"}) {
    compareContainers(test::sourcePath("tests/driver/container/empty.ptx"), {"-arch", architecture});
    compareContainers(source("program.ptx"), {"-arch", architecture, "-lineinfo"});
    compareContainers(source("object.ptx"), {"-arch", architecture, "-c", "-lineinfo"});
  }
}

TEST_CASE("Textures, 8-bit floats and function pointers give the container that ptxas writes") {
  if (!test::haveNvidiaTool("ptxas")) return;
  for (const std::string& path : test::sourceFiles("tests/driver/features", ".ptx")) {
    for (const std::string option : {"-O0", "-O3", "-c"}) compareContainers(path, {"-arch=sm_90", option});
  }
}

TEST_CASE("Options bound registers and threads as they do in ptxas") {
  if (!test::haveNvidiaTool("ptxas")) return;
  const std::vector<std::vector<std::string>> cases = {
      {"-maxrregcount=32"},
      {"-maxrregcount=200"},
      {"-maxrregcount=48", "-override-directive-values"},
      {"-maxntid=512"},
      {"-maxntid=64,2", "-minnctapersm=8"},
      {"-maxntid=64,2", "-minnctapersm=8", "-override-directive-values", "-e=blocks,threads,registers,internal"},
      {"-e", "exact,weak,threads"},
  };
  for (std::vector<std::string> options : cases) {
    options.emplace_back("-arch=sm_90");
    compareContainers(test::sourcePath("tests/driver/container/signatures.ptx"), options);
  }
}

TEST_CASE("NVIDIA's tools read our cubins without complaint") {
  if (!test::haveNvidiaTool("nvdisasm") || !test::haveNvidiaTool("cuobjdump")) return;
  const std::string path = test::scratchPath("ours.cubin");
  for (const std::string name : {"variables", "shared", "signatures"}) {
    test::writeFile(
        path,
        compile(test::readFile(test::sourcePath("tests/driver/container/" + name + ".ptx")), {"-arch=sm_90"}).cubin);
    for (const auto& command :
         {std::vector<std::string>{"nvdisasm", path}, {"cuobjdump", "-elf", "-sass", "-res-usage", path}}) {
      const test::ProgramResult result = test::runProgram(command);
      CAPTURE(name, command);
      CHECK(result.status == 0);
      CHECK(result.err.empty());
    }
  }
}

}  // namespace
}  // namespace ptxng
