// The numbers of the cubin format that plain ELF does not define, and the records that reader and writer share.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace ptxng::cubin {

using Bytes = std::span<const uint8_t>;
using Dim3 = std::array<uint32_t, 3>;

inline constexpr uint8_t kOsAbi = 0x41;
inline constexpr uint8_t kAbiVersion = 8;
/// The `e_type` of a whole program that nvlink has yet to join with the device runtime.
inline constexpr uint16_t kExtensibleProgram = 0xff00;
inline constexpr uint32_t kInstructionBytes = 16;
/// The most parameter bytes before PTX 8.1. A kernel with more describes each parameter with a `LargeParameter` record.
inline constexpr uint32_t kSmallParameterBytes = 0x1100;

// Section types. Only relocatable objects use the ones for data; whole programs use PROGBITS and NOBITS.
inline constexpr uint32_t kInfoSection = 0x70000000;
inline constexpr uint32_t kCallGraphSection = 0x70000001;
inline constexpr uint32_t kPrototypeSection = 0x70000002;
inline constexpr uint32_t kZeroedGlobalSection = 0x70000007;
inline constexpr uint32_t kInitializedGlobalSection = 0x70000008;
inline constexpr uint32_t kLocalSection = 0x70000009;
inline constexpr uint32_t kSharedSection = 0x7000000a;
inline constexpr uint32_t kRelocationActionSection = 0x7000000b;
inline constexpr uint32_t kReservedSharedSection = 0x70000015;
inline constexpr uint32_t kFirstBankSection = 0x70000064;  ///< Plus the number of a constant bank.
inline constexpr uint32_t kCompatSection = 0x70000086;
// The second image of sm_100 and later has its own types for these, and this flag on all its sections.
inline constexpr uint32_t kSecondRelocationSection = 0x70000082;
inline constexpr uint32_t kSecondInfoSection = 0x70000083;
inline constexpr uint32_t kSecondSymbolSection = 0x70000085;
inline constexpr uint64_t kSecondImageFlag = 0x10000000;

inline constexpr std::string_view kReservedSharedName = ".nv.shared.reserved.0";

constexpr bool isDebugSection(std::string_view name) {
  return name.starts_with(".debug_") || name.starts_with(".nv_debug_");
}

constexpr bool takesRoomInFile(uint32_t sectionType) {
  constexpr uint32_t kNull = 0;
  constexpr uint32_t kNoBits = 8;
  return sectionType != kNull && sectionType != kNoBits && sectionType != kZeroedGlobalSection &&
         sectionType != kLocalSection && sectionType != kSharedSection && sectionType != kReservedSharedSection;
}

/// The type of a variable's symbol in an object.
inline constexpr uint8_t kVariableSymbol = 13;

// Bits of a symbol's `st_other`.
inline constexpr uint8_t kManagedSymbol = 0x04;
inline constexpr uint8_t kEntrySymbol = 0x10;
inline constexpr uint8_t kInGlobalSpace = 0x20;
inline constexpr uint8_t kInSharedSpace = 0x40;
inline constexpr uint8_t kInConstantSpace = 0x80;
inline constexpr uint8_t kInReservedSpace = 0xa0;

enum class RelocationType : uint32_t {
  Address32 = 1,
  Address64 = 2,      ///< The symbol's address in its own state space.
  Generic64 = 4,      ///< The symbol's generic address.
  Descriptor64 = 35,  ///< The handle of a kernel, for launching it from the device.
  Immediate32 = 55,   ///< In an instruction's immediate, as are the types up to DescriptorHigh32.
  Low32 = 56,
  High32 = 57,
  Call47 = 58,  ///< The target of a CALL.ABS before sm_90.
  Immediate16 = 59,
  DescriptorLow32 = 62,
  DescriptorHigh32 = 63,
  ConstantOperand = 66,  ///< The bank and offset of an LDC or ULDC.
  ClearIfUnused64 = 73,  ///< Zeroes the field if the linker drops the symbol.
  Call55 = 75,           ///< The target of a CALL.ABS.
  AddressByte0 = 76,     ///< The lowest byte of Address64; the next seven types are the higher bytes.
  GenericByte0 = 84,     ///< Likewise for Generic64.
  DescriptorByte0 = 92,  ///< And for Descriptor64.
  Function64 = 102,      ///< A function pointer. The linker turns these four kinds into plain addresses.
  FunctionByte0 = 104,
  FunctionLow32 = 112,
  FunctionHigh32 = 113,
  LongConstantOperand = 115,  ///< The bank and offset of an LDCU.
};

constexpr RelocationType byteOf(RelocationType byte0, uint32_t byte) {
  return RelocationType{static_cast<uint32_t>(byte0) + byte};
}

constexpr bool isCall(RelocationType type) { return type == RelocationType::Call55 || type == RelocationType::Call47; }

enum class AttributeFormat : uint8_t { None = 1, Byte = 2, Half = 3, Words = 4 };

/// The codes of the records in `.nv.info` and `.nv.info.KERNEL`.
enum class AttributeCode : uint8_t {
  ReadsBlockZ = 0x04,
  MaxThreads = 0x05,
  SamplerModes = 0x09,
  ParameterBank = 0x0a,
  Externs = 0x0f,
  RequiredThreads = 0x10,
  FrameSize = 0x11,
  MinStackSize = 0x12,
  SamplerForcesUnnormalized = 0x13,
  TextureBank = 0x15,
  SurfaceBank = 0x16,
  Parameter = 0x17,
  ParameterBytes = 0x19,
  RegisterLimit = 0x1b,
  ExitOffsets = 0x1c,
  CallStackSize = 0x1e,
  TestsHandles = 0x22,
  MaxStackSize = 0x23,
  WarpSyncOffsets = 0x28,
  WarpSyncMasks = 0x29,
  WmmaUsed = 0x2b,
  RegisterCount = 0x2f,
  WarpWideOffsets = 0x31,
  IndirectBranches = 0x34,
  AmpereWorkaround = 0x35,
  SoftwareWorkaround = 0x36,
  ApiVersion = 0x37,
  MbarrierCount = 0x38,
  MbarrierOffsets = 0x39,
  QuadStackSize = 0x3b,
  BlocksPerCluster = 0x3d,
  ExplicitCluster = 0x3e,
  MaxClusterRank = 0x3f,
  BlocksAreClusters = 0x5b,
  UnusedLoadBytes = 0x44,
  ArrivalRegisters = 0x40,
  ReservedSharedUsed = 0x41,
  LargeParameter = 0x45,
  SyscallOffsets = 0x46,
  VirtualResourceCount = 0x4a,
  BarrierCount = 0x4c,
  IndependentTextures = 0x4d,
  EntryFragments = 0x4f,
  SparseMmaMask = 0x50,
  TensorMemoryAlone = 0x51,
  TensorMemoryInPairs = 0x52,
  ErrorBarrierAtExit = 0x53,
  RegisterReconfiguration = 0x54,
  Annotations = 0x55,
  CanaryTrapOffsets = 0x57,
  IsaVersion = 0x5f,
};

inline constexpr uint32_t kSpillAnnotation = 1;

/// The codes of the records in `.nv.compat`.
enum class CompatCode : uint8_t {
  IsaClass = 0x02,
  TensorMapV1 = 0x03,
  Tcgen05Mma = 0x05,
  OpportunisticFinalization = 0x06,
  IsaVersion = 0x07,
  AcceleratedTarget = 0x09,
  FastPathFinalization = 0x0b,
};

/// One record of an attribute section.
struct Attribute {
  AttributeFormat format = AttributeFormat::None;
  AttributeCode code{};
  uint16_t value = 0;           ///< For `Byte` and `Half`.
  std::vector<uint32_t> words;  ///< For `Words`.
  uint64_t fileOffset = 0;      ///< Of the record's 4-byte head. The writer ignores it.
};

inline constexpr uint8_t kConstantPointee = 3;

struct Parameter {
  uint32_t offset = 0;  ///< From the first parameter.
  uint32_t size = 0;
  uint8_t pointeeSpace = 0;  ///< Both are 0 without `.ptr`.
  uint8_t pointeeLog2Alignment = 0;
};

/// Offsets are in bytes from the start of the kernel's code.
struct IndirectBranch {
  uint32_t offset = 0;
  std::vector<uint32_t> targets;
};

}  // namespace ptxng::cubin
