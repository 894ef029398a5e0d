// The facts of `.nv.info`, `.nv.info.FUNCTION` and `.nv.compat`. A record that we don't know counts as interface.
#include <fmt/format.h>
#include <llvm/BinaryFormat/ELF.h>

#include <algorithm>

#include "cubin/generation.h"
#include "diff/facts.h"

namespace ptxng::diff {
namespace {

using cubin::Attribute;
using cubin::AttributeCode;

struct RecordKind {
  AttributeCode code;
  std::string_view name;
  Tie tie = Tie::None;
  bool namesSymbol = false;  ///< In its first word.
};

// Only ptxas writes these two.
constexpr AttributeCode kEmulatedAtomics{0x2e};

using enum AttributeCode;
constexpr auto kRecordKinds = std::to_array<RecordKind>({
    {MaxThreads, "most threads per block"},
    {RequiredThreads, "required threads per block"},
    {BlocksPerCluster, "blocks per cluster"},
    {ExplicitCluster, "explicit cluster"},
    {MaxClusterRank, "most blocks per cluster"},
    {BlocksAreClusters, "blocks are clusters"},
    {ParameterBytes, "parameter bytes"},
    {RegisterLimit, "register limit"},
    {RegisterReconfiguration, "changes its registers"},
    {WmmaUsed, "uses wmma"},
    {SparseMmaMask, "sparse products"},
    {ApiVersion, "toolkit"},
    {IsaVersion, "ISA version"},
    {SoftwareWorkaround, "workarounds"},
    {AmpereWorkaround, "workaround of Ampere"},
    {VirtualResourceCount, "virtual resources"},
    {TextureBank, "texture bank"},
    {SurfaceBank, "surface bank"},
    {IndependentTextures, "independent textures"},
    {TestsHandles, "tests the kinds of handles"},
    {ReservedSharedUsed, "uses reserved shared memory"},
    {EntryFragments, "fragments of the driver at its entry"},
    {TensorMemoryAlone, "uses tensor memory alone"},
    {TensorMemoryInPairs, "uses tensor memory in pairs"},
    {ErrorBarrierAtExit, "reports errors at its exits"},
    {SamplerModes, "sampler modes", Tie::None, true},
    {SamplerForcesUnnormalized, "unnormalized coordinates", Tie::None, true},
    {ReadsBlockZ, "reads %ctaid.z", Tie::Positions},
    {BarrierCount, "record of the barriers", Tie::Positions},
    {RegisterCount, "register count", Tie::Positions, true},
    {FrameSize, "frame size", Tie::Positions, true},
    {MinStackSize, "stack size", Tie::Positions, true},
    {MaxStackSize, "largest stack size", Tie::Positions, true},
    {QuadStackSize, "stack for woken lanes", Tie::Positions, true},
    {CallStackSize, "convergence stack", Tie::Positions},
    {ExitOffsets, "exits", Tie::Positions},
    {WarpSyncOffsets, "warp operations", Tie::Positions},
    {WarpWideOffsets, "warp-wide instructions", Tie::Positions},
    {IndirectBranches, "indirect branches", Tie::Positions},
    {SyscallOffsets, "calls of the driver", Tie::Positions},
    {CanaryTrapOffsets, "traps of the stack protector", Tie::Positions},
    {Annotations, "spills", Tie::Positions},
    {UnusedLoadBytes, "loads with unused bytes", Tie::Positions},
    {MbarrierCount, "mbarriers", Tie::Positions},
    {MbarrierOffsets, "mbarrier instructions", Tie::Bits},
    {kEmulatedAtomics, "accesses of emulated 16-bit atomics", Tie::Bits},
    {ArrivalRegisters, "registers of expanded instructions", Tie::Bits},
    {WarpSyncMasks, "masks of warp operations", Tie::Bits},
});

std::string valueOf(const Attribute& attribute, size_t firstWord, bool hexadecimal) {
  if (attribute.format == cubin::AttributeFormat::None) return "yes";
  if (attribute.format != cubin::AttributeFormat::Words) {
    return fmt::format("{}{}", attribute.value, attribute.format == cubin::AttributeFormat::Byte ? " (byte)" : "");
  }
  const auto words = std::span(attribute.words).subspan(firstWord);
  return hexadecimal ? fmt::format("[{:#x}]", fmt::join(words, " ")) : fmt::format("[{}]", fmt::join(words, ", "));
}

Fact parameterFact(const cubin::File& file, const Attribute& attribute) {
  constexpr uint32_t kUsualBits = 0x1f000;
  const cubin::Parameter parameter = cubin::parameterOf(attribute);
  const uint32_t shape = attribute.words[2];
  std::string value = fmt::format("{} bytes at {}", parameter.size, parameter.offset);
  if (parameter.pointeeSpace != 0 || parameter.pointeeLog2Alignment != 0) {
    value +=
        fmt::format(", points into space {} aligned to 2^{}", parameter.pointeeSpace, parameter.pointeeLog2Alignment);
  }
  if (attribute.words[0] != 0) value += fmt::format(", symbol {}", symbolName(file, attribute.words[0]));
  if (attribute.code == LargeParameter) value += fmt::format(", long form {:#x}", shape >> 28);
  if (attribute.code == Parameter && (shape & 0x3f000) != kUsualBits)
    value += fmt::format(", bank bits {:#x}", shape & 0x3f000);
  return {fmt::format("parameter {}", attribute.words[1] & 0xffff), std::move(value)};
}

class RecordReader {
 public:
  RecordReader(const cubin::File& file, std::string_view owner, Facts& facts)
      : file_(file), owner_(owner), facts_(facts) {}

  void read(const Attribute& attribute) {
    const size_t words = attribute.words.size();
    if ((attribute.code == Parameter || attribute.code == LargeParameter) && words == 3) {
      facts_[owner_].push_back(parameterFact(file_, attribute));
    } else if (attribute.code == ParameterBank && words == 2) {
      facts_[owner_].push_back({"place of the parameters",
                                fmt::format("{} bytes at {:#x} of {}", attribute.words[1] >> 16,
                                            attribute.words[1] & 0xffff, bankName(attribute.words[0])),
                                Tie::Echo});
    } else if (attribute.code == Externs) {
      // In an object, the function that lists one depends on inlining and on their order.
      for (const uint32_t symbol : attribute.words) {
        facts_[file_.type() == llvm::ELF::ET_REL ? "" : owner_].push_back(
            {fmt::format("external function {}", symbolName(file_, symbol)), "needed"});
      }
    } else if (const auto* kind = std::ranges::find(kRecordKinds, attribute.code, &RecordKind::code);
               kind == kRecordKinds.end()) {
      facts_[owner_].push_back(
          {fmt::format("record {:#04x}", static_cast<int>(attribute.code)), valueOf(attribute, 0, true)});
    } else if (kind->namesSymbol && words != 0) {
      readOfSymbol(attribute, *kind);
    } else if (kind->tie >= Tie::Positions && words > 1) {
      facts_[owner_].push_back({fmt::format("list of {}", kind->name),
                                fmt::format("{} bytes", 4 * words),
                                kind->tie,
                                {reinterpret_cast<const uint8_t*>(attribute.words.data()), 4 * words}});
    } else {
      facts_[owner_].push_back({std::string(kind->name), valueOf(attribute, 0, false), kind->tie});
    }
  }

 private:
  std::string_view bankName(uint32_t symbol) const {
    const std::string_view name = symbolName(file_, symbol);
    return name.starts_with(".nv.constant0.") && name.substr(name.find('0') + 2) == owner_ ? "its bank 0" : name;
  }

  /// A function must have such a record, whatever figure it holds.
  void readOfSymbol(const Attribute& attribute, const RecordKind& kind) {
    const uint32_t index = attribute.words.front();
    const cubin::Section* section = index < file_.symbols().size() ? file_.symbols()[index].section : nullptr;
    const std::string_view name = symbolName(file_, index);
    constexpr std::string_view kCodePrefix = ".text.";
    const std::string_view owner =
        section != nullptr && section->name.starts_with(kCodePrefix) ? section->name.substr(kCodePrefix.size()) : "";
    std::vector<Fact>& facts = facts_[owner];
    if (owner == name) facts.push_back({fmt::format("record of the {}", kind.name), "present"});
    facts.push_back({owner == name ? std::string(kind.name) : fmt::format("{} of {}", kind.name, name),
                     valueOf(attribute, 1, false), kind.tie});
  }

  const cubin::File& file_;
  std::string_view owner_;
  Facts& facts_;
};

}  // namespace

void addRecordFacts(const cubin::File& file, const cubin::Section& section, std::string_view owner, Facts& facts) {
  for (const Attribute& attribute : section.attributes) {
    if (section.type != cubin::kCompatSection) {
      RecordReader(file, owner, facts).read(attribute);
      continue;
    }
    // These two say which siblings the second image can serve, which follows from the choice of instructions.
    const auto code = static_cast<cubin::CompatCode>(attribute.code);
    const bool ofSecondImage = cubin::generationOf(file.sm()).secondImage && !file.kernels().empty() &&
                               (code == cubin::CompatCode::IsaClass || code == cubin::CompatCode::FastPathFinalization);
    facts[owner].push_back({fmt::format("compatibility record {:#04x}", static_cast<int>(attribute.code)),
                            valueOf(attribute, 0, true), ofSecondImage ? Tie::Bits : Tie::None});
  }
}

}  // namespace ptxng::diff
