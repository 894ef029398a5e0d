// The instructions of tensor memory before their operands have reached uniform registers.
//
//   LDTM, STTM   Take their address in an ordinary register. One of `.16dp32bit_t0_t15` stands for both halves of the
//                warp; its last source is the distance of the other half's columns.
//   TCATOMSWS    Takes an ordinary register. `.FIND_AND_SET` gives the first unit found, and whether it found any.
//   UTCMMA       Is staged. Whether it adds the old sums is a number, and one of `kTensorProductKinds` picks its
//   mnemonic.
#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "ori/function.h"

namespace ptxng::ori {

inline constexpr auto kTensorProductKinds =
    std::to_array<std::pair<Mod, mercury::Mnemonic>>({{Mod::F16, mercury::Mnemonic::UTCHMMA},
                                                      {Mod::S8, mercury::Mnemonic::UTCIMMA},
                                                      {Mod::E4M3, mercury::Mnemonic::UTCQMMA},
                                                      {Mod::E2M1, mercury::Mnemonic::UTCOMMA}});

/// Chips with tensor memory have registers above the usual staging ones, and a product needs two of them.
inline constexpr uint32_t kProductStagingRegisterCount = kStagingRegisterCount + 2;
/// This uniform predicate is never allocated there.
inline constexpr uint32_t kStagingPredicate = 6;

constexpr bool isTensorProduct(Opcode opcode) { return opcode == Opcode::UTCMMA_1CTA || opcode == Opcode::UTCMMA_2CTA; }

/// One thread asks for these, and the tensor unit does them in the background.
inline constexpr std::array kTensorRequests = {Opcode::UTCMMA_1CTA,   Opcode::UTCMMA_2CTA,  Opcode::UTCBAR_1CTA,
                                               Opcode::UTCBAR_2CTA,   Opcode::UTCCP_1CTA,   Opcode::UTCCP_2CTA,
                                               Opcode::UTCSHIFT_1CTA, Opcode::UTCSHIFT_2CTA};

constexpr bool isTensorRequest(Opcode opcode) {
  return std::ranges::find(kTensorRequests, opcode) != kTensorRequests.end();
}

inline bool mayHaveTensorRequests(const Function& fn) {
  return std::ranges::any_of(kTensorRequests, [&](Opcode opcode) { return fn.mayContain(opcode); });
}

/// The whole warp makes it, once, and agrees on its sources: see warp/whole_requests.h.
inline bool isWholeRequest(const Instr& instr) {
  return instr.form == Form::PerValue && instr.defCount == 0 && isTensorRequest(instr.opcode);
}

/// The uniform registers of such requests. A function that stages operands allocates none of them.
inline constexpr uint32_t kFirstRequestRegister = kFirstStagingRegister + kProductStagingRegisterCount;
inline constexpr uint32_t kRequestRegisterCount = 14;

/// The sources that are best computed in uniform registers, each slot by itself.
inline std::span<Operand> uniformTensorSources(const Instr& instr) {
  if (instr.opcode == Opcode::LDTM || instr.opcode == Opcode::STTM) return instr.uses().first(1);
  return isWholeRequest(instr) ? instr.uses() : std::span<Operand>();
}

}  // namespace ptxng::ori
