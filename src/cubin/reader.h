// Reads a cubin, ours or NVIDIA's. Every offset and index is checked, so a damaged file gives a FormatError.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "cubin/format.h"

namespace ptxng::cubin {

class FormatError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Relocation {
  uint64_t offset = 0;  ///< In the section that it patches. The patched bytes are not known to fit: check their width.
  RelocationType type{};
  uint32_t symbol = 0;  ///< A valid index into `File::symbols()`.
  int64_t addend = 0;   ///< 0 for a `.rel` section, whose addend is in the patched bytes.
};

/// Types and flags are those of <llvm/BinaryFormat/ELF.h> and of format.h.
struct Section {
  std::string_view name;
  uint32_t index = 0;
  uint32_t type = 0;
  uint64_t flags = 0;
  uint64_t fileOffset = 0;
  uint64_t size = 0;
  uint32_t link = 0;
  uint32_t info = 0;
  uint64_t alignment = 0;
  uint64_t entrySize = 0;
  Bytes data;                           ///< Empty for a section that takes no room in the file.
  std::vector<Relocation> relocations;  ///< Those that patch this section.
  std::vector<Attribute> attributes;    ///< The records of an info or compat section.

  /// Whether a whole program must have it in a segment.
  bool isLoaded() const;
};

struct Symbol {
  std::string_view name;
  uint64_t value = 0;
  uint64_t size = 0;
  uint8_t type = 0;
  uint8_t binding = 0;
  uint8_t other = 0;
  const Section* section = nullptr;  ///< Null if the symbol is undefined.
  bool common = false;
};

struct Segment {
  uint32_t type = 0;
  uint32_t flags = 0;
  uint64_t fileOffset = 0;
  uint64_t fileSize = 0;
  uint64_t memorySize = 0;
  uint64_t alignment = 0;

  bool holds(const Section& section) const;
};

/// A callee or built-in routine that was copied into a kernel's code.
struct InternalFunction {
  std::string_view name;
  uint32_t offset = 0;
  uint32_t size = 0;
  uint32_t frameSize = 0;
};

inline constexpr size_t kConstantBankCount = 18;

/// All that the file declares about a function that has its own code section.
struct Kernel {
  std::string_view name;
  bool isEntry = true;  ///< False for a device function with its own section, as in a relocatable object.
  uint32_t symbol = 0;
  const Section* text = nullptr;
  Bytes code;  ///< Whole instructions, with internal functions and padding.
  uint64_t codeFileOffset = 0;
  uint32_t registerCount = 0;
  uint64_t registerCountFileOffset = 0;  ///< Of the 32-bit count; 0 if the file has no such record.
  uint32_t registerLimit = 0;
  std::vector<Parameter> parameters;  ///< In order of declaration.
  uint32_t parameterBase = 0;         ///< Where they start in bank 0; 0 if there are none.
  uint32_t parameterBytes = 0;
  uint64_t sharedBytes = 0;  ///< The size of the shared section, the reserved start included; 0 if there is none.
  uint64_t sharedAlignment = 1;
  uint32_t frameSize = 0;
  uint32_t stackSize = 0;      ///< With the callees' frames. ~0 if unknown.
  uint32_t quadStackSize = 0;  ///< What woken lanes may use beyond that.
  uint32_t barrierCount = 0;
  std::optional<Dim3> maxThreads;
  std::optional<Dim3> requiredThreads;
  std::optional<Dim3> blocksPerCluster;
  bool explicitCluster = false;
  bool blocksAreClusters = false;  ///< A launch gives its grid in clusters.
  /// The kernel's own section for each bank, else the module's, else null.
  std::array<const Section*, kConstantBankCount> constantBanks{};
  std::vector<uint32_t> exitOffsets;
  std::vector<IndirectBranch> indirectBranches;
  std::vector<InternalFunction> functions;  ///< By offset.
  std::span<const Attribute> attributes;    ///< All of `.nv.info.NAME`.
};

/// Owns the bytes that its views point into; they stay valid when the file is moved.
class File {
 public:
  /// Throws FormatError.
  explicit File(std::string_view bytes);
  /// Throws FormatError, with the path in its text, if the file cannot be read or is no cubin.
  static File load(const std::string& path);

  File(File&&) = default;
  File& operator=(File&&) = default;

  Bytes bytes() const { return bytes_; }
  uint16_t type() const { return type_; }
  uint32_t flags() const { return flags_; }
  /// 90 for both sm_90 and sm_90a.
  uint32_t sm() const { return sm_; }
  /// Such as `sm_90` or `sm_90a`.
  std::string architecture() const;

  const std::vector<Section>& sections() const { return sections_; }
  const std::vector<Symbol>& symbols() const { return symbols_; }
  const std::vector<Segment>& segments() const { return segments_; }
  /// In the order of their code sections.
  const std::vector<Kernel>& kernels() const { return kernels_; }

  /// Each gives null if there is none of that name, and takes linear time.
  const Section* findSection(std::string_view name) const;
  const Symbol* findSymbol(std::string_view name) const;
  const Kernel* findKernel(std::string_view name) const;

  /// The entries of one table, which may belong to the second image.
  std::vector<Symbol> readSymbols(const Section& table) const;
  std::vector<Relocation> readRelocations(const Section& table) const;

 private:
  void readHeaders();

  std::vector<uint8_t> bytes_;
  uint16_t type_ = 0;
  uint32_t flags_ = 0;
  uint32_t sm_ = 0;
  std::vector<Section> sections_;
  std::vector<Symbol> symbols_;
  std::vector<Segment> segments_;
  std::vector<Kernel> kernels_;
};

/// Of a `Parameter` or `LargeParameter` record.
Parameter parameterOf(const Attribute& attribute);

/// Gathers what the sections and symbols of `file` say about each function. `File::kernels()` holds the result.
std::vector<Kernel> describeKernels(const File& file);

}  // namespace ptxng::cubin
