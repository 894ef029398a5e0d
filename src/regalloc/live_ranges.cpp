// Builds the webs of a function in one forward walk, before any is merged.
#include <algorithm>

#include "analysis/frequencies.h"
#include "analysis/liveness.h"
#include "regalloc/webs.h"

namespace ptxng::regalloc {

using ori::BlockId;
using ori::Instr;
using ori::Operand;
using ori::RegFile;
using ori::ValueId;

class WebBuilder {
 public:
  WebBuilder(const ori::Function& fn, const analysis::Loops& loops, Webs& out)
      : fn_(fn), loops_(loops), out_(out), webs_(out.webs_), contents_(fn.values.size()) {}

  std::vector<Webs::Affinity> run() {
    webs_.reserve(fn_.values.size() + fn_.values.size() / 2);
    webs_.resize(fn_.values.size());
    for (size_t index = 0; index < webs_.size(); ++index) {
      webs_[WebId(index)].leader = WebId(index);
      webs_[WebId(index)].file = fn_.values[ValueId(index)].file;
      contents_[ValueId(index)] = ValueId(index);
    }
    if (analysis::hasProfile(fn_)) measured_ = analysis::estimateFrequencies(fn_);
    const std::shared_ptr<const analysis::Liveness> liveness = analysis::takeLiveness(fn_);
    for (size_t index = 0; index < fn_.blocks.size(); ++index) addBlock(BlockId(index), *liveness);
    out_.starts_.push_back(position_);
    return std::move(affinities_);
  }

 private:
  /// Among equally hot affinities, the later kinds go first.
  enum class Kind : uint8_t { Copy, Run, Phi, Tied, Count };
  /// For copies that could not be emitted, or only through memory.
  static constexpr uint32_t kMandatory = ~0U;

  void addBlock(BlockId id, const analysis::Liveness& liveness) {
    block_ = id;
    const ori::Block& block = fn_.blocks[id];
    out_.starts_.push_back(position_);
    for (const ValueId value : liveness.liveIn(id)) hold(WebId(value.index()), position_, contents_[value]);
    const std::span<Instr* const> phis = block.phis();
    for (const Instr* phi : phis) addPhi(*phi);
    position_ += 2;
    out_.frequencies_.add(block.cold               ? 1
                          : measured_.contains(id) ? static_cast<uint32_t>(measured_[id])
                                                   : analysis::kEntryRuns << 3 * std::min(loops_.depth(id), 6U));
    out_.work_ += uint64_t{out_.frequencies_[id]} * (block.instrs.size() - phis.size());
    for (const Instr* instr : std::span(block.instrs).subspan(phis.size())) {
      addSources(*instr);
      addResults(*instr);
      position_ += 2;
    }
    for (const ValueId value : liveness.liveOut(id)) webs_[WebId(value.index())].segments.back().end = position_;
  }

  void addPhi(const Instr& phi) {
    if (!phi.def().isValue()) return;
    const WebId result = Webs::of(phi.def());
    hold(result, position_, phi.def().value());
    for (size_t edge = 0; edge < phi.useCount; ++edge) {
      const BlockId pred = fn_.blocks[block_].preds[edge];
      const bool unwritable = isUniform(phi.def().file) && !fn_.blocks[pred].converged;
      prefer(result, phi.use(edge),
             unwritable ? kMandatory - 1 : std::min(priority(pred, Kind::Phi), priority(block_, Kind::Phi)));
    }
  }

  void addSources(const Instr& instr) {
    std::array<WebId, 3> triple;
    size_t scalars = 0;
    forEachOperand(instr.uses(), [&](std::span<Operand> run) {
      if (run.size() == 1) {
        keepUntil(run[0], position_ + 1);
        if (run[0].isValue() && run[0].file == RegFile::Gpr && scalars++ < triple.size())
          triple[scalars - 1] = Webs::of(run[0]);
      } else if (isInPlace(run)) {
        for (const Operand slot : run) keepUntil(slot, position_ + 1);
      } else if (std::ranges::any_of(run, &Operand::isValue)) {
        gather(run);
      }
    });
    if (scalars == triple.size()) out_.triples_.push_back(triple);
    keepUntil(instr.guard(), position_ + 1);
    if (instr.form == ori::Form::Masked) keepUntil(instr.uses().back(), position_ + 2);
  }

  /// Whether the definition of these values already puts them where the run needs them.
  bool isInPlace(std::span<const Operand> run) const {
    if (!std::ranges::all_of(run, &Operand::isValue)) return false;
    const Web& first = webs_[Webs::of(run[0])];
    if (!first.bundle.valid() || first.offset % alignmentOfRun(run.size()) != 0) return false;
    const std::span<const WebId> members = out_.members(first.bundle).subspan(first.offset);
    return members.size() >= run.size() && std::ranges::equal(run, members.first(run.size()), {}, Webs::of);
  }

  /// Reads the run from a bundle of stand-ins, each of which would like to be its source.
  void gather(std::span<Operand> run) {
    const RegFile file = std::ranges::find_if(run, &Operand::isValue)->file;
    const bool mandatory = file == kSlotFile || (isUniform(file) && !fn_.blocks[block_].converged);
    const BundleId bundle = newBundle();
    for (Operand& slot : run) {
      const WebId standIn = newWeb(file);
      enrol(standIn, bundle);
      demand(standIn, slot.plain(), &slot, mandatory ? kMandatory : priority(block_, Kind::Run));
    }
  }

  void addResults(const Instr& instr) {
    if (instr.is(ori::Opcode::MOV) && !instr.isGuarded() && instr.def().isValue() && instr.use(0).isValue() &&
        !instr.use(0).hasModifiers() && instr.use(0).file == instr.def().file) {
      contents_[instr.def().value()] = contents_[instr.use(0).value()];
      prefer(Webs::of(instr.def()), instr.use(0), priority(block_, Kind::Copy));
    }
    if (instr.defCount == 1 && instr.tiedCount == 0 && instr.def().isValue()) {
      hold(Webs::of(instr.def()), position_ + 1, contentOf(instr.def()));
      return;
    }
    forEachOperand(instr.defs(), [&](std::span<Operand> run) {
      const auto named = std::ranges::find_if(run, &Operand::isValue);
      if (named == run.end()) return;
      const BundleId bundle = run.size() > 1 ? newBundle() : BundleId();
      for (Operand& slot : run) {
        const WebId web = slot.isValue() ? Webs::of(slot) : newWeb(named->file);
        if (bundle.valid()) enrol(web, bundle);
        if (!slot.isValue()) {
          out_.demands_.push_back({position_, web, Operand(), &slot});
        } else if (instr.tiedCount > 0 && !instr.tied()[&slot - instr.slots].isUndef()) {
          demand(web, instr.tied()[&slot - instr.slots].plain(), nullptr, priority(block_, Kind::Tied));
        }
        hold(web, position_ + 1, contentOf(slot));
      }
    });
  }

  void demand(WebId web, Operand source, Operand* slot, uint32_t priority) {
    keepUntil(source, position_);
    hold(web, position_, contentOf(source));
    prefer(web, source, priority);
    append(out_.demands_, {position_, web, source, slot});
  }

  ValueId contentOf(Operand slot) const { return slot.isValue() ? contents_[slot.value()] : ValueId(); }

  void hold(WebId web, Position position, ValueId content) {
    auto& segments = webs_[web].segments;
    if (!segments.empty() && segments.back().end == position && segments.back().content == content) {
      ++segments.back().end;
    } else {
      segments.push_back({position, position + 1, content});
    }
  }

  void keepUntil(Operand source, Position end) {
    if (!source.isValue()) return;
    Segment& last = webs_[Webs::of(source)].segments.back();
    last.end = std::max(last.end, end);
  }

  uint32_t priority(BlockId block, Kind kind) const {
    const uint32_t heat = fn_.blocks[block].cold ? 0 : 1 + loops_.depth(block);
    return heat * static_cast<uint32_t>(Kind::Count) + static_cast<uint32_t>(kind);
  }

  void prefer(WebId web, Operand source, uint32_t priority) {
    if (source.isValue() && source.file == webs_[web].file) append(affinities_, {Webs::of(source), web, priority});
  }

  WebId newWeb(RegFile file) {
    const WebId web = webs_.add({});
    webs_[web].leader = web;
    webs_[web].file = file;
    return web;
  }

  BundleId newBundle() { return out_.bundles_.add({static_cast<uint32_t>(out_.members_.size()), 0}); }

  void enrol(WebId web, BundleId bundle) {
    webs_[web].bundle = bundle;
    webs_[web].offset = static_cast<uint8_t>(out_.bundles_[bundle].width++);
    out_.members_.push_back(web);
  }

  const ori::Function& fn_;
  const analysis::Loops& loops_;
  IdMap<BlockId, uint64_t> measured_;
  Webs& out_;
  IdMap<WebId, Web>& webs_;
  /// The value that each is a copy of, or itself.
  IdMap<ValueId, ValueId> contents_;
  std::vector<Webs::Affinity> affinities_;
  BlockId block_;
  Position position_ = 0;
};

Webs::Webs(const ori::Function& fn, const analysis::Loops& loops) {
  std::vector<Affinity> affinities = WebBuilder(fn, loops, *this).run();
  coalesce(affinities);
}

uint32_t Webs::pressure(RegFile file) const {
  std::vector<int32_t> changes(positionCount() + 1);
  for (const Web& web : webs_) {
    if (web.file != file) continue;
    for (const Segment& segment : web.segments) {
      ++changes[segment.start];
      --changes[segment.end];
    }
  }
  int32_t live = 0;
  int32_t peak = 0;
  for (const int32_t change : changes) peak = std::max(peak, live += change);
  return peak;
}

}  // namespace ptxng::regalloc
