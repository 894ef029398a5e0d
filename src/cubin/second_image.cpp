#include "cubin/second_image.h"

#include <llvm/BinaryFormat/ELF.h>

#include <algorithm>
#include <numeric>

#include <fmt/core.h>
#include "cubin/section_writer.h"
#include "support/diagnostics.h"

namespace ptxng::cubin {
namespace {

namespace elf = llvm::ELF;

struct TwinShape {
  std::string_view name;
  std::string_view twinName;
  uint32_t type;
};
constexpr std::array<TwinShape, 5> kTwinShapes = {{
    {".nv.info", ".nv.info", kSecondInfoSection},
    {".nv.constant3", ".nv.constant.user", 0x7000007c},
    {".nv.constant4", ".nv.constant.pic", 0x7000007d},
    {".nv.global.init", ".nv.global.init", kInitializedGlobalSection},
    {kReservedSharedName, kReservedSharedName, kReservedSharedSection},
}};

/// Sections that only say how large they are have no twin, and neither have the notes and the call graph.
std::optional<TwinShape> twinShapeOf(std::string_view name) {
  if (isDebugSection(name)) return TwinShape{name, name, elf::SHT_PROGBITS};
  const auto* found = std::ranges::find(kTwinShapes, name, &TwinShape::name);
  return found != kTwinShapes.end() ? std::optional(*found) : std::nullopt;
}

uint32_t twinRelocationType(uint32_t type) {
  struct Run {
    RelocationType first;
    uint32_t count;
    uint32_t twin;
  };
  constexpr auto kRuns = std::to_array<Run>({{RelocationType::Generic64, 1, 0x10001},
                                             {RelocationType::Address64, 1, 0x10002},
                                             {RelocationType::Address32, 1, 0x10003},
                                             {RelocationType::Descriptor64, 1, 0x1000f},
                                             {RelocationType::AddressByte0, 8, 0x10010},
                                             {RelocationType::GenericByte0, 8, 0x10018},
                                             {RelocationType::Function64, 1, 0x10032},
                                             {RelocationType::FunctionByte0, 8, 0x10034}});
  for (const auto& [first, count, twin] : kRuns) {
    if (const uint32_t step = type - static_cast<uint32_t>(first); step < count) return twin + step;
  }
  throw CompileError(0, "Internal error: a relocation has no twin in the second image");
}

template <typename Record, typename Change>
void changeRecords(std::vector<uint8_t>& bytes, Change change) {
  for (size_t at = 0; at < bytes.size(); at += sizeof(Record)) {
    Record record;
    std::memcpy(&record, &bytes[at], sizeof(Record));
    change(record);
    std::memcpy(&bytes[at], &record, sizeof(Record));
  }
}

class TwinWriter {
 public:
  TwinWriter(ElfBuilder& builder, const Generation& generation)
      : elf_(builder), generation_(generation), twins_(builder.sectionCount()) {
    std::iota(twins_.begin(), twins_.end(), 0);
  }

  void write() && {
    for (uint32_t index = 0; index < twins_.size(); ++index) addTwin(index);
    OutputSection symbols = elf_.section(ElfBuilder::kSymbolTable);
    symbols.type = kSecondSymbolSection;
    symbols.flags = kSecondImageFlag;
    symbols.bytes = elf_.symbolBytes();
    changeRecords<elf::Elf64_Sym>(symbols.bytes, [&](elf::Elf64_Sym& symbol) { changeSymbol(symbol); });
    twins_[ElfBuilder::kSymbolTable] = elf_.addSection(".nv.merc.symtab", std::move(symbols));
    for (uint32_t index = twins_.size(); index < twins_[ElfBuilder::kSymbolTable]; ++index) {
      OutputSection& twin = elf_.section(index);
      twin.link = twins_[twin.link];
      twin.info = twins_[twin.info];
    }
  }

 private:
  void addTwin(uint32_t index) {
    const OutputSection& original = elf_.section(index);
    const bool relocates = original.type == elf::SHT_RELA;
    const std::optional<TwinShape> shape = twinShapeOf(elf_.sectionName(relocates ? original.info : index));
    if (!shape) return;
    OutputSection twin = original;
    twin.type = relocates ? kSecondRelocationSection : shape->type;
    twin.flags |= kSecondImageFlag;
    if (relocates) {
      changeRecords<elf::Elf64_Rela>(
          twin.bytes, [](elf::Elf64_Rela& entry) { entry.setType(twinRelocationType(entry.getType())); });
    } else if (twin.type == kReservedSharedSection) {
      twin.size = generation_.reservedVariableBytes;
    } else if ((twin.flags & elf::SHF_ALLOC) != 0) {
      twin.sharesBytesOf = index;
    }
    twins_[index] =
        elf_.addSection(std::string(relocates ? ".nv.merc.rela" : ".nv.merc").append(shape->twinName), twin);
  }

  /// Variables are described as in an object, and the reserved shared memory starts at 0.
  void changeSymbol(elf::Elf64_Sym& symbol) {
    if (symbol.st_shndx >= twins_.size()) return;
    const std::string name(elf_.sectionName(symbol.st_shndx));
    const bool reserved = name == kReservedSharedName;
    if (symbol.getType() != kVariableSymbol && (reserved || symbol.st_shndx == elf::SHN_UNDEF)) symbol.st_value = 0;
    if (symbol.st_shndx == elf::SHN_UNDEF) return;
    if (symbol.getType() == elf::STT_OBJECT) {
      symbol.setType(kVariableSymbol);
      const uint8_t space = name == nameOf(DataKind::Constants) ? kInConstantSpace : kInGlobalSpace;
      symbol.st_other |= reserved ? kInReservedSpace : space;
    }
    if (const auto shape = twinShapeOf(name); shape && symbol.getType() == elf::STT_SECTION) {
      symbol.st_name = elf_.addString(shape->twinName);
    }
    symbol.st_shndx = twins_[symbol.st_shndx];
  }

  ElfBuilder& elf_;
  const Generation& generation_;
  std::vector<uint32_t> twins_;  ///< For each section of the first image, its twin or else itself.
};

}  // namespace

void addSecondImage(ElfBuilder& builder, const Generation& generation) {
  if (builder.sectionCount() >= elf::SHN_LORESERVE / 2)
    throw CompileError(
        0, fmt::format("A cubin for this architecture exceeds the limit of {} sections", elf::SHN_LORESERVE / 2));
  TwinWriter(builder, generation).write();
}

}  // namespace ptxng::cubin
