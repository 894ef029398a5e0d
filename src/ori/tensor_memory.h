// The instructions of tensor memory before their operands have reached uniform registers.
//
//   LDTM, STTM   Take their address in an ordinary register. One of `.16dp32bit_t0_t15` stands for both halves of the
//                warp; its last source is the distance of the other half's columns.
//   TCATOMSWS    Takes an ordinary register. `.FIND_AND_SET` gives the first unit found, and whether it found any.
//   UTCMMA       Is staged. Whether it adds the old sums is a number, and one of `kTensorProductKinds` picks its
//   mnemonic.
#pragma once

#include <array>
#include <utility>

#include "ori/instr.h"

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

}  // namespace ptxng::ori
