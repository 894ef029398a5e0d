#include "warp/quad_fetches.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>

#include "ori/abi.h"
#include "ori/builder.h"
#include "ori/handles.h"
#include "support/diagnostics.h"

namespace ptxng::warp {
namespace {

using ori::imm;
using ori::Instr;
using ori::kFalse;
using ori::kTrue;
using ori::kZero;
using ori::Mod;
using ori::Opcode;
using ori::Operand;
using ori::RegFile;
using ori::Vec;

constexpr uint32_t kQuadLanes = 4;
/// The operand of SHFL that keeps it within each quad.
constexpr uint32_t kWithinQuad = 0x1c03;
constexpr Operand kAwakeBefore = Operand::ofReg(ori::abi::kQuadBarrier, RegFile::Barrier);
constexpr Operand kQuadPredicate = Operand::ofReg(0, RegFile::Pred);

/// The first eight are the two operands of TEX, and the last two of those also serve in between.
enum QuadSlot : uint8_t { SecondRun = 4, Spare = 6, OtherSpare, Place, KeptPredicate, Handle, QuadSlotCount };
/// The first is aligned.
constexpr uint32_t kQuadRegisters = QuadSlotCount + kQuadLanes - 1;
/// The sources need up to 13 more.
constexpr uint32_t kLeastLimit = 32;

class QuadFetchExpander {
 public:
  QuadFetchExpander(ori::Function& fn, std::vector<Instr*>& code, uint32_t firstFree, const Instr& fetch)
      : fn_(fn),
        builder_(fn, code),
        firstFree_(firstFree),
        fetch_(fetch),
        bindless_(fetch.offset == 0),
        coordinates_(fetch.uses().first(fetch.use(0).width)),
        axisCount_(coordinates_.size() - (ori::isLayered(fetch.mods) ? 1 : 0)),
        gradients_(fetch.uses().subspan(coordinates_.size(), 2 * axisCount_)),
        trailing_(gradients_.end(), fetch.uses().end() - ori::kHandleSourceCount),
        sourceCount_(coordinates_.size() + (bindless_ ? 1 : 0) + trailing_.size()),
        split_(ori::firstRunOfFetch(coordinates_.size(), sourceCount_)) {
    builder_.setLine(fetch.line);
  }

  void run() {
    wake();
    if (fn_.takesPartInCalls()) park(Opcode::STL);
    emit(Opcode::SEL, {}, scratch(KeptPredicate), {kZero, imm(1), inverted(kQuadPredicate)});
    emit(Opcode::MOV, {}, scratch(Place), {imm(kQuadLanes)});
    dismiss();
    emit(Opcode::S2R, {}, scratch(Place), {builder_.specialRegister("SR_LANEID")});
    emit(Opcode::LOP3, {}, scratch(Place),
         {scratch(Place), imm(kQuadLanes - 1), kZero, imm(ori::kLutA & ori::kLutB), kFalse});
    wake();
    if (bindless_) lendHandles();
    for (uint32_t lane = 0; lane < kQuadLanes; ++lane) {
      placeSources(lane);
      fetch();
      deliver(lane);
    }
    compare(kQuadPredicate, Mod::NE, scratch(KeptPredicate), 0);
    if (fn_.takesPartInCalls()) park(Opcode::LDL);
    dismiss();
  }

 private:
  Operand scratch(size_t slot) const { return Operand::ofReg(firstFree_ + slot, RegFile::Gpr); }
  Operand source(size_t index) const { return scratch(index < split_ ? index : SecondRun + index - split_); }
  Vec scratchRun(size_t first, size_t count) const {
    Vec run;
    while (run.size() < count) run.push(scratch(first + run.size()));
    return run;
  }

  Instr& emit(Opcode opcode, ori::Mods mods, const Vec& result, ori::Builder::Operands sources) {
    return builder_.emit(opcode, mods, {result}, sources);
  }
  Instr& compare(Operand result, Mod relation, Operand number, uint32_t constant) {
    return emit(Opcode::ISETP, {relation, Mod::U32, Mod::AND}, result, {number, imm(constant), kTrue});
  }
  void shuffle(Operand result, Operand value, uint32_t lane, Mod mode = Mod::IDX) {
    emit(Opcode::SHFL, {mode}, result, {value.plain(), imm(lane), imm(kWithinQuad)});
  }

  void drain() { emit(Opcode::DEPBAR, {Mod::LE}, {}, {imm(0), imm(0), imm((1U << target::kScoreboardCount) - 2)}); }
  void wake() {
    emit(Opcode::BMOV, {Mod::MACTIVE}, kAwakeBefore, {});
    emit(Opcode::BMOV, {Mod::PQUAD, Mod::MACTIVE}, {}, {kAwakeBefore});
  }
  void dismiss() {
    drain();
    emit(Opcode::BMOV, {Mod::MACTIVE}, {}, {kAwakeBefore});
  }

  /// An idle lane may be in another function, which needs these registers. They wait below that lane's frame.
  void park(Opcode access) {
    fn_.resources.parkedBytes = llvm::alignTo(4 * QuadSlotCount, 16);
    if (access == Opcode::STL) drain();
    for (int32_t slot = 0; slot < QuadSlotCount; ++slot) {
      Instr& move = access == Opcode::STL ? emit(access, {}, {}, {ori::stackPointer(), scratch(slot)})
                                          : emit(access, {}, scratch(slot), {ori::stackPointer()});
      move.offset = -4 * (slot + 1);
      move.flags.awaited = access == Opcode::LDL;
    }
  }

  /// The round of an idle lane is for nothing, but must name a real texture.
  void lendHandles() {
    const Operand lender = scratch(0);
    emit(Opcode::MOV, {}, scratch(Handle), {handlesOf(fetch_).front().plain()});
    emit(Opcode::MOV, {}, lender, {scratch(Place)});
    for (const uint32_t distance : {1, 2}) {
      shuffle(scratch(Spare), scratch(Handle), distance, Mod::BFLY);
      shuffle(scratch(OtherSpare), lender, distance, Mod::BFLY);
      compare(kQuadPredicate, Mod::EQ, lender, kQuadLanes);
      emit(Opcode::MOV, {}, scratch(Handle), {scratch(Spare)}).guard() = kQuadPredicate;
      emit(Opcode::MOV, {}, lender, {scratch(OtherSpare)}).guard() = kQuadPredicate;
    }
  }

  void placeSources(uint32_t lane) {
    size_t next = 0;
    for (const Operand coordinate : coordinates_) shuffle(source(next++), coordinate, lane);
    Vec axes;
    for (size_t axis = 0; axis < axisCount_; ++axis) {
      const Operand position = source(coordinates_.size() - axisCount_ + axis);
      axes.push(position);
      shuffle(scratch(Spare), gradients_[2 * axis], lane);
      shuffle(scratch(OtherSpare), gradients_[2 * axis + 1], lane);
      emit(Opcode::FSWZADD, {Mod::NDV, Mod::ZPPPZPPP}, position, {scratch(Spare), position});
      emit(Opcode::FSWZADD, {Mod::NDV, Mod::ZPZPPPPP}, position, {scratch(OtherSpare), position});
    }
    if (fetch_.mods.has(Mod::CUBE) || fetch_.mods.has(Mod::ARRAY_CUBE)) projectOnCube(axes);
    if (bindless_) shuffle(source(next++), scratch(Handle), lane);
    for (const Operand word : trailing_) shuffle(source(next++), word, lane);
  }

  void projectOnCube(const Vec& axes) {
    const Operand scale = scratch(Spare);
    emit(Opcode::FMNMX, {}, scale, {magnitude(axes[0]), magnitude(axes[1]), kFalse});
    emit(Opcode::FMNMX, {}, scale, {scale, magnitude(axes[2]), kFalse});
    emit(Opcode::MUFU, {Mod::RCP}, scale, {scale});
    for (const Operand axis : axes) emit(Opcode::FMUL, {}, axis, {axis, scale});
  }

  /// In the order in which TEX fills its registers.
  Vec channels() const {
    const std::span<const Operand> far = fetch_.defs().first(fetch_.def().width);
    Vec all(fetch_.defs().subspan(far.size(), fetch_.def(far.size()).width));
    for (const Operand channel : far) {
      if (channel.isReg()) all.push(channel);
    }
    return all;
  }
  bool reportsResidency() const { return isPredicate(fetch_.defs().back().file); }

  void fetch() {
    const size_t count = channels().size();
    const ori::Mods mods = fetch_.mods.with(sourceCount_ <= ori::kMostPairedSources ? Mod::SCR : Mod::None)
                               .with(bindless_ ? Mod::BINDLESS : Mod::None);
    builder_.emit(Opcode::TEX, mods,
                  {count > 2 ? scratchRun(2, count - 2) : Vec(kZero), scratchRun(0, std::min<size_t>(count, 2)),
                   reportsResidency() ? Vec(kQuadPredicate) : Vec()},
                  {scratchRun(0, split_), sourceCount_ > split_ ? scratchRun(SecondRun, sourceCount_ - split_) : kZero,
                   bindless_ ? Vec() : Operand::ofBank(target::kParameterBank, fetch_.offset), channelMaskOf(fetch_)});
  }

  /// The quad's first lane stood at the point itself. No later round needs the sources that the results replace.
  void deliver(uint32_t lane) {
    const Vec results = channels();
    const Operand missing = scratch(Spare);
    if (reportsResidency()) emit(Opcode::SEL, {}, missing, {kZero, imm(1), inverted(kQuadPredicate)});
    if (lane != 0) {
      for (const Operand texel : scratchRun(0, results.size())) shuffle(texel, texel, 0);
      if (reportsResidency()) shuffle(missing, missing, 0);
    }
    compare(kQuadPredicate, Mod::EQ, scratch(Place), lane);
    for (size_t index = 0; index < results.size(); ++index)
      emit(Opcode::MOV, {}, results[index].plain(), {scratch(index)}).guard() = kQuadPredicate;
    if (!reportsResidency()) return;
    const Operand verdict = fetch_.defs().back().plain();
    (verdict == kQuadPredicate ? emit(Opcode::MOV, {}, scratch(KeptPredicate), {missing})
                               : compare(verdict, Mod::NE, missing, 0))
        .guard() = kQuadPredicate;
  }

  ori::Function& fn_;
  ori::Builder builder_;
  uint32_t firstFree_;
  const Instr& fetch_;
  bool bindless_;
  std::span<Operand> coordinates_;
  size_t axisCount_;
  std::span<Operand> gradients_;
  std::span<Operand> trailing_;  ///< The offsets and the depth.
  size_t sourceCount_;
  size_t split_;
};

const Instr* firstQuadFetch(const ori::Function& fn) {
  if (!fn.mayContain(Opcode::TXD)) return nullptr;
  for (const ori::Block& block : fn.blocks) {
    for (const Instr* instr : block.instrs) {
      if (isQuadFetch(*instr)) return instr;
    }
  }
  return nullptr;
}

}  // namespace

void reserveQuadRegisters(ori::Function& fn) {
  const Instr* fetch = firstQuadFetch(fn);
  if (fetch == nullptr) return;
  if (fn.resources.registerLimit + fn.resources.collectiveRegisters < kLeastLimit) {
    // XLA looks for the first two words.
    throw CompileError(
        fetch->line,
        fmt::format("Insufficient registers: on {}, tex.grad with three axes or a depth needs a limit of at least {}",
                    fn.target->name, kLeastLimit));
  }
  // There R1 in Ori becomes the frame pointer, below which nothing is free.
  if (fn.resources.hasAlloca && fn.takesPartInCalls()) {
    throw CompileError(fetch->line,
                       "Before sm_90, tex.grad with three axes or a depth beside alloca and calls is not supported by "
                       "ptxas-ng yet");
  }
  fn.resources.registerLimit -= kQuadRegisters;
  fn.resources.collectiveRegisters += kQuadRegisters;
}

void expandQuadFetches(ori::Function& fn) {
  if (firstQuadFetch(fn) == nullptr) return;
  const uint32_t firstFree = llvm::alignTo(fn.resources.registerCount - target::kReservedRegisters, kQuadLanes);
  fn.resources.registerCount = firstFree + QuadSlotCount + target::kReservedRegisters;
  fn.resources.registerLimit += kQuadRegisters;
  for (ori::Block& block : fn.blocks) {
    for (Instr* instr : std::exchange(block.instrs, {})) {
      if (!isQuadFetch(*instr)) {
        block.instrs.push_back(instr);
        continue;
      }
      const size_t first = block.instrs.size();
      QuadFetchExpander(fn, block.instrs, firstFree, *instr).run();
      for (Instr* part : llvm::drop_begin(block.instrs, first)) part->flags.anchored = true;
    }
  }
}

}  // namespace ptxng::warp
