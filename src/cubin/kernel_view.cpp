// Joins what sections, symbols and attribute records say about each function into one Kernel.
#include <fmt/core.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/BinaryFormat/ELF.h>

#include <algorithm>

#include "cubin/reader.h"

namespace ptxng::cubin {
namespace {

constexpr uint32_t kMostParameters = 0x8000;

[[noreturn]] void failMalformed(const Attribute& attribute) {
  throw FormatError(fmt::format("attribute {:#04x} at offset {:#x} is malformed", static_cast<unsigned>(attribute.code),
                                attribute.fileOffset));
}

uint32_t wordOf(const Attribute& attribute, size_t index) {
  if (index >= attribute.words.size()) failMalformed(attribute);
  return attribute.words[index];
}

Dim3 dimensionsOf(const Attribute& attribute) {
  return {wordOf(attribute, 0), wordOf(attribute, 1), wordOf(attribute, 2)};
}

void readParameter(const Attribute& attribute, Kernel& kernel) {
  const uint32_t ordinal = wordOf(attribute, 1) & 0xffff;
  if (ordinal >= kMostParameters) failMalformed(attribute);
  if (ordinal >= kernel.parameters.size()) kernel.parameters.resize(ordinal + 1);
  kernel.parameters[ordinal] = parameterOf(attribute);
}

void readIndirectBranches(const Attribute& attribute, Kernel& kernel) {
  for (size_t at = 0; at < attribute.words.size();) {
    IndirectBranch branch{.offset = wordOf(attribute, at)};
    const uint32_t count = wordOf(attribute, at + 2);
    at += 3;
    for (uint32_t i = 0; i < count; ++i) branch.targets.push_back(wordOf(attribute, at++));
    kernel.indirectBranches.push_back(std::move(branch));
  }
}

void readOwnAttribute(const Attribute& attribute, Kernel& kernel) {
  switch (attribute.code) {
    case AttributeCode::Parameter:
    case AttributeCode::LargeParameter:
      readParameter(attribute, kernel);
      break;
    case AttributeCode::ParameterBank:
      kernel.parameterBase = wordOf(attribute, 1) & 0xffff;
      kernel.parameterBytes = wordOf(attribute, 1) >> 16;
      break;
    case AttributeCode::RegisterLimit:
      kernel.registerLimit = attribute.value;
      break;
    case AttributeCode::BarrierCount:
      kernel.barrierCount = attribute.value;
      break;
    case AttributeCode::MaxThreads:
      kernel.maxThreads = dimensionsOf(attribute);
      break;
    case AttributeCode::RequiredThreads:
      kernel.requiredThreads = dimensionsOf(attribute);
      break;
    case AttributeCode::ExplicitCluster:
      kernel.explicitCluster = true;
      break;
    case AttributeCode::BlocksAreClusters:
      kernel.blocksAreClusters = true;
      break;
    case AttributeCode::BlocksPerCluster:
      kernel.blocksPerCluster = dimensionsOf(attribute);
      break;
    case AttributeCode::ExitOffsets:
      kernel.exitOffsets.insert(kernel.exitOffsets.end(), attribute.words.begin(), attribute.words.end());
      break;
    case AttributeCode::IndirectBranches:
      readIndirectBranches(attribute, kernel);
      break;
    default:
      break;
  }
}

/// What `.nv.info` says about one symbol.
struct SymbolResources {
  uint32_t registerCount = 0;
  uint64_t registerCountFileOffset = 0;
  uint32_t frameSize = 0;
  uint32_t stackSize = 0;
  uint32_t quadStackSize = 0;
};

std::vector<SymbolResources> readResources(const File& file) {
  std::vector<SymbolResources> resources(file.symbols().size());
  const Section* info = file.findSection(".nv.info");
  if (info == nullptr) return resources;
  for (const Attribute& attribute : info->attributes) {
    const auto subject = [&]() -> SymbolResources& {
      if (wordOf(attribute, 0) >= resources.size()) failMalformed(attribute);
      return resources[attribute.words[0]];
    };
    if (attribute.code == AttributeCode::RegisterCount) {
      subject().registerCount = wordOf(attribute, 1);
      subject().registerCountFileOffset = attribute.fileOffset + 8;
    } else if (attribute.code == AttributeCode::FrameSize) {
      subject().frameSize = wordOf(attribute, 1);
    } else if (attribute.code == AttributeCode::MinStackSize) {
      subject().stackSize = wordOf(attribute, 1);
    } else if (attribute.code == AttributeCode::QuadStackSize) {
      subject().quadStackSize = wordOf(attribute, 1);
    }
  }
  return resources;
}

Kernel kernelOfCode(const File& file, const Section& text, const std::vector<SymbolResources>& resources) {
  // Before sm_90, the top byte of `info` holds the register count.
  const uint32_t index = text.info & 0xffffff;
  if (index >= file.symbols().size() || file.symbols()[index].section != &text) {
    throw FormatError(fmt::format("{} names no symbol of its own", text.name));
  }
  if (text.data.size() % kInstructionBytes != 0) throw FormatError(fmt::format("{} is cut short", text.name));
  const Symbol& symbol = file.symbols()[index];
  const SymbolResources& own = resources[index];
  return {.name = symbol.name,
          .isEntry = (symbol.other & kEntrySymbol) != 0,
          .symbol = index,
          .text = &text,
          .code = text.data,
          .codeFileOffset = text.fileOffset,
          .registerCount = own.registerCountFileOffset != 0 ? own.registerCount : text.info >> 24,
          .registerCountFileOffset = own.registerCountFileOffset,
          .frameSize = own.frameSize,
          .stackSize = own.stackSize,
          .quadStackSize = own.quadStackSize,
          .barrierCount = static_cast<uint32_t>(text.flags >> 20 & 0x1f)};  // Where older toolkits keep it.
}

std::optional<uint32_t> bankOf(const Section& section) {
  llvm::StringRef name = section.name;
  uint32_t bank = 0;
  if (!name.consume_front(".nv.constant") || name.consumeInteger(10, bank) || bank >= kConstantBankCount) return {};
  return bank;
}

void attachSection(const Section& section, Kernel& kernel) {
  if (section.type == kInfoSection) {
    kernel.attributes = section.attributes;
    for (const Attribute& attribute : section.attributes) readOwnAttribute(attribute, kernel);
  } else if (section.name.starts_with(".nv.shared.")) {
    kernel.sharedBytes = section.size;
    kernel.sharedAlignment = std::max<uint64_t>(section.alignment, 1);
  } else if (const auto bank = bankOf(section)) {
    kernel.constantBanks[*bank] = &section;
  }
}

}  // namespace

Parameter parameterOf(const Attribute& attribute) {
  const uint32_t shape = wordOf(attribute, 2);
  const bool large = attribute.code == AttributeCode::LargeParameter;
  return {.offset = wordOf(attribute, 1) >> 16,
          .size = large ? shape & 0xffff : shape >> 18,
          .pointeeSpace = static_cast<uint8_t>((shape >> (large ? 24 : 8)) & 0xf),
          .pointeeLog2Alignment = static_cast<uint8_t>(large ? shape >> 16 : shape)};
}

std::vector<Kernel> describeKernels(const File& file) {
  const std::vector<Section>& sections = file.sections();
  const std::vector<SymbolResources> resources = readResources(file);
  const auto isCode = [](const Section& section) { return section.name.starts_with(".text."); };

  std::vector<Kernel> kernels;
  kernels.reserve(std::count_if(sections.begin(), sections.end(), isCode));
  std::vector<Kernel*> owners(sections.size());
  for (const Section& section : sections) {
    if (isCode(section)) owners[section.index] = &kernels.emplace_back(kernelOfCode(file, section, resources));
  }

  for (const Section& section : sections) {
    const auto bank = bankOf(section);
    if (!bank || section.info != 0) continue;
    for (Kernel& kernel : kernels) kernel.constantBanks[*bank] = &section;
  }
  for (const Section& section : sections) {
    if (isCode(section) || section.type == llvm::ELF::SHT_SYMTAB || section.info >= owners.size()) continue;
    if (Kernel* owner = owners[section.info]) attachSection(section, *owner);
  }

  for (uint32_t index = 0; index < file.symbols().size(); ++index) {
    const Symbol& symbol = file.symbols()[index];
    Kernel* owner = symbol.section != nullptr ? owners[symbol.section->index] : nullptr;
    if (owner == nullptr || symbol.type != llvm::ELF::STT_FUNC || index == owner->symbol) continue;
    if (symbol.value > owner->code.size() || symbol.size > owner->code.size() - symbol.value) {
      throw FormatError(fmt::format("function '{}' lies outside its section", symbol.name));
    }
    owner->quadStackSize = std::max(owner->quadStackSize, resources[index].quadStackSize);
    // An alias starts where its function does, and is no function of its own.
    if (symbol.value == 0) continue;
    owner->functions.push_back({symbol.name, static_cast<uint32_t>(symbol.value), static_cast<uint32_t>(symbol.size),
                                resources[index].frameSize});
  }
  for (Kernel& kernel : kernels) {
    std::stable_sort(kernel.functions.begin(), kernel.functions.end(),
                     [](const InternalFunction& a, const InternalFunction& b) { return a.offset < b.offset; });
  }
  return kernels;
}

}  // namespace ptxng::cubin
