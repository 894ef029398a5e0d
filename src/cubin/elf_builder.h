// Lays out an ELF file in the shape of a cubin. It knows nothing of kernels or variables.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cubin/byte_writer.h"
#include "cubin/format.h"
#include "support/rope.h"

namespace ptxng::cubin {

struct OutputSection {
  uint32_t type = 0;
  uint64_t flags = 0;
  uint32_t link = 0;
  uint32_t info = 0;
  uint64_t alignment = 1;
  uint64_t entrySize = 0;
  std::vector<uint8_t> bytes;
  std::span<const uint8_t> borrowed;  ///< In place of `bytes`, for code, which is too much to copy.
  uint64_t size = 0;                  ///< If larger than `bytes`, the rest is zero.
  uint32_t sharesBytesOf = 0;         ///< An earlier section that has the same bytes and lends its place in the file.
};

struct OutputSymbol {
  uint8_t type = 0;
  uint8_t binding = 0;
  uint8_t other = 0;
  uint32_t section = 0;
  uint64_t value = 0;
  uint64_t size = 0;
};

/// ELF has 16 bits for the index of a section, and an extension for larger ones.
enum class Numbering : uint8_t { Plain, Extended };

/// Sections and symbols keep the order in which they are added, and are named by their indices.
class ElfBuilder {
 public:
  static constexpr uint32_t kSymbolTable = 3;

  /// For `OutputSymbol::section`.
  static constexpr uint32_t kCommon = ~0U;

  /// The table that `Numbering::Extended` adds comes before most sections, so the file has to be written again.
  struct NeedsExtendedNumbering {};

  /// Starts with the null section, the two string tables and the symbol table.
  explicit ElfBuilder(Numbering numbering);

  /// May throw NeedsExtendedNumbering.
  uint32_t addSection(std::string_view name, OutputSection section);
  OutputSection& section(uint32_t index) { return sections_[index].content; }
  std::string_view sectionName(uint32_t index) const { return sections_[index].name; }
  uint32_t sectionCount() const { return sections_.size(); }

  uint32_t addSymbol(std::string_view name, const OutputSymbol& symbol);
  uint32_t addSectionSymbol(uint32_t section);
  std::vector<uint8_t> symbolBytes() const { return ByteWriter(symbols_).take(); }
  /// Returns its offset among the names of the symbols.
  uint32_t addString(std::string_view text) { return symbolNames_.putString(text); }

  /// Makes a loadable segment of the sections from `first` to just before `end`, unless there are none.
  void addSegment(uint32_t flags, uint32_t first, uint32_t end);

  /// Only an executable has program headers. Before sm_90 the segment that holds them is executable, and the last.
  Rope finish(uint16_t type, uint32_t flags, bool sinceHopper) &&;

 private:
  struct NamedSection {
    std::string name;
    OutputSection content;
    uint64_t fileOffset = 0;
  };
  struct SegmentRange {
    uint32_t flags;
    uint32_t first;
    uint32_t end;
  };

  void writeSegments(ByteWriter& table, uint64_t tableOffset, bool sinceHopper) const;

  std::vector<NamedSection> sections_;
  std::vector<SegmentRange> segments_;
  Numbering numbering_;
  ByteWriter symbols_;
  ByteWriter largeIndices_;
  ByteWriter symbolNames_;
};

/// Returns what `write` makes with the plainest numbering that will do.
template <typename Write>
Rope withEitherNumbering(Write write) {
  try {
    return write(Numbering::Plain);
  } catch (const ElfBuilder::NeedsExtendedNumbering&) {
    return write(Numbering::Extended);
  }
}

/// Appends one entry to the bytes of a `.rela` section.
void putRelocation(ByteWriter& table, uint64_t offset, RelocationType type, uint32_t symbol, int64_t addend);

}  // namespace ptxng::cubin
