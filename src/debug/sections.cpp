#include "debug/sections.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringMap.h>

#include <algorithm>

#include "cubin/byte_writer.h"
#include "debug/references.h"
#include "debug/scopes.h"
#include "ori/abi.h"

namespace ptxng::debug {
namespace {

constexpr std::string_view kStrings = ".debug_str";

/// The PTX's `.debug_str`, then the names of the functions that we inlined.
class InlinedNames {
 public:
  explicit InlinedNames(const ptx::Module& module) {
    const auto own = std::ranges::find(module.sections, kStrings, &ptx::Section::name);
    if (own == module.sections.end()) return;
    bytes_.putBytes(own->bytes);
    for (const ptx::SectionLabel& label : own->labels) labels_.try_emplace(label.name, label.offset);
    labels_.try_emplace(kStrings, 0);
  }

  uint64_t offsetOf(const InlinedName& name) {
    if (const auto label = labels_.find(name.text); name.isLabel && label != labels_.end()) {
      return label->second + name.offset;
    }
    const auto [entry, added] = added_.try_emplace(name.text, bytes_.size());
    if (added) bytes_.putString(name.text);
    return entry->second;
  }

  cubin::DebugSection take() && { return {std::string(kStrings), std::move(bytes_).take()}; }

 private:
  cubin::ByteWriter bytes_;
  llvm::StringMap<uint64_t> labels_;
  llvm::StringMap<uint64_t> added_;
};

void addRegisterTables(std::span<const CodeSection> code, std::span<const cubin::KernelDescription> owners,
                       std::vector<cubin::DebugSection>& sections) {
  cubin::ByteWriter places;
  cubin::ByteWriter types;
  for (size_t index = 0; index < code.size(); ++index) {
    for (const FunctionInfo& function : code[index].functions) {
      const std::string symbol =
          function.start == 0 ? std::string(function.name) : fmt::format("${}${}", owners[index].name, function.name);
      for (cubin::ByteWriter* out : {&places, &types}) {
        out->putString(symbol);
        out->put<uint32_t>(function.registers.size());
      }
      for (const RegisterRange& range : function.registers) {
        places.put<uint32_t>(range.part);
        places.putString(registerName({range.name, range.number}));
        for (const uint32_t word : {range.location, range.begin, range.end}) places.put<uint32_t>(word);
        types.put<uint8_t>(range.type);
      }
    }
  }
  sections.push_back({".nv_debug_info_reg_sass", std::move(places).take()});
  sections.push_back({".nv_debug_info_reg_type", std::move(types).take()});
}

/// Adler-32, as ptxas names the text, but the same however the lines end.
uint32_t checksumOf(std::string_view text) {
  constexpr uint32_t kModulus = 65521;
  uint64_t sum = 1;
  uint64_t sumOfSums = 0;
  const auto add = [&](uint8_t byte) {
    sumOfSums += sum += byte;
    if (sumOfSums >> 62 != 0) sumOfSums %= kModulus;
  };
  for (const char c : text) {
    if (c != '\r') add(c);
  }
  if (!text.ends_with('\n')) add('\n');
  return sumOfSums % kModulus << 16 | sum % kModulus;
}

/// The other sections that the PTX may hold are DWARF's.
bool isCopied(const ptx::Section& section) {
  return section.name.starts_with(".debug_") && section.name != kStrings && section.name != ".debug_line" &&
         section.name != ".debug_frame";
}

}  // namespace

cubin::DebugData makeSections(const ptx::Module& module, Level level, const cubin::ModuleDescription& description,
                              std::span<const CodeSection> code, std::span<const cubin::FunctionLinks> links) {
  const auto isLocated = [](const CodeSection& section) {
    return llvm::any_of(section.functions, [](const FunctionInfo& function) { return function.places.size() != 0; });
  };
  cubin::DebugData data;
  if (level == Level::IfLocated && llvm::none_of(code, isLocated)) return data;

  std::vector<cubin::DebugSection>& sections = data.sections;
  InlinedNames names(module);
  sections.push_back(sourceLineTable(module, code, [&](const InlinedName& name) { return names.offsetOf(name); }));
  if (cubin::DebugSection strings = std::move(names).take(); !strings.bytes.empty()) {
    sections.push_back(std::move(strings));
  }
  cubin::DebugSection text = {".nv_debug_ptx_txt", ptxLineTexts(module.text)};
  // The linker keeps the text of each object under its own name.
  if (description.relocatable) text.name += fmt::format(".{}", checksumOf(module.text));
  sections.push_back(ptxLineTable(code, description.relocatable ? text.name : std::string()));
  sections.push_back(std::move(text));
  if (level != Level::Full) return data;

  addRegisterTables(code, description.kernels, sections);
  for (const ptx::Section& section : module.sections) {
    if (isCopied(section) && !section.bytes.empty()) sections.push_back({std::string(section.name), section.bytes});
  }
  resolveReferences(module, description, code, links, sections);
  data.preservedRegisters.emplace();
  for (uint32_t reg = 0; reg < data.preservedRegisters->size(); ++reg) {
    data.preservedRegisters->set(reg, ori::abi::isPreserved(reg));
  }
  return data;
}

}  // namespace ptxng::debug
