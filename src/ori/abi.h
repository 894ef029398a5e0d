// NVIDIA's calling convention, and how Ori spells a call until its registers are known. See docs/calls.md.
//
//   results... = CALL.ABI target, targetHigh, arguments...    `offset` has a bit for each argument's register
//   arguments... = INTRINSIC.ABI                              likewise; the first instruction of a device function
//   RET.ABI results...
//   GETLMEMBASE, SETLMEMBASE                                  read and write the stack pointer where `alloca` moves it
// Results take the registers from R4 up. A direct call's target is the callee's number.
#pragma once

#include <cstdint>

namespace ptxng::ori::abi {

inline constexpr uint32_t kFirstArgument = 4;
inline constexpr uint32_t kArgumentRegisters = 12;
/// R20 and R21.
inline constexpr uint32_t kReturnAddress = 20;
/// Our prologue passes the caller's stack pointer on in R0, as if it were an argument.
inline constexpr uint32_t kCallerStack = 0;
/// Where `alloca` moves R1.
inline constexpr uint32_t kFramePointer = 2;
inline constexpr uint32_t kStackAlignment = 8;
inline constexpr uint32_t kFirstPreservedBarrier = 6;
/// Holds the active lanes while whole quads are awake, and never outlives that.
inline constexpr uint32_t kQuadBarrier = 15;
/// UR36 and UR37 survive calls.
inline constexpr uint32_t kPreservedDescriptor = 36;

/// In a CALL's `offset`: its target is an address.
inline constexpr int32_t kIndirect = 1 << 30;
/// Likewise, and still after its expansion: the driver supplies the callee.
inline constexpr int32_t kService = 1 << 29;
/// The `offset` of an IADD3 that adds the distance from the last LEPC to the end of the next call, and of a MOV that
/// gets the end of the call right after it.
inline constexpr int32_t kToReturnAddress = INT32_MIN;
inline constexpr uint32_t kTargetSlots = 2;

/// Of the 64 general registers from `64 * page`, those that a call leaves alone: R1, R2, R16 to R31 but for the return
/// address, and then the upper four of each eight.
constexpr uint64_t preservedRegisters(uint32_t page) { return page == 0 ? 0xf0f0f0f0'ffcf0006 : 0xf0f0f0f0'f0f0f0f0; }
constexpr bool isPreserved(uint32_t reg) { return (preservedRegisters(reg / 64) >> reg % 64 & 1) != 0; }

/// The values of cubin::RelocationType that calls need.
enum RelocationType : uint32_t {
  kSectionStart = 0,  ///< A target that is the start of the kernel. It never reaches a file.
  kLow32 = 56,
  kHigh32 = 57,
  kCallTarget = 75,
  kFunctionLow32 = 112,
  kFunctionHigh32 = 113,
};

}  // namespace ptxng::ori::abi
