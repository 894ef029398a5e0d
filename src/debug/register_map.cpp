#include "debug/register_map.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallVector.h>

#include <algorithm>
#include <array>
#include <optional>

#include "ori/abi.h"

namespace ptxng::debug {
namespace {

using ori::Instr;
using ori::Opcode;
using ori::Operand;

/// General registers, then predicates, then the words of the frame.
using Location = uint32_t;
constexpr Location kFirstPredicate = 256;
constexpr Location kFirstWord = kFirstPredicate + 8;
/// The table has 16 signed bits for an offset in the frame.
constexpr Location kLocationLimit = kFirstWord + 0x8000 / 4;
constexpr Location kNowhere = ~0U;

/// A slot of a PTX register. Those after them stand for a value that was copied before it was named.
using Holder = uint32_t;
constexpr uint32_t kSlotsPerRegister = 4;
/// More registers than this in one place are not tracked, so that time stays linear.
constexpr size_t kMostHolders = 32;

using Facts = std::vector<std::pair<Location, Holder>>;

Location locationOf(Operand slot) {
  if (!slot.isReg() || slot.hasModifiers()) return kNowhere;
  if (slot.file == ori::RegFile::Pred) return kFirstPredicate + slot.bits;
  return slot.file == ori::RegFile::Gpr ? slot.bits : kNowhere;
}

uint8_t typeCodeOf(ptx::Type type) {
  using enum ptx::Type;
  constexpr std::array kByCode = {B8,  B16, B32, B64, U8,    U16, U32, U64,  S8,
                                  S16, S32, S64, F16, F16x2, F32, F64, Pred, B128};
  const auto* found = std::ranges::find(kByCode, type);
  if (found == kByCode.end())
    found = std::ranges::find(kByCode, bitsOf(type), [](ptx::Type each) { return bitsOf(each); });
  return found - kByCode.begin();
}

/// Which holders each location has, and the reverse.
class Contents {
 public:
  Contents(size_t locations, size_t holders) : holders_(locations), locations_(holders) {}

  llvm::ArrayRef<Holder> holdersOf(Location location) const { return holders_[location]; }
  llvm::ArrayRef<Location> locationsOf(Holder holder) const { return locations_[holder]; }
  size_t locationCount() const { return holders_.size(); }

  void add(Location location, Holder holder) {
    llvm::SmallVector<Holder, 2>& present = holders_[location];
    if (present.size() == kMostHolders) forget(present.front());
    present.push_back(holder);
    locations_[holder].push_back(location);
    changed.push_back(holder);
  }
  void clear(Location location) {
    for (const Holder holder : holders_[location]) llvm::erase(locations_[holder], location);
    llvm::append_range(changed, holders_[location]);
    holders_[location].clear();
  }
  void forget(Holder holder) {
    for (const Location location : locations_[holder]) llvm::erase(holders_[location], holder);
    locations_[holder].clear();
    changed.push_back(holder);
  }

  Facts save() const {
    Facts facts;
    for (Location location = 0; location < holders_.size(); ++location) {
      for (const Holder holder : holders_[location]) facts.emplace_back(location, holder);
    }
    return facts;
  }
  void load(const Facts& facts) {
    for (Location location = 0; location < holders_.size(); ++location) clear(location);
    for (const auto& [location, holder] : facts) add(location, holder);
  }
  /// Drops the facts that do not hold here, and returns whether there were any.
  bool narrow(Facts& facts) const {
    return std::erase_if(facts, [&](auto fact) { return !llvm::is_contained(holders_[fact.first], fact.second); }) != 0;
  }

  std::vector<Holder> changed;

 private:
  std::vector<llvm::SmallVector<Holder, 2>> holders_;
  std::vector<llvm::SmallVector<Location, 2>> locations_;
};

class RegisterMapper {
 public:
  RegisterMapper(const ptx::Body& body, const ori::Function& fn, const PlacedBlocks& blocks)
      : body_(body),
        fn_(fn),
        blocks_(blocks),
        frame_(fn.resources.hasAlloca ? ori::abi::kFramePointer : target::kStackPointer),
        namedCount_(kSlotsPerRegister * body.registers.size()),
        contents_(std::min(kFirstWord + fn.resources.frameBytes / 4, kLocationLimit), namedCount_ + kFirstPredicate),
        atEntry_(blocks.size()),
        pending_(blocks.size()),
        latest_(namedCount_, kNoRange) {}

  std::vector<RegisterRange> run() && {
    atEntry_.front().emplace();
    pending_.front() = 1;
    while (std::exchange(again_, false)) {
      for (size_t block = 0; block < blocks_.size(); ++block) {
        if (std::exchange(pending_[block], 0) != 0) propagateFrom(block);
      }
    }
    for (size_t block = 0; block < blocks_.size(); ++block) {
      if (!continues(block)) contents_.load(atEntry_[block].value_or(Facts()));
      for (const PlacedInstr& each : blocks_[block]) {
        // An outer frame is seen at its call, by when the callee may have changed these.
        if (each.instr->opcode == Opcode::CALL) apply(*each.instr);
        if (each.begin != each.end) record(each.begin);
        apply(*each.instr);
      }
    }
    contents_.load({});
    record(fn_.code.length * cubin::kInstructionBytes);
    return std::move(ranges_);
  }

 private:
  static constexpr uint32_t kNoRange = ~0U;

  const ori::Block& blockAt(size_t index) const { return fn_.blocks[ori::BlockId(index)]; }

  /// Most blocks follow their only predecessor, and need no facts of their own.
  bool continues(size_t block) const {
    return block != 0 && block < blocks_.size() && blockAt(block).preds.size() == 1 &&
           blockAt(block).preds.front().index() + 1 == block;
  }

  void propagateFrom(size_t first) {
    contents_.load(atEntry_[first].value_or(Facts()));
    for (size_t block = first; block == first || continues(block); ++block) {
      for (const PlacedInstr& each : blocks_[block]) apply(*each.instr);
      contents_.changed.clear();
      for (const ori::BlockId succ : blockAt(block).succs) {
        if (continues(succ.index())) continue;
        std::optional<Facts>& facts = atEntry_[succ.index()];
        if (facts && !contents_.narrow(*facts)) continue;
        if (!facts) facts = contents_.save();
        pending_[succ.index()] = 1;
        again_ |= succ.index() <= first;
      }
    }
  }

  void apply(const Instr& instr) {
    if (instr.isMark()) return applyMark(instr);
    const bool spills = instr.flags.spill && (instr.opcode == Opcode::STL || instr.opcode == Opcode::LDL);
    const Location word = kFirstWord + instr.offset / 4;
    if (spills && instr.opcode == Opcode::STL) {
      for (uint32_t slot = 1; slot < instr.useCount; ++slot) copy(instr, word + slot - 1, locationOf(instr.use(slot)));
    } else if (spills) {
      for (uint32_t slot = 0; slot < instr.defCount; ++slot) copy(instr, locationOf(instr.def(slot)), word + slot);
    } else if (instr.opcode == Opcode::MOV) {
      copy(instr, locationOf(instr.def()), locationOf(instr.use(0)));
    } else {
      for (const Operand def : instr.defs()) copy(instr, locationOf(def), kNowhere);
    }
    if (instr.defCount != 0 && locationOf(instr.def()) == frame_) clear(kFirstWord, contents_.locationCount());
    // The registers that `setmaxnreg` gives up are gone.
    if (instr.opcode == Opcode::SETMAXREG) clear(0, kFirstPredicate);
    if (instr.opcode != Opcode::CALL) return;
    for (Location location = 0; location < kFirstWord; ++location) {
      if (location >= kFirstPredicate || !ori::abi::isPreserved(location)) contents_.clear(location);
    }
  }

  void clear(Location first, Location end) {
    for (Location location = first; location < end; ++location) contents_.clear(location);
  }

  void copy(const Instr& instr, Location to, Location from) {
    if (to == from || to >= contents_.locationCount()) return;
    contents_.clear(to);
    if (from >= contents_.locationCount() || instr.isGuarded()) return;
    // A result can be spilled before its mark names it.
    if (contents_.holdersOf(from).empty() && from < kFirstPredicate) {
      contents_.forget(namedCount_ + from);
      contents_.add(from, namedCount_ + from);
    }
    for (const Holder holder : contents_.holdersOf(from)) contents_.add(to, holder);
  }

  void applyMark(const Instr& instr) {
    const ori::Mark mark = ori::Mark::of(instr);
    for (uint32_t slot = 0; slot < instr.useCount; ++slot) {
      const Holder holder = mark.index * kSlotsPerRegister + slot;
      const Location location = locationOf(instr.use(slot));
      if (llvm::is_contained(contents_.locationsOf(holder), location)) continue;
      contents_.forget(holder);
      if (location == kNowhere) continue;
      // It is also wherever else that value is.
      const llvm::ArrayRef<Holder> others = contents_.holdersOf(location);
      const llvm::SmallVector<Location> places(others.empty() ? llvm::ArrayRef(location)
                                                              : contents_.locationsOf(others.back()));
      for (const Location place : places) contents_.add(place, holder);
    }
  }

  uint32_t codeOf(Location location) const {
    constexpr uint32_t kPredicateClass = 2 << 24;
    constexpr uint32_t kRegisterClass = 5 << 24;
    constexpr uint32_t kFrameClass = 7 << 24;
    if (location < kFirstPredicate) return kRegisterClass | location;
    if (location < kFirstWord) return kPredicateClass | (location - kFirstPredicate);
    return kFrameClass | frame_ << 16 | 4 * (location - kFirstWord);
  }

  /// Ends and starts the ranges of the holders that have moved.
  void record(uint32_t address) {
    for (const Holder holder : contents_.changed) {
      if (holder >= namedCount_) continue;
      const llvm::ArrayRef<Location> places = contents_.locationsOf(holder);
      if (latest_[holder] != kNoRange) {
        RegisterRange& range = ranges_[latest_[holder]];
        if (llvm::any_of(places, [&](Location place) { return codeOf(place) == range.location; })) continue;
        range.end = address;
        latest_[holder] = kNoRange;
      }
      if (places.empty()) continue;
      latest_[holder] = ranges_.size();
      ranges_.push_back(describe(holder, codeOf(places.back()), address));
    }
    contents_.changed.clear();
  }

  RegisterRange describe(Holder holder, uint32_t location, uint32_t address) const {
    constexpr uint32_t kVectorSizeShift = 5;
    const ptx::RegId id(holder / kSlotsPerRegister);
    const ptx::Register& reg = body_.registers[id];
    uint32_t size = reg.component + 1;
    for (ptx::RegId next(id.index() + 1); body_.registers.contains(next) && body_.registers[next].component != 0;
         next = ptx::RegId(next.index() + 1)) {
      ++size;
    }
    return {.name = reg.name,
            .number = reg.number,
            .part = reg.component * ((bitsOf(reg.type) + 31) / 32) + holder % kSlotsPerRegister,
            .location = location,
            .begin = address,
            .type = static_cast<uint8_t>(typeCodeOf(reg.type) | (size > 1 ? size << kVectorSizeShift : 0))};
  }

  const ptx::Body& body_;
  const ori::Function& fn_;
  const PlacedBlocks& blocks_;
  const uint32_t frame_;
  const uint32_t namedCount_;
  Contents contents_;
  std::vector<std::optional<Facts>> atEntry_;
  std::vector<uint8_t> pending_;
  bool again_ = true;
  std::vector<uint32_t> latest_;  ///< For each holder, its range that has not ended.
  std::vector<RegisterRange> ranges_;
};

}  // namespace

std::vector<RegisterRange> mapRegisters(const ptx::Body& body, const ori::Function& fn, const PlacedBlocks& blocks) {
  return RegisterMapper(body, fn, blocks).run();
}

}  // namespace ptxng::debug
