// All that a loader or a linker reads must be as ptxas writes it. Things are compared by name, never by index.
#include <fmt/core.h>
#include <fmt/ranges.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/BinaryFormat/ELF.h>

#include <algorithm>
#include <array>
#include <catch2/catch.hpp>
#include <cstring>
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

bool isObject(const cubin::File& file) { return file.type() == llvm::ELF::ET_REL; }

/// The linker places an object's shared variables, and ignores the sizes of these sections.
bool isPlacedByLinker(const cubin::Section& section) { return section.type == cubin::kSharedSection; }

/// The functions of an object stand in each compiler's own order, so only the kinds of sections are in a fixed one.
std::string_view kindOf(const cubin::File& file, const cubin::Section& section) {
  const bool ofFunction = section.name.starts_with(".text.") ||
                          file.sections().at(section.info % file.sections().size()).name.starts_with(".text.");
  return isObject(file) && ofFunction && section.name != ".symtab" ? section.name.substr(0, section.name.rfind('.'))
                                                                   : section.name;
}

/// A compiler may inline such a call, which then leaves the call graph.
bool callsOwnFunction(const cubin::Symbol& caller, uint32_t callee, const cubin::File& file) {
  const cubin::Symbol& called = file.symbols().at(callee);
  return called.section != nullptr && called.binding != llvm::ELF::STB_WEAK &&
         llvm::any_of(caller.section->relocations, [&](const cubin::Relocation& relocation) {
           return relocation.type == cubin::RelocationType::Call55 && relocation.symbol == callee;
         });
}

/// `.nv.callgraph` and `.nv.prototype` hold pairs of a symbol and either another or a prototype.
void addPairFacts(const cubin::File& file, const cubin::Section& section, Facts& facts) {
  const auto* names = reinterpret_cast<const char*>(file.findSection(".strtab")->data.data());
  int32_t list = 0;
  for (size_t at = 0; at < section.data.size(); at += 8) {
    std::array<int32_t, 2> pair{};
    std::memcpy(pair.data(), &section.data[at], sizeof pair);
    const auto [first, second] = pair;
    if (first == 0) list = second;
    const cubin::Symbol& symbol = file.symbols().at(first);
    if (first != 0 && list == -1 && callsOwnFunction(symbol, second, file)) continue;
    std::string_view other;
    if (first != 0) other = list == -1 || list == -4 ? file.symbols().at(second).name : names + second;
    facts.push_back(fmt::format("{} list {}: {} {}", section.name, list, symbol.name, other));
  }
}

void addRecordFacts(const cubin::File& file, const cubin::Section& section, Facts& facts) {
  std::string text;
  for (cubin::Attribute attribute : section.attributes) {
    if (followsFromCode(attribute)) continue;
    if (attribute.code == AttributeCode::Externs) {
      // In an object, whichever function is first lists those that data names.
      for (const uint32_t symbol : attribute.words) {
        std::string fact = fmt::format("{}: extern {}", kindOf(file, section), file.symbols().at(symbol).name);
        if (!llvm::is_contained(facts, fact)) facts.push_back(std::move(fact));
      }
      continue;
    }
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
    if (ofModule && isObject(file)) facts.push_back(std::exchange(text, {}));
  }
  facts.push_back(fmt::format("{}: {}", section.name, text));
}

void addSectionFacts(const cubin::File& file, const cubin::Section& section, Facts& facts) {
  const std::string_view name = section.name;
  const bool isCode = name.starts_with(".text.");
  const auto isLocal = [](const cubin::Symbol& symbol) { return symbol.binding == llvm::ELF::STB_LOCAL; };
  std::string_view info = "end of the local symbols";
  if (name != ".symtab" ||
      section.info != file.symbols().rend() - llvm::find_if(llvm::reverse(file.symbols()), isLocal)) {
    info = isCode ? file.symbols().at(section.info).name : file.sections().at(section.info).name;
  }
  facts.push_back(fmt::format("{}: type {:x} flags {:x} link '{}' info '{}' align {} entry {}", name, section.type,
                              section.flags, file.sections().at(section.link).name, info,
                              isPlacedByLinker(section) ? 0 : section.alignment, section.entrySize));
  if (!section.attributes.empty()) addRecordFacts(file, section, facts);
  if (name == ".nv.callgraph" || name == ".nv.prototype") addPairFacts(file, section, facts);
  const bool isData = (section.flags & llvm::ELF::SHF_ALLOC) != 0 && !isCode && !isPlacedByLinker(section);
  if (!isData && name != ".note.nv.cuinfo") return;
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
    const std::string_view kind = kindOf(file, section);
    if (kind != previous) facts.push_back(fmt::format("{} follows {}", kind, std::exchange(previous, kind)));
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
  compareContainers(test::sourcePath("tests/driver/tensor_maps.ptx"), {"-arch=sm_90a"});
}

TEST_CASE("Relocatable objects are as ptxas writes them") {
  if (!test::haveNvidiaTool("ptxas")) return;
  for (const std::string_view folder : {"tests/driver/container", "tests/driver/objects", "tests/link"}) {
    for (const std::string& path : test::sourceFiles(folder, ".ptx")) compareContainers(path, {"-arch=sm_90", "-c"});
  }
  compareContainers(test::sourcePath("tests/driver/container/empty.ptx"), {"-arch=sm_75", "-c"});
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
