#include "cubin/reader.h"

#include <fmt/core.h>
#include <llvm/BinaryFormat/ELF.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include "support/files.h"
#include "support/limits.h"

namespace ptxng::cubin {
namespace {

namespace elf = llvm::ELF;

static_assert(std::endian::native == std::endian::little, "ELF records are copied as they lie in the file");

Bytes slice(Bytes bytes, uint64_t offset, uint64_t size, std::string_view what) {
  if (offset > bytes.size() || size > bytes.size() - offset) throw FormatError(fmt::format("{} is cut short", what));
  return bytes.subspan(offset, size);
}

template <typename T>
T recordAt(Bytes bytes, uint64_t offset, std::string_view what) {
  T record;
  std::memcpy(&record, slice(bytes, offset, sizeof(T), what).data(), sizeof(T));
  return record;
}

std::string_view stringAt(Bytes table, uint64_t offset) {
  const std::string_view text(reinterpret_cast<const char*>(table.data()), table.size());
  const size_t end = text.find('\0', offset);
  if (end == std::string_view::npos) throw FormatError("a name lies outside its string table");
  return text.substr(offset, end - offset);
}

std::vector<Attribute> readAttributes(const Section& section) {
  struct Head {
    AttributeFormat format;
    AttributeCode code;
    uint16_t value;
  };
  std::vector<Attribute> attributes;
  for (uint64_t at = 0; at < section.data.size();) {
    const auto head = recordAt<Head>(section.data, at, section.name);
    if (head.format < AttributeFormat::None || head.format > AttributeFormat::Words) {
      throw FormatError(fmt::format("{} has a record of unknown format", section.name));
    }
    Attribute attribute{.format = head.format, .code = head.code, .fileOffset = section.fileOffset + at};
    at += sizeof(Head);
    if (head.format == AttributeFormat::Words) {
      const Bytes payload = slice(section.data, at, head.value, section.name);
      attribute.words.resize((payload.size() + 3) / 4);
      std::copy(payload.begin(), payload.end(), reinterpret_cast<uint8_t*>(attribute.words.data()));
      at += attribute.words.size() * 4;
    } else {
      attribute.value = head.format == AttributeFormat::Byte ? head.value & 0xff : head.value;
    }
    attributes.push_back(std::move(attribute));
  }
  return attributes;
}

template <typename T>
const T* findNamed(const std::vector<T>& items, std::string_view name) {
  const auto found = std::find_if(items.begin(), items.end(), [&](const T& item) { return item.name == name; });
  return found == items.end() ? nullptr : &*found;
}

}  // namespace

bool Section::isLoaded() const { return (flags & elf::SHF_ALLOC) != 0 && (flags & kSecondImageFlag) == 0; }

bool Segment::holds(const Section& section) const {
  const bool writable = (section.flags & elf::SHF_WRITE) != 0;
  if (type != elf::PT_LOAD || !section.isLoaded() || writable != ((flags & elf::PF_W) != 0)) return false;
  const uint64_t start = section.fileOffset - fileOffset;
  return start <= fileSize && section.data.size() <= fileSize - start && (writable || section.size != 0);
}

File::File(std::string_view bytes) : bytes_(bytes.begin(), bytes.end()) {
  readHeaders();
  const auto symbolTable = std::ranges::find(sections_, uint32_t{elf::SHT_SYMTAB}, &Section::type);
  if (symbolTable == sections_.end()) throw FormatError("the symbol table is missing");
  symbols_ = readSymbols(*symbolTable);
  for (const Section& table : sections_) {
    if (table.type != elf::SHT_RELA && table.type != elf::SHT_REL) continue;
    const std::vector<Relocation> entries = readRelocations(table);
    sections_[table.info].relocations.insert(sections_[table.info].relocations.end(), entries.begin(), entries.end());
  }
  kernels_ = describeKernels(*this);
}

File File::load(const std::string& path) {
  const auto buffer = readInput(path, limits::kCubinBytes);
  if (!buffer) throw FormatError(fmt::format("{}: {}", path, buffer.getError().message()));
  try {
    return File((*buffer)->getBuffer());
  } catch (const FormatError& error) {
    throw FormatError(fmt::format("{}: {}", path, error.what()));
  }
}

void File::readHeaders() {
  if (bytes_.size() < 4 || std::memcmp(bytes_.data(), elf::ElfMagic, 4) != 0) throw FormatError("not an ELF file");
  const auto header = recordAt<elf::Elf64_Ehdr>(bytes_, 0, "the ELF header");
  if (header.getFileClass() != elf::ELFCLASS64 || header.getDataEncoding() != elf::ELFDATA2LSB ||
      header.e_machine != elf::EM_CUDA) {
    throw FormatError("not a 64-bit cubin");
  }
  type_ = header.e_type;
  flags_ = header.e_flags;
  // Toolkits before ABI version 8 keep the SM in the low byte.
  sm_ = (header.e_ident[elf::EI_ABIVERSION] >= kAbiVersion ? flags_ >> 8 : flags_) & 0xff;

  const auto sectionHeader = [&](uint64_t index) {
    const Bytes table = slice(bytes_, header.e_shoff, (index + 1) * sizeof(elf::Elf64_Shdr), "the section table");
    return recordAt<elf::Elf64_Shdr>(table, index * sizeof(elf::Elf64_Shdr), "the section table");
  };
  // A count that the header has no room for is the size of section 0.
  const uint64_t count = header.e_shnum != 0 || header.e_shoff == 0 ? header.e_shnum : sectionHeader(0).sh_size;
  if (header.e_shstrndx >= count) throw FormatError("the section names are missing");
  const elf::Elf64_Shdr namesHeader = sectionHeader(header.e_shstrndx);
  const Bytes names = slice(bytes_, namesHeader.sh_offset, namesHeader.sh_size, "the table of section names");
  uint64_t sectionBytes = 0;
  for (uint32_t index = 0; index < count; ++index) {
    const elf::Elf64_Shdr raw = sectionHeader(index);
    Section section{.name = stringAt(names, raw.sh_name),
                    .index = index,
                    .type = raw.sh_type,
                    .flags = raw.sh_flags,
                    .fileOffset = raw.sh_offset,
                    .size = raw.sh_size,
                    .link = raw.sh_link,
                    .info = raw.sh_info,
                    .alignment = raw.sh_addralign,
                    .entrySize = raw.sh_entsize};
    // Writable sections of the types that later architectures add take no room either.
    const bool laterWritable = raw.sh_type > kSharedSection && (raw.sh_flags & elf::SHF_WRITE) != 0;
    if (takesRoomInFile(raw.sh_type) && !laterWritable) {
      section.data = slice(bytes_, raw.sh_offset, raw.sh_size, section.name);
    }
    // The second image shares bytes with the first. More overlap would only multiply the work of reading.
    if ((sectionBytes += section.data.size()) > 2 * bytes_.size()) throw FormatError("the sections overlap");
    if (raw.sh_type == kInfoSection || raw.sh_type == kCompatSection) section.attributes = readAttributes(section);
    sections_.push_back(std::move(section));
  }

  if (header.e_phnum == 0) return;
  const Bytes table = slice(bytes_, header.e_phoff, header.e_phnum * sizeof(elf::Elf64_Phdr), "the segment table");
  for (uint64_t at = 0; at < table.size(); at += sizeof(elf::Elf64_Phdr)) {
    const auto raw = recordAt<elf::Elf64_Phdr>(table, at, "the segment table");
    segments_.push_back({raw.p_type, raw.p_flags, raw.p_offset, raw.p_filesz, raw.p_memsz, raw.p_align});
  }
}

std::vector<Symbol> File::readSymbols(const Section& table) const {
  if (table.link >= sections_.size()) throw FormatError("the symbol names are missing");
  const auto extension = std::ranges::find_if(sections_, [&](const Section& section) {
    return section.type == elf::SHT_SYMTAB_SHNDX && section.link == table.index;
  });
  const Bytes largeIndices = extension != sections_.end() ? extension->data : Bytes();
  std::vector<Symbol> symbols;
  for (uint64_t at = 0; at < table.data.size(); at += sizeof(elf::Elf64_Sym)) {
    const auto raw = recordAt<elf::Elf64_Sym>(table.data, at, "the symbol table");
    Symbol symbol{.name = stringAt(sections_[table.link].data, raw.st_name),
                  .value = raw.st_value,
                  .size = raw.st_size,
                  .type = raw.getType(),
                  .binding = raw.getBinding(),
                  .other = raw.st_other,
                  .common = raw.st_shndx == elf::SHN_COMMON};
    const bool large = raw.st_shndx == elf::SHN_XINDEX;
    // ptxas still writes the first reserved index in place.
    if (raw.st_shndx != elf::SHN_UNDEF && (raw.st_shndx <= elf::SHN_LORESERVE || large)) {
      const uint32_t index =
          large ? recordAt<uint32_t>(largeIndices, 4 * symbols.size(), "the table of section indices") : raw.st_shndx;
      if (index >= sections_.size()) throw FormatError(fmt::format("symbol '{}' has no section", symbol.name));
      symbol.section = &sections_[index];
    }
    symbols.push_back(symbol);
  }
  return symbols;
}

std::vector<Relocation> File::readRelocations(const Section& table) const {
  if (table.info >= sections_.size()) throw FormatError(fmt::format("{} patches no section", table.name));
  const bool hasAddend = table.type != elf::SHT_REL;
  std::vector<Relocation> entries;
  for (uint64_t at = 0; at < table.data.size(); at += hasAddend ? sizeof(elf::Elf64_Rela) : sizeof(elf::Elf64_Rel)) {
    const auto raw = recordAt<elf::Elf64_Rel>(table.data, at, table.name);
    if (raw.getSymbol() >= symbols_.size() || raw.r_offset >= sections_[table.info].size) {
      throw FormatError(fmt::format("{} has an entry that is out of range", table.name));
    }
    const int64_t addend = hasAddend ? recordAt<int64_t>(table.data, at + sizeof(raw), table.name) : 0;
    entries.push_back({raw.r_offset, RelocationType{raw.getType()}, raw.getSymbol(), addend});
  }
  return entries;
}

std::string File::architecture() const {
  constexpr auto kAcceleratedTarget = static_cast<AttributeCode>(CompatCode::AcceleratedTarget);
  const Section* compat = findSection(".nv.compat");
  const bool accelerated =
      compat != nullptr && std::any_of(compat->attributes.begin(), compat->attributes.end(), [&](const Attribute& a) {
        return a.code == kAcceleratedTarget && a.value == 1;
      });
  return fmt::format("sm_{}{}", sm_, accelerated ? "a" : "");
}

const Section* File::findSection(std::string_view name) const { return findNamed(sections_, name); }
const Symbol* File::findSymbol(std::string_view name) const { return findNamed(symbols_, name); }
const Kernel* File::findKernel(std::string_view name) const { return findNamed(kernels_, name); }

}  // namespace ptxng::cubin
