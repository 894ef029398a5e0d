#include "driver/twins.h"

#include <array>
#include <cstring>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

namespace ptxng::driver {
namespace {

/// Twins usually stand near each other, so all are forgotten once they have this size, which is about a megabyte.
constexpr size_t kMostRememberedValues = 100'000;
constexpr size_t kFamilyOverhead = 64;

uint32_t lengthOf(const ptx::Function& function) { return function.endLine - function.line; }

// Each record is taken apart by a structured binding, so a new member does not compile until it is dealt with here.

/// Whether it calls nothing, and lowering has left nothing in the lists that the digest leaves out.
bool mayHaveTwin(const ori::Function& fn) {
  const auto& [words, length, lines, jumpTables, indirectBranches, relocations, frameRules, serviceCalls,
               sparseProducts, exits, canaryTraps, spills, warpOperations, warpMasks, warpWide, mbarrierAccesses,
               addedWaits] = fn.code;
  const auto& [line, inlinedCalls, frameSteps, frameTop, variables, markedBlocks] = fn.debug;
  const auto allEmpty = [](const auto&... lists) { return (lists.empty() && ...); };
  return !fn.takesPartInCalls() && !fn.keptLiveness && allEmpty(inlinedCalls, frameSteps, variables, markedBlocks) &&
         allEmpty(words, lines, jumpTables, indirectBranches, relocations, frameRules, serviceCalls, exits, canaryTraps,
                  spills, warpOperations, warpMasks, warpWide, mbarrierAccesses, addedWaits);
}

/// Digests all that the phases can see of a lowered function but its name and where it starts in the file. The options
/// and resources are left to their `==`.
class Digester {
 public:
  explicit Digester(const ori::Function& fn) : firstLine_(fn.debug.line) {
    const auto& [name, target, options, stage, isKernel, blocks, values, jumpTables, resources, chores, keptLiveness,
                 code, debug] = static_cast<const ori::FunctionState&>(fn);
    add(target->sm, stage, isKernel, blocks.size(), values.size(), jumpTables.size(), chores, fn.opcodes());
    add(code.length, code.sparseProducts, debug.frameTop);
    for (const auto& [def, file, uniform] : values) add(file, uniform, def != nullptr);
    for (const auto& [bankOffset, successors] : jumpTables) {
      add(bankOffset, successors.size());
      for (const uint32_t successor : successors) add(successor);
    }
    for (const ori::Block& block : blocks) addBlock(block);
  }

  llvm::BLAKE3Result<> finish() && {
    flush();
    return hasher_.final();
  }

 private:
  void addBlock(const ori::Block& block) {
    const auto& [instrs, preds, succs, position, keepRolled, cold, converged, trips, runs, lastFoundPred] = block;
    add(instrs.size(), preds.size(), succs.size(), position, keepRolled, cold, converged, trips, runs);
    for (const ori::BlockId pred : preds) add(pred);
    for (const ori::BlockId succ : succs) add(succ);
    for (const ori::Instr* instr : instrs) {
      const auto& [opcode, form, flags, defCount, tiedCount, control, useCount, offset, line, mods, slots] = *instr;
      add(opcode, form, defCount, tiedCount, useCount, offset, line == 0 ? 0 : line - firstLine_ + 1, mods);
      if (flags != ori::InstrFlags() || control != mercury::Control()) addRare(*instr);
      add('.');
      for (const ori::Operand slot : std::span(slots, &instr->guard() + 1)) add(slot);
    }
  }

  void addRare(const ori::Instr& instr) {
    const auto [contractible, isVolatile, spill, awaited, aligned, anchored] = instr.flags;
    const auto [stall, yield, writeScoreboard, readScoreboard, waitMask] = instr.control;
    add('+', contractible, isVolatile, spill, awaited, aligned, anchored);
    add(stall, yield, writeScoreboard, readScoreboard, waitMask);
  }

  template <typename... Parts>
  void add(Parts... parts) {
    static_assert((std::is_trivially_copyable_v<Parts> && ...) && !(std::is_pointer_v<Parts> || ...));
    if (size_ + (sizeof parts + ...) > pending_.size()) flush();
    uint8_t* end = &pending_[size_];
    size_ += (sizeof parts + ...);
    (std::memcpy(std::exchange(end, end + sizeof parts), &parts, sizeof parts), ...);
  }

  void flush() { hasher_.update(llvm::ArrayRef(pending_.data(), std::exchange(size_, 0))); }

  uint32_t firstLine_;
  llvm::BLAKE3 hasher_;
  /// The hash is several times faster on many kilobytes at once.
  std::array<uint8_t, 64 << 10> pending_;
  size_t size_ = 0;
};

}  // namespace

struct Twins::Family {
  ori::CodeOptions options;
  ori::Resources given;
  std::mutex compiling;
  struct Finished {
    ori::MachineCode code;
    ori::Resources resources;
    ori::Function::Opcodes opcodes;
    uint32_t firstLine;
  };
  std::optional<Finished> finished;
};

Twins::Twins(const ptx::Module& module, const phases::Options& options) : module_(module), options_(options) {
  if (!options.treatsAllAlike()) return;
  for (const ptx::Function& function : module.functions) {
    if (function.isKernel && function.defined) ++lengths_[lengthOf(function)];
  }
}

std::shared_ptr<Twins::Family> Twins::familyOf(const ori::Function& fn) {
  if (!mayHaveTwin(fn)) return std::make_shared<Family>();
  const Digest digest = Digester(fn).finish();
  const std::lock_guard lock(mutex_);
  const auto found = families_.find(digest);
  if (found != families_.end() && found->second->options == fn.options && found->second->given == fn.resources)
    return found->second;
  rememberedValues_ += fn.values.size() + kFamilyOverhead;
  if (rememberedValues_ > kMostRememberedValues) {
    families_.clear();
    rememberedValues_ = fn.values.size();
  }
  const auto family = std::make_shared<Family>();
  family->options = fn.options;
  family->given = fn.resources;
  return families_[digest] = family;
}

ori::Function Twins::compile(ptx::FunctionId kernel, llvm::function_ref<ori::Function()> lower,
                             phases::Report& report) {
  if (lengths_.lookup(lengthOf(module_.functions[kernel])) < 2) return compileFunction(lower, options_, report);
  std::optional<ori::Function> lowered = lower();
  const std::shared_ptr<Family> family = familyOf(*lowered);
  // Waiting for a twin takes no longer than doing its work again.
  const std::lock_guard lock(family->compiling);
  if (const std::optional<Family::Finished>& twin = family->finished) {
    ++report.twins;
    lowered->blocks = {};
    lowered->stage = ori::Stage::Encoded;
    lowered->code = twin->code;
    lowered->resources = twin->resources;
    lowered->addOpcodes(twin->opcodes);
    const auto shift = [&](uint32_t& line) { line += line == 0 ? 0 : lowered->debug.line - twin->firstLine; };
    for (uint32_t& line : lowered->code.lines) shift(line);
    for (auto& [cause, line, productLine] : lowered->code.addedWaits) {
      shift(line);
      shift(productLine);
    }
    return std::move(*lowered);
  }
  // The search above -O3 lowers it again for each trial.
  ori::Function fn = compileFunction([&] { return lowered ? *std::exchange(lowered, {}) : lower(); }, options_, report);
  family->finished = {fn.code, fn.resources, fn.opcodes(), fn.debug.line};
  return fn;
}

}  // namespace ptxng::driver
