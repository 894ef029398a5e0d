// All that a loader or a linker reads must be as ptxas writes it. Things are compared by name, never by index.
#include <fmt/core.h>
#include <fmt/ranges.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/BinaryFormat/ELF.h>

#include <algorithm>
#include <catch2/catch.hpp>
#include <iterator>
#include <utility>

#include "common/environment.h"
#include "cubin/reader.h"
#include "ptxas-ng/compile.h"

namespace ptxng {
namespace {

using Facts = std::vector<std::string>;
using cubin::AttributeCode;

/// Each compiler numbers the variables that bodies declare in its own way.
std::string_view withoutNumber(std::string_view symbol) {
  return symbol.starts_with("$__") ? symbol.substr(0, symbol.rfind("__")) : symbol;
}

bool followsFromCode(const cubin::Section& section) {
  return section.name.starts_with(".rela.text.") || section.name.find(".nv.constant2.") != std::string_view::npos;
}

bool followsFromCode(const cubin::Attribute& attribute) {
  constexpr AttributeCode kUnusedLoadBytes{0x44};
  return llvm::is_contained({AttributeCode::CallStackSize, AttributeCode::Annotations, AttributeCode::WarpSyncMasks,
                             AttributeCode::WarpSyncOffsets, AttributeCode::WarpWideOffsets,
                             AttributeCode::IndirectBranches, kUnusedLoadBytes},
                            attribute.code);
}

std::string recordsOf(const cubin::File& file, const cubin::Section& section) {
  std::string text;
  for (cubin::Attribute attribute : section.attributes) {
    if (followsFromCode(attribute)) continue;
    const bool ofModule = section.name == ".nv.info" && !attribute.words.empty();
    if (ofModule || attribute.code == AttributeCode::ParameterBank) {
      const std::string_view symbol = file.symbols()[attribute.words.front()].name;
      if (symbol.starts_with('$')) continue;
      text += symbol;
      attribute.words.erase(attribute.words.begin());
    }
    if (ofModule || attribute.code == AttributeCode::ExitOffsets) attribute.words.clear();
    text += fmt::format(" {:02x}/{} {:x} [{:x}];", static_cast<int>(attribute.code), static_cast<int>(attribute.format),
                        attribute.value, fmt::join(attribute.words, " "));
  }
  return text;
}

void addSectionFacts(const cubin::File& file, const cubin::Section& section, Facts& facts) {
  const std::string_view name = section.name;
  const bool isCode = name.starts_with(".text.");
  std::string_view info = "symbol count";
  if (name != ".symtab" || section.info != file.symbols().size()) {
    info = isCode ? file.symbols().at(section.info).name : file.sections().at(section.info).name;
  }
  facts.push_back(fmt::format("{}: type {:x} flags {:x} link '{}' info '{}' align {} entry {}", name, section.type,
                              section.flags, file.sections().at(section.link).name, info, section.alignment,
                              section.entrySize));
  if (!section.attributes.empty()) facts.push_back(fmt::format("{}: {}", name, recordsOf(file, section)));
  const bool isData = (section.flags & llvm::ELF::SHF_ALLOC) != 0 && !isCode;
  if (!isData && name != ".note.nv.cuinfo" && name != ".nv.callgraph") return;
  facts.push_back(fmt::format("{}: {} bytes {:02x}", name, section.size, fmt::join(section.data, "")));
  for (const auto& [offset, type, symbol, addend] : section.relocations) {
    facts.push_back(fmt::format("{}+{}: relocation {} to {}+{}", name, offset, static_cast<int>(type),
                                withoutNumber(file.symbols()[symbol].name), addend));
  }
}

Facts factsOf(const cubin::File& file) {
  Facts facts = {fmt::format("header {:02x} flags {:x}", fmt::join(file.bytes().first(32), ""), file.flags())};
  std::string_view previous;
  for (const cubin::Section& section : file.sections()) {
    if (followsFromCode(section)) continue;
    facts.push_back(fmt::format("{} follows {}", section.name, std::exchange(previous, section.name)));
    addSectionFacts(file, section, facts);
  }
  for (const cubin::Symbol& symbol : file.symbols()) {
    const bool isFunction = symbol.type == llvm::ELF::STT_FUNC;
    if (symbol.name.empty() || (isFunction && symbol.name.starts_with('$'))) continue;
    if (symbol.section != nullptr && followsFromCode(*symbol.section)) continue;
    const bool fillsSection = isFunction && symbol.section != nullptr && symbol.size == symbol.section->size;
    facts.push_back(fmt::format("symbol {}: type {} binding {} other {:x} in '{}' at {} size {}",
                                withoutNumber(symbol.name), symbol.type, symbol.binding, symbol.other,
                                symbol.section != nullptr ? symbol.section->name : "", symbol.value,
                                fillsSection ? "all" : std::to_string(symbol.size)));
  }
  for (const cubin::Segment& segment : file.segments()) {
    const auto first = llvm::find_if(file.sections(), [&](const cubin::Section& section) {
      return (section.flags & llvm::ELF::SHF_ALLOC) != 0 && section.fileOffset == segment.fileOffset;
    });
    const bool ofCode = (segment.flags & llvm::ELF::PF_X) != 0;
    facts.push_back(fmt::format("segment {} flags {} align {} from '{}' of {} bytes in the file, {} in memory",
                                segment.type, segment.flags, segment.alignment,
                                first == file.sections().end() ? "" : first->name, ofCode ? 0 : segment.fileSize,
                                ofCode ? segment.memorySize - segment.fileSize : segment.memorySize));
  }
  std::sort(facts.begin(), facts.end());
  return facts;
}

Facts onlyIn(const Facts& these, const Facts& those) {
  Facts only;
  std::set_difference(these.begin(), these.end(), those.begin(), those.end(), std::back_inserter(only));
  return only;
}

void compareContainers(const std::string& path, const std::vector<std::string>& options) {
  CAPTURE(path, options);
  const std::string ptx = test::readFile(path);
  const CompileResult result = compile(ptx, {options.begin(), options.end()});
  INFO(result.log);
  CHECK(result.succeeded);
  if (!result.succeeded) return;
  const Facts ours = factsOf(cubin::File(result.cubin));
  const Facts theirs = factsOf(cubin::File(test::referenceCubin(ptx, options)));
  INFO(fmt::format("only ours:\n{}\nonly ptxas's:\n{}", fmt::join(onlyIn(ours, theirs), "\n"),
                   fmt::join(onlyIn(theirs, ours), "\n")));
  const bool same = ours == theirs;
  CHECK(same);
}

TEST_CASE("The container is as ptxas writes it") {
  if (!test::haveNvidiaTool("ptxas")) return;
  for (const std::string& path : test::sourceFiles("tests/driver/container", ".ptx")) {
    compareContainers(path, {"-arch=sm_90"});
  }
  compareContainers(test::sourcePath("examples/saxpy.ptx"), {"-arch=sm_90a"});
  for (const std::string architecture : {"sm_75", "sm_89"}) {
    compareContainers(test::sourcePath("tests/driver/container/empty.ptx"), {"-arch", architecture});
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
