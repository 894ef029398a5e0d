// Local memory: finding the generic accesses that go there, and keeping it in registers.
#include <llvm/ADT/STLExtras.h>

#include <algorithm>

#include "opt/accesses.h"
#include "opt/evaluate.h"
#include "opt/passes.h"

namespace ptxng::opt {
namespace {

using ori::BlockId;
using ori::Instr;
using ori::Mod;
using ori::Opcode;
using ori::Operand;

constexpr uint32_t kWordBytes = 4;
/// A larger frame would only come back as spills.
constexpr uint32_t kMostPromotedWords = 160;
constexpr size_t kMostPhisPerInstruction = 16;
constexpr uint32_t kLongestAddressChain = 6;

bool isLocalWindow(const ori::Function& fn, const Operand* pair) {
  const Instr* load = fn.defOf(pair[0]);
  return load != nullptr && load->is(Opcode::LDC) && defines(*load, pair) && load->use(0).is(target::kParameterBank) &&
         load->use(1).is(0) && load->offset == static_cast<int32_t>(fn.target->constants.localWindow);
}

/// Adds to `terms` what a generic address adds to the start of the local window, if it is such a sum.
bool findLocalTerms(const ori::Function& fn, const Operand* pair, uint32_t depth, ori::Vec& terms) {
  if (pair[0].negate) return false;
  if (isLocalWindow(fn, pair)) return true;
  const Instr* sum = fn.defOf(pair[0]);
  if (sum == nullptr || depth == 0 || sum->opcode != Opcode::IADD3 || sum->form != ori::Form::Int64 ||
      !defines(*sum, pair))
    return false;
  for (const size_t slot : {2, 0}) {
    if (!findLocalTerms(fn, &sum->use(slot), depth - 1, terms)) continue;
    terms.push(sum->use(2 - slot));
    return true;
  }
  return false;
}

bool readsStackPointer(std::span<const Operand> slots) {
  return std::ranges::find(slots, ori::stackPointer(), &Operand::plain) != slots.end();
}

bool frameIsPrivate(const ori::Function& fn) {
  return fn.resources.frameBytes != 0 && !fn.mayContain(Opcode::CALL) && !fn.resources.hasAlloca &&
         !fn.resources.needsCallerStack;
}

class Promoter {
 public:
  explicit Promoter(ori::Function& fn)
      : fn_(fn), variables_((fn.resources.frameBytes + kWordBytes - 1) / kWordBytes, kUnused), builder_(fn, code_) {}

  /// Whether the frame is reached only by plain accesses at constant offsets, and is small enough.
  bool findVariables() {
    size_t instrCount = 0;
    size_t edgeCount = 0;
    for (const ori::Block& block : fn_.blocks) {
      instrCount += block.instrs.size();
      edgeCount += block.preds.size();
      for (Instr* instr : block.instrs) {
        if (!readsStackPointer(instr->inputs())) continue;
        const std::optional<PlainAccess> access = asPlainAccess(*instr);
        if (!access || access->space != ori::kLocal || readsStackPointer(instr->uses().subspan(1))) return false;
        if (access->begin() < 0 || access->begin() % access->bytes != 0 || access->end() > fn_.resources.frameBytes)
          return false;
        for (int64_t byte = access->begin(); byte < access->end(); byte += kWordBytes) {
          if (variables_[byte / kWordBytes] == kUnused) variables_[byte / kWordBytes] = count_++;
        }
      }
    }
    return count_ <= std::min(kMostPromotedWords, fn_.resources.registerLimit) &&
           edgeCount * count_ <= kMostPhisPerInstruction * instrCount;
  }

  /// Every join gets a phi for every word; nearly all turn out to be needless.
  void rewrite() {
    IdMap<BlockId, std::vector<Operand>> atEnd(fn_.blocks.size());
    for (size_t index = 0; index < fn_.blocks.size(); ++index) {
      ori::Block& block = fn_.blocks[BlockId(index)];
      std::vector<Operand>& words = atEnd[BlockId(index)];
      code_.clear();
      words = block.preds.size() == 1 ? atEnd[block.preds.front()] : std::vector(count_, ori::kZero);
      for (size_t variable = 0; variable < count_ && block.preds.size() > 1; ++variable) {
        words[variable] = code_.emplace_back(fn_.newPhi(ori::RegFile::Gpr, block.preds.size()))->def();
      }
      for (Instr* instr : block.instrs) {
        builder_.setLine(instr->line);
        if (readsStackPointer(instr->uses())) {
          replace(*asPlainAccess(*instr), words);
        } else {
          code_.push_back(instr);
        }
      }
      block.instrs = code_;
    }
    for (const ori::Block& block : fn_.blocks) {
      for (size_t edge = 0; edge < block.preds.size() && block.preds.size() > 1; ++edge) {
        for (const auto [phi, word] : llvm::zip(block.instrs, atEnd[block.preds[edge]])) phi->use(edge) = word;
      }
    }
  }

 private:
  static constexpr uint32_t kUnused = ~0U;

  void replace(const PlainAccess& access, std::span<Operand> words) {
    const uint32_t firstByte = access.begin() % kWordBytes;
    for (size_t slot = 0; slot < access.data().size(); ++slot) {
      Operand& word = words[variables_[access.begin() / kWordBytes + slot]];
      const Operand data = access.data()[slot].plain();
      if (access.bytes >= kWordBytes && access.stores) {
        word = data.isUndef() ? ori::kZero : data;
      } else if (access.stores) {
        const uint32_t field = (access.bytes == 1 ? 0xfU : 0xffU) << 4 * firstByte;
        word = builder_.permute(word, data, (0x3210 & ~field) | (0x54U << 4 * firstByte & field));
      } else if (access.bytes >= kWordBytes) {
        builder_.emit(Opcode::MOV, {}, {data}, {word});
      } else {
        const bool isSigned = access.instr->mods.has(Mod::S8) || access.instr->mods.has(Mod::S16);
        const uint32_t filler = isSigned ? 8 | (firstByte + access.bytes - 1) : 4;
        const uint32_t second = access.bytes == 2 ? firstByte + 1 : filler;
        builder_.emit(Opcode::PRMT, {}, {data},
                      {word, ori::imm(firstByte | second << 4 | filler * 0x1100), ori::kZero});
      }
    }
  }

  ori::Function& fn_;
  std::vector<uint32_t> variables_;  ///< For each word of the frame.
  uint32_t count_ = 0;
  std::vector<Instr*> code_;
  ori::Builder builder_;
};

}  // namespace

void narrowLocalAccesses(ori::Function& fn) {
  if (fn.resources.frameBytes == 0 || (!fn.mayContain(Opcode::LD) && !fn.mayContain(Opcode::ST))) return;
  bool changed = false;
  std::vector<Instr*> code;
  ori::Builder builder(fn, code);
  for (ori::Block& block : fn.blocks) {
    code.clear();
    for (Instr* instr : block.instrs) {
      const std::optional<PlainAccess> access = asPlainAccess(*instr);
      ori::Vec terms;
      if (access && access->space == ori::kAnyMemory &&
          findLocalTerms(fn, access->base().data(), kLongestAddressChain, terms)) {
        builder.setLine(instr->line);
        Operand address = ori::kZero;
        for (const Operand term : terms) address = builder.add(address, term);
        const int32_t offset = instr->offset;
        builder.rewrite(*instr, access->stores ? Opcode::STL : Opcode::LDL, instr->mods.without(Mod::E),
                        {address, access->stores ? ori::Vec(access->data()) : ori::Vec()});
        instr->offset = offset;
        changed = true;
      }
      code.push_back(instr);
    }
    block.instrs = code;
  }
  if (changed) simplify(fn);
}

void dropUnusedFrame(ori::Function& fn) {
  const auto usesFrame = [](const ori::Block& block) {
    return std::ranges::any_of(block.instrs, [](const Instr* instr) { return readsStackPointer(instr->inputs()); });
  };
  if (frameIsPrivate(fn) && std::ranges::none_of(fn.blocks, usesFrame)) fn.resources.frameBytes = 0;
}

void promoteLocals(ori::Function& fn) {
  if (!frameIsPrivate(fn)) return;
  // Unrolling may have shown where more generic addresses lead.
  narrowLocalAccesses(fn);
  foldAddresses(fn);
  Promoter promoter(fn);
  if (!promoter.findVariables()) return;
  promoter.rewrite();
  fn.resources.frameBytes = 0;
  forwardCopies(fn);
  removeRedundantPhis(fn);
  simplify(fn);
  // What went through memory can now be seen.
  foldAddresses(fn);
  selectInstructions(fn);
  fn.chores.simplify = true;
}

}  // namespace ptxng::opt
