#include "cubin/elf_builder.h"

#include <llvm/BinaryFormat/ELF.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>

namespace ptxng::cubin {
namespace {

namespace elf = llvm::ELF;

constexpr uint32_t kSectionNameTable = 1;
constexpr uint32_t kSymbolNameTable = 2;
constexpr uint32_t kLargeIndexTable = 4;
constexpr uint64_t kTableAlignment = 8;

uint64_t memorySizeOf(const OutputSection& section) {
  return std::max<uint64_t>(section.size, section.bytes.size() + section.borrowed.size());
}
uint64_t fileSizeOf(const OutputSection& section) { return takesRoomInFile(section.type) ? memorySizeOf(section) : 0; }

}  // namespace

ElfBuilder::ElfBuilder(Numbering numbering) : numbering_(numbering) {
  addSection("", {.alignment = 0});
  addSection(".shstrtab", {.type = elf::SHT_STRTAB});
  addSection(".strtab", {.type = elf::SHT_STRTAB});
  addSection(".symtab", {.type = elf::SHT_SYMTAB,
                         .link = kSymbolNameTable,
                         .alignment = kTableAlignment,
                         .entrySize = sizeof(elf::Elf64_Sym)});
  if (numbering == Numbering::Extended)
    addSection(".symtab_shndx", {.type = elf::SHT_SYMTAB_SHNDX, .link = kSymbolTable, .alignment = 4, .entrySize = 4});
  addSymbol("", {});
}

uint32_t ElfBuilder::addSection(std::string_view name, OutputSection section) {
  if (numbering_ == Numbering::Plain && sections_.size() + 1 >= elf::SHN_LORESERVE) throw NeedsExtendedNumbering();
  sections_.push_back({std::string(name), std::move(section)});
  return sections_.size() - 1;
}

uint32_t ElfBuilder::addSymbol(std::string_view name, const OutputSymbol& symbol) {
  const bool large = symbol.section >= elf::SHN_LORESERVE && symbol.section != kCommon;
  const uint32_t index = large                       ? uint32_t{elf::SHN_XINDEX}
                         : symbol.section == kCommon ? uint32_t{elf::SHN_COMMON}
                                                     : symbol.section;
  if (numbering_ == Numbering::Extended) largeIndices_.put<uint32_t>(large ? symbol.section : 0);
  elf::Elf64_Sym record{.st_name = symbolNames_.putString(name),
                        .st_other = symbol.other,
                        .st_shndx = static_cast<uint16_t>(index),
                        .st_value = symbol.value,
                        .st_size = symbol.size};
  record.setBindingAndType(symbol.binding, symbol.type);
  symbols_.put<elf::Elf64_Sym>(record);
  const uint32_t count = symbols_.size() / sizeof(record);
  // Local and global symbols interleave; `info` says where the last local one ends.
  if (symbol.binding == elf::STB_LOCAL) section(kSymbolTable).info = count;
  return count - 1;
}

uint32_t ElfBuilder::addSectionSymbol(uint32_t section) {
  return addSymbol(sections_[section].name, {.type = elf::STT_SECTION, .section = section});
}

void ElfBuilder::addSegment(uint32_t flags, uint32_t first, uint32_t end) {
  if (first != end) segments_.push_back({flags, first, end});
}

void ElfBuilder::writeSegments(ByteWriter& table, uint64_t tableOffset, bool sinceHopper) const {
  const uint32_t tableFlags = sinceHopper ? elf::PF_R : elf::PF_R | elf::PF_X;
  const auto put = [&](uint32_t type, uint32_t flags, uint64_t offset, uint64_t fileSize, uint64_t memorySize) {
    table.put<elf::Elf64_Phdr>({type, flags, offset, 0, 0, fileSize, memorySize, kTableAlignment});
  };
  const uint64_t tableSize = (segments_.size() + 2) * sizeof(elf::Elf64_Phdr);
  put(elf::PT_PHDR, tableFlags, tableOffset, tableSize, tableSize);
  if (sinceHopper) put(elf::PT_LOAD, tableFlags, tableOffset, tableSize, tableSize);
  for (const SegmentRange& segment : segments_) {
    const uint64_t start = sections_[segment.first].fileOffset;
    const NamedSection& last = sections_[segment.end - 1];
    const uint64_t fileSize = last.fileOffset + fileSizeOf(last.content) - start;
    uint64_t zeroed = 0;
    for (uint32_t index = segment.first; index < segment.end; ++index) {
      const OutputSection& section = sections_[index].content;
      if (section.type == elf::SHT_NOBITS) zeroed = llvm::alignTo(zeroed, section.alignment) + section.size;
    }
    put(elf::PT_LOAD, segment.flags, start, fileSize, fileSize + zeroed);
  }
  if (!sinceHopper) put(elf::PT_LOAD, tableFlags, tableOffset, tableSize, tableSize);
}

Rope ElfBuilder::finish(uint16_t type, uint32_t flags, bool sinceHopper) && {
  section(kSymbolTable).bytes = std::move(symbols_).take();
  section(kSymbolNameTable).bytes = std::move(symbolNames_).take();
  const bool extended = numbering_ == Numbering::Extended;
  if (extended) {
    section(0).size = sections_.size();
    section(kLargeIndexTable).bytes = std::move(largeIndices_).take();
  }
  ByteWriter names;
  std::vector<uint32_t> nameOffsets;
  nameOffsets.reserve(sections_.size());
  for (const NamedSection& named : sections_) nameOffsets.push_back(names.putString(named.name));
  section(kSectionNameTable).bytes = std::move(names).take();

  ByteWriter tables;
  uint64_t end = sizeof(elf::Elf64_Ehdr);
  for (size_t index = 0; index < sections_.size(); ++index) {
    auto& [name, content, fileOffset] = sections_[index];
    if (content.sharesBytesOf != 0) {
      fileOffset = sections_[content.sharesBytesOf].fileOffset;
    } else if (index != 0) {
      fileOffset = llvm::alignTo(end, content.alignment);
      end = fileOffset + fileSizeOf(content);
    }
    tables.put<elf::Elf64_Shdr>({nameOffsets[index], content.type, content.flags, 0, fileOffset, memorySizeOf(content),
                                 content.link, content.info, content.alignment, content.entrySize});
  }

  elf::Elf64_Ehdr header{
      .e_ident = {0x7f, 'E', 'L', 'F', elf::ELFCLASS64, elf::ELFDATA2LSB, elf::EV_CURRENT, kOsAbi, kAbiVersion},
      .e_type = type,
      .e_machine = elf::EM_CUDA,
      .e_version = elf::EV_CURRENT,
      .e_shoff = llvm::alignTo(end, kTableAlignment),
      .e_flags = flags,
      .e_ehsize = sizeof(elf::Elf64_Ehdr),
      .e_shentsize = sizeof(elf::Elf64_Shdr),
      .e_shnum = static_cast<uint16_t>(extended ? 0 : sections_.size()),
      .e_shstrndx = kSectionNameTable};
  if (type == elf::ET_EXEC) {
    header.e_phoff = header.e_shoff + tables.size();
    header.e_phentsize = sizeof(elf::Elf64_Phdr);
    header.e_phnum = segments_.size() + 2;
    writeSegments(tables, header.e_phoff, sinceHopper);
  }

  ByteWriter start;
  start.put<elf::Elf64_Ehdr>(header);
  Rope file;
  file.append(std::move(start).take());
  for (NamedSection& named : sections_) {
    if (named.content.sharesBytesOf != 0 || !takesRoomInFile(named.content.type)) continue;
    file.padTo(named.fileOffset);
    file.append(std::move(named.content.bytes));
    file.appendBorrowed(named.content.borrowed);
  }
  file.padTo(header.e_shoff);
  file.append(std::move(tables).take());
  return file;
}

void putRelocation(ByteWriter& table, uint64_t offset, RelocationType type, uint32_t symbol, int64_t addend) {
  elf::Elf64_Rela record{.r_offset = offset, .r_addend = addend};
  record.setSymbolAndType(symbol, static_cast<uint32_t>(type));
  table.put<elf::Elf64_Rela>(record);
}

}  // namespace ptxng::cubin
