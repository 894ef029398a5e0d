// Joins the accesses of a block that lie side by side, where their address is known to be aligned for the whole.
#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <array>
#include <bit>

#include "opt/accesses.h"
#include "opt/evaluate.h"
#include "opt/passes.h"
#include "ori/operand_rules.h"

namespace ptxng::opt {
namespace {

using ori::Instr;
using ori::Mod;
using ori::Opcode;
using ori::Operand;

constexpr uint32_t kWidestAccess = 16;
/// The parts of a joined access are all live from the first to the last, so they must not be far apart.
constexpr size_t kJoinReach = 96;
constexpr size_t kMostOpenAccesses = 32;

/// A number is `remainder` modulo `modulus`, a power of two. Modulus 0 is for one that has not been reached yet.
struct Residue {
  uint8_t modulus = 0;
  uint8_t remainder = 0;

  static Residue of(uint32_t modulus, uint32_t remainder) {
    modulus = std::min(modulus, kWidestAccess);
    return {static_cast<uint8_t>(modulus), static_cast<uint8_t>(remainder & (modulus - 1))};
  }
  /// The highest power of two that surely divides it.
  uint32_t divisor() const { return 1U << std::countr_zero(uint32_t{modulus} | remainder); }

  Residue operator+(Residue other) const { return of(std::min(modulus, other.modulus), remainder + other.remainder); }
  Residue operator*(Residue other) const {
    return of(std::min(modulus * other.divisor(), other.modulus * divisor()), remainder * other.remainder);
  }
  /// What holds for both.
  Residue operator|(Residue other) const {
    if (modulus == 0 || other.modulus == 0) return modulus == 0 ? other : *this;
    return of(1U << std::countr_zero(uint32_t{modulus} | other.modulus | (remainder ^ other.remainder)), remainder);
  }
  bool operator==(const Residue&) const = default;
};
constexpr Residue kAnyResidue = {1, 0};

/// The low bits of each value, found optimistically so that a pointer keeps its alignment around a loop.
class Residues {
 public:
  explicit Residues(const ori::Function& fn) : fn_(fn), residues_(fn.values.size()) {
    constexpr uint32_t kMostSweeps = 4;
    for (uint32_t sweep = 1; !settleOnce(sweep >= kMostSweeps); ++sweep) {
    }
  }

  Residue of(Operand operand) const {
    if (operand.invert || operand.absolute || operand.selector != ori::Selector::None) return kAnyResidue;
    Residue residue = operand.isImm()     ? Residue::of(kWidestAccess, operand.bits)
                      : operand.isValue() ? residues_[operand.value()]
                                          : kAnyResidue;
    if (operand.plain() == ori::stackPointer() && !fn_.resources.hasAlloca)
      residue = Residue::of(fn_.resources.frameAlignment, 0);
    return operand.negate ? Residue::of(residue.modulus, -residue.remainder) : residue;
  }

 private:
  bool settleOnce(bool givesUp) {
    for (const ori::Block& block : fn_.blocks) {
      for (const Instr* instr : block.instrs) {
        for (const Operand def : instr->defs()) {
          if (!def.isValue()) continue;
          const Residue found = def == instr->def() && !(givesUp && instr->isPhi()) ? resultOf(*instr) : kAnyResidue;
          residues_[def.value()] = found.modulus == 0 ? kAnyResidue : residues_[def.value()] | found;
        }
      }
    }
    return givesUp || std::ranges::all_of(fn_.blocks, [&](const ori::Block& block) {
             return std::ranges::all_of(
                 block.phis(), [&](const Instr* phi) { return (of(phi->def()) | resultOf(*phi)) == of(phi->def()); });
           });
  }

  Residue resultOf(const Instr& instr) const {
    const auto source = [&](size_t slot) { return of(instr.use(slot)); };
    const auto power = [&](size_t slot) {
      return Residue::of(kWidestAccess, instr.use(slot).bits < 32 ? 1U << instr.use(slot).bits : 0);
    };
    if (instr.isGuarded() || instr.mods.has(Mod::X) || instr.mods.has(Mod::HI)) return kAnyResidue;
    const bool wide = instr.form == ori::Form::Int64;
    switch (instr.opcode) {
      case Opcode::MOV: {
        Residue common;
        for (const Operand one : instr.uses()) common = common | (one.isUndef() ? Residue() : of(one));
        return common;
      }
      case Opcode::SEL:
        return source(0) | source(1);
      case Opcode::IADD3:
        return wide ? source(0) + source(2) : source(0) + source(1) + source(2);
      case Opcode::IMAD:
      case Opcode::IMAD_WIDE:
        return source(0) * source(1) + source(2);
      case Opcode::LEA:
        return source(0) * power(2) + source(1);
      case Opcode::SHF:
        return wide ? source(0) * power(2) : isLeftShift(instr) ? source(0) * power(1) : kAnyResidue;
      case Opcode::LOP3:
        return logicOf(instr);
      default:
        return kAnyResidue;
    }
  }

  /// A bit of the result is known if it is the same whatever the unknown bits of the sources are.
  Residue logicOf(const Instr& instr) const {
    uint32_t ones = 0;
    uint32_t zeros = 0;
    const std::array known = {of(instr.use(0)), of(instr.use(1)), of(instr.use(2))};
    for (uint32_t guess = 0; guess < 8; ++guess) {
      const auto bits = [&](size_t slot) {
        return known[slot].remainder | ((guess >> slot & 1) != 0 ? ~(known[slot].modulus - 1U) : 0);
      };
      const uint32_t result = ori::applyLut(instr.use(3).bits, bits(0), bits(1), bits(2));
      ones |= result;
      zeros |= ~result;
    }
    return Residue::of(1U << std::countr_zero((ones & zeros) | kWidestAccess), ones);
  }

  const ori::Function& fn_;
  IdMap<ori::ValueId, Residue> residues_;
};

class Vectorizer {
 public:
  explicit Vectorizer(ori::Function& fn) : fn_(fn), builder_(fn, made_) {}

  void run() {
    for (ori::Block& block : fn_.blocks) {
      // Two rounds make pairs, and pairs of pairs.
      for (const uint32_t bytes : {4, 8}) {
        if (!joinPairs(block.instrs, bytes) && !sawPairs_) break;
      }
    }
  }

 private:
  struct Open {
    PlainAccess access;
    size_t place;
    int64_t begin;
  };

  bool joinPairs(std::vector<Instr*>& instrs, uint32_t bytes) {
    open_.clear();
    sawPairs_ = false;
    bool changed = false;
    bool sawStore = false;
    for (size_t place = 0; place < instrs.size(); ++place) {
      if (traits(instrs[place]->opcode).effects.pure() && instrs[place]->flags == ori::InstrFlags()) continue;
      const std::optional<PlainAccess> access = asPlainAccess(*instrs[place]);
      if (!access) {
        open_.clear();
        sawStore = false;
        continue;
      }
      sawPairs_ |= access->bytes == 8;
      sawStore |= access->stores;
      const int64_t begin = access->begin();
      const Open* partner = access->bytes != bytes ? open_.end() : llvm::find_if(open_, [&](const Open& old) {
        return std::abs(old.begin - begin) == bytes && place - old.place <= kJoinReach && formPair(old.access, *access);
      });
      const bool joins = partner != open_.end();
      if (joins) {
        // A load happens with the first, and a store with the last.
        Instr* joined = join(partner->access, *access);
        instrs[partner->place] = access->stores ? nullptr : joined;
        instrs[place] = access->stores ? joined : nullptr;
        open_.erase(partner);
        changed = true;
      }
      if (sawStore) llvm::erase_if(open_, [&](const Open& old) { return hinders(*access, old.access); });
      if (open_.size() == kMostOpenAccesses) open_.erase(open_.begin());
      if (!joins && access->bytes == bytes) open_.push_back({*access, place, begin});
    }
    if (changed) std::erase(instrs, nullptr);
    return changed;
  }

  /// An open store must be able to pass `later`, and so must the neighbour of an open load.
  static bool hinders(const PlainAccess& later, const PlainAccess& open) {
    if (open.stores) return later.mayOverlap(open);
    const bool isNear = later.begin() < open.end() + open.bytes && open.begin() - open.bytes < later.end();
    return later.stores && (later.space & open.space) != 0 && (isNear || !later.hasBaseOf(open));
  }

  /// For two that lie side by side.
  bool formPair(const PlainAccess& a, const PlainAccess& b) {
    if (a.instr->opcode != b.instr->opcode || a.instr->mods != b.instr->mods || !a.hasBaseOf(b)) return false;
    // A repeated value would need a copy, which costs what joining saves.
    if (a.stores && a.data().front().isValue() && a.data().front().plain() == b.data().front().plain()) return false;
    if (!residues_) residues_.emplace(fn_);
    const Residue address =
        residues_->of(a.base().front()) + Residue::of(kWidestAccess, std::min(a.begin(), b.begin()));
    return address.divisor() >= 2 * a.bytes;
  }

  Instr* join(const PlainAccess& a, const PlainAccess& b) {
    const PlainAccess& low = a.begin() < b.begin() ? a : b;
    const PlainAccess& high = a.begin() < b.begin() ? b : a;
    ori::Vec data(low.data());
    for (const Operand slot : high.data()) data.push(slot);
    const ori::Mods mods = low.instr->mods.without(Mod::N64).add(a.bytes == 4 ? Mod::N64 : Mod::N128);
    const ori::Vec base(low.base());
    const ori::Vec descriptor((low.space & ori::kGlobal) != 0 ? low.instr->uses().last(2) : std::span<Operand>());
    builder_.setLine(low.instr->line);
    Instr& joined = a.stores ? builder_.emit(a.instr->opcode, mods, {}, {base, data, descriptor})
                             : builder_.emit(a.instr->opcode, mods, {data}, {base, descriptor});
    joined.offset = low.instr->offset;
    return &joined;
  }

  ori::Function& fn_;
  std::vector<Instr*> made_;
  ori::Builder builder_;
  std::optional<Residues> residues_;
  llvm::SmallVector<Open, kMostOpenAccesses> open_;
  bool sawPairs_ = false;
};

}  // namespace

void vectorizeAccesses(ori::Function& fn) { Vectorizer(fn).run(); }

}  // namespace ptxng::opt
