// atom and red: one instruction where the machine has it, a loop around a compare-and-swap where it does not.
#include "lower/atomic.h"

#include "lower/ordering.h"
#include "lower/packing.h"

namespace ptxng::lower {
namespace {

using ptx::Space;
using ptx::Type;

constexpr auto kAtomicOperations = std::to_array<std::pair<ptx::Mod, Mod>>({
    {ptx::Mod::Add, Mod::ADD},
    {ptx::Mod::Min, Mod::MIN},
    {ptx::Mod::Max, Mod::MAX},
    {ptx::Mod::Inc, Mod::INC},
    {ptx::Mod::Dec, Mod::DEC},
    {ptx::Mod::And, Mod::AND},
    {ptx::Mod::Or, Mod::OR},
    {ptx::Mod::Xor, Mod::XOR},
    {ptx::Mod::Exch, Mod::EXCH},
    {ptx::Mod::Cas, Mod::CAS},
});

class AtomicLowering {
 public:
  explicit AtomicLowering(Lowering& l)
      : l_(l), returns_(l.instr().opcode == ptx::Opcode::Atom), bytes_(bytesOf(l.type()) * l.instr().vectorSize) {
    if (bytes_ > 16) l.unsupported();
    operation_ = atomicOperation(l);
    const size_t place = returns_ ? 1 : 0;
    address_ =
        l.hintedAddress(l.operand(place),
                        isMultimem() || l.instr().opcode == ptx::Opcode::RedAsync ? Space::Global : l.instr().space());
    data_ = isVector() ? readPacked(l, l.elements(place + 1), l.type()) : l.read(place + 1);
    if (operation_ == Mod::CAS) replacement_ = l.read(place + 2);
  }

  void run() {
    // The manual leaves these undefined. They can only come from a generic access that names its variable.
    if (address_.space == Space::Local || (address_.space == Space::Shared && isVector())) {
      address_.base = l_.toGeneric(std::exchange(address_.space, Space::Generic), {address_.base.low(), kZero});
    }
    releaseBefore(l_);
    const bool lacking = address_.space == Space::Shared && sharedMemoryLacksIt();
    const Vec old = bytes_ == 2 ? updateHalfWord() : lacking ? retry(address_) : native();
    if (!returns_) return;
    if (isVector()) return writeUnpacked(l_, l_.elements(0), old, l_.type());
    l_.write(l_.elements(0).front(), old, l_.type());
  }

 private:
  bool isMultimem() const { return l_.instr().opcode == ptx::Opcode::MultimemRed; }
  bool isVector() const { return l_.instr().vectorSize > 1; }
  bool isFloating() const { return isFloat(l_.type()) || classOf(l_.type()) == ptx::TypeClass::Packed; }
  bool isBrainFloat() const { return l_.type() == Type::Bf16 || l_.type() == Type::Bf16x2; }
  bool sharedMemoryLacksIt() const {
    return isFloating() || (bytes_ == 8 && operation_ != Mod::EXCH && operation_ != Mod::CAS);
  }

  Mods typeModifiers() const {
    const size_t size = bytes_ / 8;
    if (isFloating()) return {floatVectorType(l_), l_.type() == Type::F32 ? Mod::FTZ : Mod::None, Mod::RN};
    const bool signMatters = isSigned(l_.type()) && (operation_ == Mod::MIN || operation_ == Mod::MAX);
    if (signMatters) return {bytes_ == 8 ? Mod::S64 : Mod::S32};
    return {std::array{Mod::None, Mod::N64, Mod::N128}.at(size)};
  }

  Mods withScope(Mods mods, const Address& address) const {
    const bool systemByDefault = isMultimem() && !l_.has(ptx::Mod::Relaxed) && !l_.has(ptx::Mod::Release);
    const Mod scope = systemByDefault ? Mod::SYS : strongScope(l_);
    if (l_.has(ptx::Mod::Mmio)) return mods.with(Mod::MMIO).with(Mod::SYS);
    return address.space == Space::Shared ? mods : mods.with(Mod::STRONG).with(scope);
  }

  /// `done` tells whether a generic address was one where the machine could do it.
  ori::Instr& emitAtomic(Mods mods, const Address& address, const Vec& old, Operand done, const Vec& data,
                         const Vec& replacement) {
    ori::Instr& instr = l_.access({Opcode::ATOM, Opcode::ATOMG, Opcode::ATOMS, Opcode::ATOMS}, mods, address,
                                  {old, address.space == Space::Shared ? Vec() : Vec(done)}, data, replacement);
    acquireAfter(l_);
    return instr;
  }

  Vec native() {
    Mods mods = {operation_};
    for (const Mod mod : typeModifiers()) mods.add(mod);
    mods = withScope(mods, address_);
    if (!returns_ && address_.space == Space::Global) {
      l_.access({Opcode::RED, Opcode::RED, Opcode::RED, Opcode::RED}, mods, address_, {}, data_);
      return {};
    }
    Vec old;
    while (old.size() < data_.size()) old.push(returns_ ? l_.fn().newValue() : kZero);
    const bool mayFail = address_.space == Space::Generic && !isVector() && (isFloating() || bytes_ == 8);
    const Operand done = mayFail ? l_.newPredicate() : kTrue;
    emitAtomic(mods, address_, old, done, data_, replacement_).flags.isVolatile = true;
    return mayFail ? l_.unlessRare(inverted(done), old, [&] { return outsideGlobalMemory(); }) : old;
  }

  Vec outsideGlobalMemory() {
    const Address whole = {Space::Generic, l_.add64(address_.base, imm64(static_cast<int64_t>(address_.offset)))};
    const auto isIn = [&](Mod window) {
      const Operand inside = l_.newPredicate();
      l_.emit(Opcode::QSPC, {Mod::E, window}, {kZero, inside}, {whole.base});
      return inside;
    };
    const auto inLocalMemory = [&] {
      const Vec old = l_.load(whole, bytes_);
      l_.store(whole, bytes_, apply(old));
      return old;
    };
    if (!sharedMemoryLacksIt()) return inLocalMemory();
    const auto elsewhere = [&] {
      return l_.supports(Feature::Clusters) ? choose(
                                                  isIn(Mod::D), [&] { return retry(whole); }, inLocalMemory)
                                            : inLocalMemory();
    };
    return choose(isIn(Mod::S), [&] { return retry({Space::Shared, l_.toShared(whole.base.low())}); }, elsewhere);
  }

  Vec choose(Operand condition, llvm::function_ref<Vec()> ifTrue, llvm::function_ref<Vec()> ifFalse) {
    const std::array<Variable, 2> slots = {l_.newVariable(), l_.newVariable()};
    const auto assign = [&](const Vec& value) {
      for (size_t slot = 0; slot < value.size(); ++slot) l_.set(slots.at(slot), value[slot]);
    };
    l_.ifElse(condition, [&] { assign(ifTrue()); }, [&] { assign(ifFalse()); });
    Vec chosen;
    while (chosen.size() < data_.size()) chosen.push(l_.get(slots.at(chosen.size())));
    return chosen;
  }

  /// What memory holds after the operation, if it held `old`.
  Vec apply(const Vec& old) {
    if (l_.type() == Type::F64) return l_.op64(Opcode::DADD, {}, {old, data_});
    if (l_.type() == Type::F32) return l_.op(Opcode::FADD, {}, {old, data_});
    if (isFloating()) return l_.op(Opcode::HADD2, {isBrainFloat() ? Mod::BF16_V2 : Mod::None}, {old, data_});
    switch (operation_) {
      case Mod::ADD:
        return l_.add64(old, data_);
      case Mod::EXCH:
        return data_;
      case Mod::CAS:
        return l_.select(l_.compare(Mod::EQ, Sign::Unsigned, old, data_), replacement_, old);
      case Mod::MIN:
      case Mod::MAX:
        return l_.select(l_.compare(operation_ == Mod::MIN ? Mod::LT : Mod::GT, signOf(l_.type()), old, data_), old,
                         data_);
      default: {
        const uint32_t table = operation_ == Mod::AND  ? kLutA & kLutB
                               : operation_ == Mod::OR ? kLutA | kLutB
                                                       : kLutA ^ kLutB;
        const Operand low = l_.logic(table, old.low(), data_.low());
        return {low, l_.logic(table, old.high(), data_.high())};
      }
    }
  }

  /// In shared memory, CAST.SPIN stores for one of the lanes that name an address, and gives that lane 1.
  Vec retry(const Address& address) {
    Vec old;
    l_.doWhile([&] {
      old = l_.load(address, bytes_);
      const Vec updated = apply(old);
      const bool toPredicate = address.space == Space::Shared && l_.supports(Feature::SwapsToPredicate);
      const Vec stored = toPredicate ? Vec(l_.newPredicate()) : l_.newValues(old.size());
      emitAtomic({Mod::CAST, Mod::SPIN, bytes_ == 8 ? Mod::N64 : Mod::None}, address, stored, kTrue, old, updated);
      return toPredicate ? inverted(stored.low()) : l_.compare(Mod::NE, Sign::Unsigned, stored.low(), imm(1));
    });
    return old;
  }

  /// Swaps the whole word around the two bytes until no other update came between.
  Vec updateHalfWord() {
    const Vec start = address_.base.size() == 2
                          ? l_.add64(address_.base, imm64(static_cast<int64_t>(address_.offset)))
                          : Vec(l_.add(address_.base.low(), imm(static_cast<uint32_t>(address_.offset))));
    Address word = {.space = address_.space, .base = start, .policy = address_.policy};
    word.base[0] = l_.bitAnd(start.low(), imm(~2U));
    const Operand isUpper = l_.compare(Mod::NE, Sign::Unsigned, l_.bitAnd(start.low(), imm(2)), kZero);
    const Operand extraction = l_.select(isUpper, imm(0x4432), imm(0x4410));
    const Operand insertion = l_.select(isUpper, imm(0x5410), imm(0x3254));
    if (operation_ == Mod::CAS) data_ = l_.extend(Sign::Unsigned, data_.low(), 16);

    const Variable expected = l_.newVariable();
    l_.set(expected, l_.load(word, 4).low());
    Operand old;
    l_.doWhile([&] {
      const Operand before = l_.get(expected);
      old = l_.op(Opcode::PRMT, {}, {before, extraction, kZero});
      const Operand after = l_.op(Opcode::PRMT, {}, {before, insertion, apply(old).low()});
      const Operand found = l_.fn().newValue();
      // Only a program's own compare-and-swap can be what a lane spins on.
      emitAtomic(withScope({Mod::CAS}, word), word, found, kTrue, before, after).flags.isVolatile =
          operation_ == Mod::CAS;
      l_.set(expected, found);
      return l_.compare(Mod::NE, Sign::Unsigned, found, before);
    });
    return old;
  }

  Lowering& l_;
  bool returns_;
  uint32_t bytes_;
  Mod operation_ = Mod::None;
  Address address_;
  Vec data_;
  Vec replacement_;
};

}  // namespace

Mod atomicOperation(const Lowering& l) {
  const auto* row = std::ranges::find_if(kAtomicOperations, [&](const auto& entry) { return l.has(entry.first); });
  if (row == kAtomicOperations.end()) l.unsupported();
  return row->second;
}

Mod floatVectorType(const Lowering& l) {
  const size_t size = bytesOf(l.type()) * l.instr().vectorSize / 8;
  switch (l.type()) {
    case Type::F64:
      return Mod::F64;
    case Type::F32:
      return std::array{Mod::F32, Mod::F32x2, Mod::F32x4}.at(size);
    case Type::Bf16:
    case Type::Bf16x2:
      return std::array{Mod::BF16x2, Mod::BF16x4, Mod::BF16x8}.at(size);
    case Type::F16:
    case Type::F16x2:
      return std::array{Mod::F16x2, Mod::F16x4, Mod::F16x8}.at(size);
    case Type::E4m3:
    case Type::E4m3x2:
    case Type::E4m3x4:
      return std::array{Mod::E4M3x4, Mod::E4M3x8, Mod::E4M3x16}.at(size);
    case Type::E5m2:
    case Type::E5m2x2:
    case Type::E5m2x4:
      return std::array{Mod::E5M2x4, Mod::E5M2x8, Mod::E5M2x16}.at(size);
    default:
      return Mod::None;
  }
}

void lowerAtomic(Lowering& l) { AtomicLowering(l).run(); }

}  // namespace ptxng::lower
