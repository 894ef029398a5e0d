#include "sched/graph.h"

#include <algorithm>
#include <utility>

#include "sched/accesses.h"

namespace ptxng::sched {
namespace {

using ori::Mod;
using ori::Operand;
using target::Hazard;
using target::Port;

/// The most accesses of one space that a new one is compared with.
constexpr size_t kChainLimit = 64;
constexpr size_t kSmallestRegion = 3;
constexpr uint32_t kLateReadCycles = 10;
constexpr size_t kFirstCapacity = 256;
constexpr uint32_t kFirstValueStorage = target::kFlatRegisterCount;

int64_t accessBytes(const ori::Instr& instr, const ori::Effects& effects) {
  if (instr.mods.has(Mod::N256)) return 32;
  // An atomic's width is spelled in many ways.
  if (instr.mods.has(Mod::N128) || (effects.reads != ori::kNoMemory && effects.writes != ori::kNoMemory)) return 16;
  return instr.mods.has(Mod::N64) ? 8 : 4;
}

/// These never wait for a lane, and the lanes do not change within a region, so they may pass one another.
bool worksOnTiles(const ori::Instr& instr) {
  using enum ori::Opcode;
  constexpr std::array kOpcodes = {HMMA_16,       HMMA_32,    IMMA, BMMA, DMMA, QMMA_16832,
                                   QMMA_SF_16832, OMMA_16864, MOVM, LDSM, STSM};
  return std::ranges::find(kOpcodes, instr.opcode) != kOpcodes.end();
}

/// A quick test, which nearly all instructions fail.
bool mayEndRegion(const ori::Instr& instr) {
  const ori::Effects usual = traits(instr.opcode).effects;
  return usual.control || usual.isVolatile || instr.flags.isVolatile || instr.flags.anchored ||
         instr.form == ori::Form::Masked;
}

}  // namespace

std::span<const Region> RegionFinder::split(ori::Block& block) {
  const size_t size = block.instrs.size();
  size_t start = block.phis().size();
  regions_.clear();
  if (size - start < kSmallestRegion) return {};
  for (size_t index = start; index < size; ++index) {
    const ori::Instr& instr = *block.instrs[index];
    if (index + 1 != size && !mayEndRegion(instr)) continue;
    const ori::Effects effects = ori::effectsOf(instr);
    // A clock is read in order to time the instructions around it.
    const bool timely = effects.isVolatile && !effects.mayFault && !effects.convergent;
    if (!effects.control && !timely && index + 1 != size) continue;
    const size_t count = index + 1 - start;
    if (count >= kSmallestRegion) append(regions_, {{&block.instrs[start], count}});
    start = index + 1;
  }
  return regions_;
}

DependenceGraph::DependenceGraph(const ori::Function& fn)
    : model_(fn.target->timing()),
      edges_(kFirstCapacity),
      storage_(kFirstValueStorage + (fn.stage < ori::Stage::Allocated ? fn.values.size() : 0)),
      readers_(kFirstCapacity),
      sharesWith_(storage_.size() - kFirstValueStorage) {}

void DependenceGraph::preferSharing(ori::ValueId later, ori::ValueId earlier) { sharesWith_[later] = earlier; }

bool DependenceGraph::isOf(const Region& region) const {
  return std::ranges::equal(region.instrs, std::span(nodes_).first(size_), {}, {}, &Node::instr);
}

[[gnu::flatten]] void DependenceGraph::build(const Region& region) {
  firstWriter_ += std::exchange(size_, region.instrs.size());
  firstReader_ += std::exchange(readerCount_, 0);
  if (nodes_.size() < size_) nodes_.resize(size_);
  edgeCount_ = 1;
  lastVolatile_ = lastConvergent_ = kNoNode;
  for (MemoryChain& chain : chains_) {
    chain.fence = kNoNode;
    chain.loads.clear();
    chain.stores.clear();
  }
  for (current_ = 0; current_ < size(); ++current_) {
    // No node has two edges from one other.
    if (edgeCount_ + current_ > edges_.size()) edges_.resize(size_t{edgeCount_} * 3 / 2 + size_);
    Node& node = nodes_[current_];
    node.instr = region.instrs[current_];
    node.timing = timingOf(model_, *node.instr);
    node.firstIn = firstEdge_ = edgeCount_;
    node.firstOut = node.height = 0;
    node.leadsToLoad = false;
    if (const ori::Effects effects = ori::effectsOf(*node.instr); !effects.pure()) addEffectEdges(*node.instr, effects);
    addDataEdges(node);
    node.inCount = edgeCount_ - node.firstIn;
  }
  computeHeights();
}

DependenceGraph::Storage& DependenceGraph::storageOf(const Operand& slot) {
  return storage_[slot.isValue() ? kFirstValueStorage + slot.bits
                                 : target::flatRegister(machineFile(slot.file), slot.bits)];
}

void DependenceGraph::addEdge(uint32_t from, uint32_t latency) {
  if (from >= current_) return;
  uint32_t& latest = nodes_[from].firstOut;
  if (latest >= firstEdge_) {
    edges_[latest].latency = std::max(edges_[latest].latency, latency);
    return;
  }
  const uint32_t fresh = edgeCount_++;
  edges_[fresh] = {from, current_, latency, std::exchange(latest, fresh)};
}

void DependenceGraph::followWriter(const Storage& storage, Hazard hazard, const Operand& slot, Port port) {
  const uint32_t writer = writerOf(storage);
  if (writer >= current_) return;
  const target::Timing& timing = nodes_[writer].timing;
  const uint32_t distance = model_.distances.between(hazard, machineFile(slot.file), storage.port, port);
  addEdge(writer, ori::pick<uint32_t>(timing.scoreboarded, timing.expectedLatency, distance));
}

void DependenceGraph::followReaders(const Storage& storage, bool sameRegister) {
  for (uint32_t link = storage.readers; link >= firstReader_;) {
    const Reader reader = readers_[link - firstReader_];
    addEdge(reader.node, sameRegister && nodes_[reader.node].timing.scoreboarded ? kLateReadCycles : 1);
    link = reader.next;
  }
}

void DependenceGraph::addDataEdges(const Node& node) {
  const ori::Instr& instr = *node.instr;
  if (readerCount_ + instr.inputs().size() > readers_.size())
    readers_.resize(2 * (readerCount_ + instr.inputs().size()));
  forEachSource(instr, node.timing, [&](const Operand& slot, Port port) {
    if (!namesStorage(slot)) return;
    Storage& storage = storageOf(slot);
    followWriter(storage, Hazard::ReadAfterWrite, slot, port);
    readers_[readerCount_] = {current_, std::exchange(storage.readers, firstReader_ + readerCount_)};
    ++readerCount_;
  });
  const auto takeRegisterOf = [this](const Operand& slot) {
    Storage& storage = storageOf(slot);
    followReaders(storage, false);
    storage.readers = 0;
  };
  for (const Operand& tied : instr.tied()) {
    if (tied.isValue()) takeRegisterOf(tied);
  }
  forEachWrite(instr, node.timing, [&](const Operand& slot, Port port) {
    Storage& storage = storageOf(slot);
    if (slot.isReg()) {
      followWriter(storage, Hazard::WriteAfterWrite, slot, port);
      followReaders(storage, true);
    } else if (const ori::ValueId earlier = sharesWith_[slot.value()]; earlier.valid()) {
      takeRegisterOf(Operand::ofValue(earlier, slot.file));
    }
    storage = {firstWriter_ + current_, 0, port};
  });
}

void DependenceGraph::addEffectEdges(const ori::Instr& instr, const ori::Effects& effects) {
  if (effects.isVolatile || effects.orders) addEdge(std::exchange(lastVolatile_, current_), 1);
  if ((effects.convergent && !worksOnTiles(instr)) || effects.orders)
    addEdge(std::exchange(lastConvergent_, current_), 1);
  if (effects.orders) {
    for (MemoryChain& chain : chains_) closeChain(chain);
    return;
  }
  const uint32_t spaces = effects.reads | effects.writes;
  if (spaces == ori::kNoMemory) return;
  MemoryAccess access = describeAccess(instr);
  access.end = access.begin + accessBytes(instr, effects);
  // The lanes of a warp-wide access pass data to one another, so its offset says nothing of what it reaches.
  if (instr.flags.aligned) {
    access.begin = INT32_MIN;
    access.end = INT32_MAX;
  }
  for (size_t space = 0; space < chains_.size(); ++space) {
    if ((spaces >> space & 1) != 0) addMemoryEdges(chains_[space], access, (effects.writes >> space & 1) != 0);
  }
}

DependenceGraph::MemoryAccess DependenceGraph::describeAccess(const ori::Instr& instr) {
  // A generic and a windowed address of the same bits are different places, so the opcode's spaces are in the base.
  const ori::Effects plain = ori::traits(instr.opcode).effects;
  const uint64_t spaces = plain.reads | plain.writes;
  MemoryAccess access = {current_, instr.flags.spill, {}, instr.offset, 0};
  for (size_t word = 0; word < std::min<size_t>(instr.use(0).width, 2); ++word) {
    const Operand& slot = instr.use(word);
    const uint64_t version = slot.isReg() && writerOf(storageOf(slot)) < current_ ? writerOf(storageOf(slot)) + 1 : 0;
    const uint64_t kind = static_cast<uint64_t>(slot.kind) << 3 | static_cast<uint64_t>(slot.file);
    (word == 0 ? access.base.first : access.base.second) = spaces << 61 | kind << 48 | version << 16 | slot.bits;
  }
  return access;
}

void DependenceGraph::addMemoryEdges(MemoryChain& chain, const MemoryAccess& access, bool writes) {
  if (writes && chain.loads.size() + chain.stores.size() >= kChainLimit) {
    closeChain(chain);
    return;
  }
  const auto follow = [&](const std::vector<MemoryAccess>& earlier) {
    for (const MemoryAccess& other : earlier) {
      const bool apart = other.base == access.base && (other.end <= access.begin || access.end <= other.begin);
      if (!apart && other.spill == access.spill) addEdge(other.node, 1);
    }
  };
  addEdge(chain.fence, 1);
  follow(chain.stores);
  if (writes) follow(chain.loads);
  (writes ? chain.stores : chain.loads).push_back(access);
}

void DependenceGraph::closeChain(MemoryChain& chain) {
  addEdge(std::exchange(chain.fence, current_), 1);
  for (const MemoryAccess& access : chain.loads) addEdge(access.node, 1);
  for (const MemoryAccess& access : chain.stores) addEdge(access.node, 1);
  chain.loads.clear();
  chain.stores.clear();
}

void DependenceGraph::computeHeights() {
  height_ = 0;
  for (uint32_t index = size(); index-- > 0;) {
    Node& node = nodes_[index];
    if (node.timing.scoreboarded && node.instr->defCount != 0) {
      // Its reader may be in a later region.
      node.height = std::max<uint32_t>(node.height, node.timing.expectedLatency);
      node.leadsToLoad |= node.timing.port == Port::Memory || isSlowLoad(*node.instr, node.timing);
    }
    height_ = std::max(height_, node.height);
    for (const Edge& edge : incoming(node)) {
      Node& earlier = nodes_[edge.from];
      earlier.height = std::max(earlier.height, node.height + edge.latency);
      earlier.leadsToLoad |= node.leadsToLoad;
    }
  }
}

}  // namespace ptxng::sched
