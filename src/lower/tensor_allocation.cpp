// Allocating and freeing tensor memory. The SM has one bit for each unit of 32 columns, and each block keeps the books
// that cubin/tensor_memory.h describes.
#include "cubin/format.h"
#include "cubin/tensor_memory.h"
#include "lower/uniform_operands.h"

namespace ptxng::lower {
namespace {

namespace partition = cubin::partition;

constexpr uint32_t kUnitShift = 5;
constexpr uint32_t kRetryNanoseconds = 100;

class Books {
 public:
  explicit Books(Lowering& l) : l_(l), rank_(l.readSpecial("SR_CgaCtaId")) {
    const Operand offset =
        l.fn().options.awaitsLinker
            ? l.relocated(static_cast<uint32_t>(cubin::RelocationType::Immediate32), {ori::Symbol::Kind::Partition})
            : imm(partition::offsetFor(l.fn().target->sm));
    start_ = l.add(l.shiftLeft(rank_, imm(24)), offset);
  }

  Operand isEvenBlock() { return l_.compare(Mod::EQ, Sign::Unsigned, l_.bitAnd(rank_, imm(1)), kZero); }
  Operand inPeer(Operand address) { return l_.bitXor(address, imm(1 << 24)); }
  Address entry(uint32_t offset) const { return {ptx::Space::Shared, start_, static_cast<int32_t>(offset)}; }
  Operand peerMbarrier() { return inPeer(foldedShared(l_, entry(partition::kMbarrier))); }

  /// Other warps, and the peer, write these words too.
  Operand read(const Address& address, uint32_t bytes = 4) {
    const Operand value = l_.load(address, bytes).low();
    l_.last().flags.isVolatile = true;
    return value;
  }
  void write(const Address& address, Operand value, uint32_t bytes = 4) {
    l_.store(address, bytes, value);
    l_.last().flags.isVolatile = true;
  }
  void update(uint32_t offset, Mod operation, Operand value) {
    ori::Instr& atomic = l_.emit(Opcode::ATOMS, {operation}, {kZero}, {start_, value});
    atomic.offset = static_cast<int32_t>(offset);
    atomic.flags.awaited = true;
  }

  void trapIf(Operand condition) {
    l_.unlessRare(condition, {}, [&] {
      l_.emit(Opcode::BPT, {Mod::TRAP}, {}, {imm(1)});
      return Vec();
    });
  }

  /// Waits until the SM has that many units in a row, and returns the first.
  Operand claim(Operand units, Mod group) {
    const Variable first = l_.newVariable();
    const Variable found = l_.newVariable(ori::RegFile::Pred);
    l_.doWhile([&] {
      const ori::Instr& search = l_.emit(Opcode::TCATOMSWS, {group, Mod::FIND_AND_SET, Mod::ALIGN},
                                         {l_.fn().newValue(), l_.newPredicate()}, {units});
      l_.set(first, search.def(0));
      l_.set(found, search.def(1));
      l_.ifThen(inverted(search.def(1)), [&] { l_.emit(Opcode::NANOSLEEP, {}, {}, {imm(kRetryNanoseconds)}); });
      return inverted(l_.get(found));
    });
    return l_.get(first);
  }

  Operand maskOf(Operand first, Operand units) {
    return l_.shiftLeft(l_.add(l_.shiftLeft(imm(1), units), imm(~0U)), first);
  }

  void record(Operand first, Operand units, const Address& result) {
    update(partition::kTakenUnits, Mod::OR, maskOf(first, units));
    update(partition::kFirstUnits, Mod::OR, l_.shiftLeft(imm(1), first));
    write(result, l_.shiftLeft(first, imm(kUnitShift)));
  }

  void awaitTurn() {
    const Operand phase = l_.shiftLeft(read(entry(partition::kParity)), imm(31));
    l_.doWhile([&] {
      const Operand over = l_.newPredicate();
      ori::Instr& test = l_.emit(Opcode::SYNCS_BASIC, {Mod::PHASECHK, Mod::TRANS64, Mod::TRYWAIT}, {over},
                                 {start_, phase, imm(static_cast<uint32_t>(cubin::MbarrierUse::TryParity))});
      test.offset = partition::kMbarrier;
      test.flags.isVolatile = true;
      return inverted(over);
    });
    update(partition::kParity, Mod::XOR, imm(1));
  }

  /// Gives the turn to the peer, which takes it once `bytes` have reached it.
  void passTurn(uint32_t bytes) {
    const auto use = bytes == 0 ? cubin::MbarrierUse::Arrive : cubin::MbarrierUse::Unlisted;
    l_.emit(Opcode::SYNCS_BASIC, {Mod::ARRIVE, Mod::TRANS64, Mod::RED, bytes == 0 ? Mod::A1T0 : Mod::None}, {},
            {peerMbarrier(), imm(bytes), imm(static_cast<uint32_t>(use))});
  }

 private:
  Lowering& l_;
  Operand rank_;
  Operand start_;
};

void emitForWholeWarp(Lowering& l, Opcode opcode, Lowering::Operands results, const Vec& source) {
  ori::Instr& instr = l.emit(opcode, {}, results, {source, imm(~0U)});
  instr.form = ori::Form::Masked;
  instr.flags.aligned = true;
}

/// One lane does the work once all have arrived, and the others wait for it.
void inOneLane(Lowering& l, Lowering::Code code) {
  const Operand elected = l.newPredicate();
  emitForWholeWarp(l, Opcode::WARPSYNC, {}, {});
  emitForWholeWarp(l, Opcode::ELECT, {l.fn().newValue(), elected}, kTrue);
  l.ifThen(elected, code);
  emitForWholeWarp(l, Opcode::WARPSYNC, {}, {});
}

Operand unitsOf(Lowering& l, size_t number) { return l.shiftRight(Sign::Unsigned, l.read32(number), imm(kUnitShift)); }

}  // namespace

/// In a pair the even block claims the same units on both SMs, and sends the first to where the odd one wants its
/// result.
void lowerTensorAllocate(Lowering& l) {
  const Address result = sharedAddress(l, l.operand(0));
  const Operand units = unitsOf(l, 1);
  inOneLane(l, [&] {
    Books books(l);
    books.trapIf(l.compare(Mod::NE, Sign::Unsigned, books.read(books.entry(partition::kRelinquished), 1), kZero));
    if (!l.has(ptx::Mod::CtaGroup2)) return books.record(books.claim(units, Mod::None), units, result);
    l.ifElse(
        books.isEvenBlock(),
        [&] {
          const Operand first = books.claim(units, Mod::N2CTA);
          books.awaitTurn();
          books.passTurn(sizeof(uint32_t));
          l.emit(Opcode::STAS, {}, {}, {Vec{books.inPeer(foldedShared(l, result)), books.peerMbarrier()}, first});
          books.record(first, units, result);
        },
        [&] {
          books.awaitTurn();
          books.record(books.read(result), units, result);
          books.passTurn(0);
        });
  });
}

void lowerTensorFree(Lowering& l) {
  const Operand first = l.shiftRight(Sign::Unsigned, l.extend(Sign::Unsigned, l.read32(0), 16), imm(kUnitShift));
  const Operand units = unitsOf(l, 1);
  inOneLane(l, [&] {
    Books books(l);
    const Operand taken = books.maskOf(first, units);
    const Operand start = l.shiftLeft(imm(1), first);
    const Operand unowned = l.logic(kLutA & ~kLutB, taken, books.read(books.entry(partition::kTakenUnits)));
    const Operand wrong =
        l.logic((kLutA & ~kLutB) | kLutC, start, books.read(books.entry(partition::kFirstUnits)), unowned);
    books.trapIf(l.compare(Mod::NE, Sign::Unsigned, wrong, kZero));
    // The books come first: another warp of the block may claim these units as soon as the SM has them back.
    const Operand kept = l.logic(~kLutA, taken, kZero);
    books.update(partition::kTakenUnits, Mod::AND, kept);
    books.update(partition::kFirstUnits, Mod::AND, l.logic(~kLutA, start, kZero));
    l.emit(Opcode::TCATOMSWS, {Mod::AND}, {}, {kept});
  });
}

void lowerTensorRelinquish(Lowering& l) {
  inOneLane(l, [&] {
    Books books(l);
    l.emit(Opcode::VIRTCOUNT, {Mod::DEALLOC, Mod::SMPOOL}, {}, {imm(partition::kPermit)});
    books.write(books.entry(partition::kRelinquished), imm(1), 1);
  });
}

}  // namespace ptxng::lower
