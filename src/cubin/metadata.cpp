#include "cubin/metadata.h"

#include <llvm/ADT/SetVector.h>

#include <algorithm>
#include <initializer_list>

#include "cubin/byte_writer.h"
#include "cubin/generation.h"
#include "cubin/tensor_memory.h"
#include "support/diagnostics.h"

namespace ptxng::cubin {
namespace {

/// The toolkit whose output ours matches, 13.0. nvlink refuses a number above its own.
constexpr uint32_t kToolkitVersion = 130;
constexpr uint16_t kIsaVersion = 0x101;
constexpr uint32_t kNoteVersion = 2;
/// A record's length is 16 bits. An even count keeps pairs together when a list is split.
constexpr size_t kMostRecordWords = 0x3ffe;

class RecordWriter {
 public:
  void flag(AttributeCode code) { head(AttributeFormat::None, code, 0); }
  void byte(AttributeCode code, uint8_t value) { head(AttributeFormat::Byte, code, value); }
  void half(AttributeCode code, uint16_t value) { head(AttributeFormat::Half, code, value); }
  void words(AttributeCode code, std::initializer_list<uint32_t> values) { list(code, values); }
  /// Writes nothing for an empty list, and several records for a long one.
  void list(AttributeCode code, std::span<const uint32_t> values) {
    while (!values.empty()) {
      const size_t count = std::min(values.size(), kMostRecordWords);
      head(AttributeFormat::Words, code, count * 4);
      for (const uint32_t value : values.first(count)) out_.put<uint32_t>(value);
      values = values.subspan(count);
    }
  }
  std::vector<uint8_t> take() && { return std::move(out_).take(); }

 private:
  void head(AttributeFormat format, AttributeCode code, uint16_t value) {
    out_.put<AttributeFormat>(format);
    out_.put<AttributeCode>(code);
    out_.put<uint16_t>(value);
  }

  ByteWriter out_;
};

std::vector<uint8_t> note(uint32_t type, ByteWriter body) {
  constexpr std::string_view kOwner = "NVIDIA Corp";
  body.padTo(4);
  ByteWriter out;
  out.put<uint32_t>(kOwner.size() + 1);
  out.put<uint32_t>(body.size());
  out.put<uint32_t>(type);
  out.putString(kOwner);
  out.putBytes(std::move(body).take());
  return std::move(out).take();
}

void writeParameters(RecordWriter& out, const KernelDescription& kernel, std::span<const uint32_t> handleSymbols) {
  size_t names = handleSymbols.size();
  constexpr uint32_t kInParameterBank = 0x1f000;
  for (uint32_t ordinal = kernel.parameters.size(); ordinal-- > 0;) {
    const auto& [offset, size, space, log2Alignment] = kernel.parameters[ordinal];
    const uint32_t position = offset << 16 | ordinal;
    const bool isName = names != 0 && kernel.handles.parameters[names - 1].ordinal == ordinal;
    const uint32_t symbol = isName ? handleSymbols[--names] : 0;
    if (kernel.parameterBytes > kSmallParameterBytes) {
      out.words(AttributeCode::LargeParameter, {symbol, position, size | log2Alignment << 16 | space << 24});
    } else {
      out.words(AttributeCode::Parameter,
                {symbol, position, size << 18 | kInParameterBank | space << 8 | log2Alignment});
    }
  }
}

void writeMbarriers(RecordWriter& out, const KernelCode& machine) {
  if (machine.mbarrierAccesses.empty()) return;
  constexpr uint32_t kUnscaledIndex = 1;
  constexpr uint32_t kUnknown = 0xffff;
  std::vector<uint32_t> words;
  std::vector<uint32_t> registers;
  uint32_t initializations = 0;
  for (const MbarrierAccess& access : machine.mbarrierAccesses) {
    words.insert(words.end(),
                 {access.address, access.reg, static_cast<uint32_t>(access.offset),
                  static_cast<uint32_t>(access.use) | kUnscaledIndex << 8 | uint32_t{access.uniformReg} << 16});
    if (access.use == MbarrierUse::ArriveIncomplete || access.use == MbarrierUse::DropIncomplete)
      registers.insert(registers.end(), {access.address, 1U | access.stateReg << 8 | access.countReg << 16, ~0U});
    if (access.use == MbarrierUse::Initialize)
      initializations = access.repeats ? kUnknown : std::min(initializations + 1, kUnknown);
  }
  out.list(AttributeCode::ArrivalRegisters, registers);
  out.list(AttributeCode::MbarrierOffsets, words);
  out.half(AttributeCode::MbarrierCount, initializations);
}

void writeSamplers(RecordWriter& out, const ModuleDescription& module, std::span<const uint32_t> symbols) {
  for (size_t index = 0; index < symbols.size(); ++index) {
    const NamedHandle& handle = module.data.handles[index];
    if (handle.kind != HandleKind::Sampler) continue;
    if (const std::optional<bool> forces = handle.forcesUnnormalized) {
      out.words(AttributeCode::SamplerForcesUnnormalized, {symbols[index], *forces ? 1U : 0U});
    }
    out.words(AttributeCode::SamplerModes, {symbols[index], handle.samplerModes});
  }
  if (module.independentTextures) out.flag(AttributeCode::IndependentTextures);
}

void writeSpills(RecordWriter& out, const KernelCode& machine) {
  std::vector<uint32_t> pairs;
  for (const uint32_t offset : machine.spillOffsets) pairs.insert(pairs.end(), {kSpillAnnotation, offset});
  out.list(AttributeCode::Annotations, pairs);
}

void writeIndirectBranches(RecordWriter& out, const KernelCode& machine) {
  constexpr size_t kHeadWords = 3;
  std::vector<uint32_t> words;
  for (const auto& [offset, targets] : machine.indirectBranches) {
    if (kHeadWords + targets.size() > kMostRecordWords) {
      throw CompileError(0, "An indirect branch has more targets than a cubin can list");
    }
    if (words.size() + kHeadWords + targets.size() > kMostRecordWords) {
      out.list(AttributeCode::IndirectBranches, words);
      words.clear();
    }
    words.insert(words.end(), {offset, 0, static_cast<uint32_t>(targets.size())});
    words.insert(words.end(), targets.begin(), targets.end());
  }
  out.list(AttributeCode::IndirectBranches, words);
}

}  // namespace

std::vector<uint8_t> toolNote(const ModuleDescription& module) {
  constexpr uint32_t kToolNoteType = 2000;
  ByteWriter body;
  ByteWriter strings;
  body.put<uint32_t>(kNoteVersion);
  body.put<uint32_t>(strings.putString(""));
  for (const std::string* text : {&module.toolName, &module.toolRelease, &module.toolBuild, &module.toolOptions}) {
    body.put<uint32_t>(strings.putString(*text));
  }
  body.putBytes(std::move(strings).take());
  return note(kToolNoteType, std::move(body));
}

std::vector<uint8_t> targetNote(const ModuleDescription& module) {
  constexpr uint32_t kTargetNoteType = 1000;
  ByteWriter body;
  body.put<uint16_t>(kNoteVersion);
  body.put<uint16_t>(module.sourceSm);
  body.put<uint32_t>(kToolkitVersion);
  return note(kTargetNoteType, std::move(body));
}

std::vector<uint8_t> compatibilityRecords(const ModuleDescription& module) {
  const auto code = [](CompatCode compat) { return static_cast<AttributeCode>(compat); };
  RecordWriter out;
  Compatibility needs;
  for (const KernelDescription& kernel : module.kernels) needs.include(kernel.machine.compatibility);
  out.byte(code(CompatCode::AcceleratedTarget), module.accelerated ? 1 : 0);
  out.byte(code(CompatCode::IsaClass), needs.isaClass);
  out.byte(code(CompatCode::Tcgen05Mma), needs.multipliesBytesThere ? 6 : 5);
  out.half(code(CompatCode::IsaVersion), kIsaVersion);
  out.byte(code(CompatCode::TensorMapV1), needs.tensorMaps);
  out.byte(code(CompatCode::OpportunisticFinalization), 1);
  out.words(code(CompatCode::FastPathFinalization), {0, 0});
  return std::move(out).take();
}

/// Four lists, each after its marker. Each kernel holds its callees, so only functions outside it are listed.
std::vector<uint8_t> callGraph(std::span<const KernelSymbols> symbols) {
  ByteWriter out;
  const auto put = [&](uint32_t first, uint32_t second) {
    out.put<uint32_t>(first);
    out.put<uint32_t>(second);
  };
  llvm::SmallSetVector<uint32_t, 4> taken;
  put(0, -1);
  for (const KernelSymbols& kernel : symbols) {
    taken.insert(kernel.takenKernels.begin(), kernel.takenKernels.end());
    for (const uint32_t service : kernel.externs) {
      if (!taken.contains(service)) put(kernel.kernel, service);
    }
  }
  put(0, -2);
  for (const uint32_t kernel : taken) put(kernel, 0);
  put(0, -3);
  put(0, -4);
  for (const KernelSymbols& kernel : symbols) {
    for (const uint32_t other : kernel.takenKernels) put(kernel.kernel, other);
  }
  return std::move(out).take();
}

std::vector<uint8_t> moduleRecords(const ModuleDescription& module, std::span<const KernelSymbols> symbols,
                                   std::span<const uint32_t> handleSymbols) {
  RecordWriter out;
  for (size_t k = module.kernels.size(); k-- > 0;) {
    const KernelCode& machine = module.kernels[k].machine;
    if (module.kernels[k].testsHandles) out.flag(AttributeCode::TestsHandles);
    out.words(AttributeCode::RegisterCount, {symbols[k].kernel, machine.registerCount});
    if (machine.quadStackSize != 0) out.words(AttributeCode::QuadStackSize, {symbols[k].kernel, machine.quadStackSize});
    if (module.relocatable || !module.positionIndependent)
      out.words(AttributeCode::MaxStackSize, {symbols[k].kernel, 0});
    for (size_t r = machine.routines.size(); r-- > 0;) {
      out.words(AttributeCode::FrameSize, {symbols[k].routines[r], machine.routines[r].frameSize});
    }
    // The linker adds up frames along the call graph, which does not list a kernel's own routines.
    const bool wholeStack = module.extensible && machine.stackSize != kUnknownStack;
    out.words(AttributeCode::FrameSize, {symbols[k].kernel, wholeStack ? machine.stackSize : machine.frameSize});
    if (module.extensible && !wholeStack) out.words(AttributeCode::MinStackSize, {symbols[k].kernel, kUnknownStack});
    if (module.errorsVisibleAtExit) out.flag(AttributeCode::ErrorBarrierAtExit);
  }
  if (std::ranges::none_of(module.kernels, &KernelDescription::isEntry)) {
    out.half(AttributeCode::IsaVersion, generationOf(module.sm).sinceHopper ? kIsaVersion : 0);
  }
  writeSamplers(out, module, handleSymbols);
  if (module.needsLinker()) return std::move(out).take();
  for (const bool global : {false, true}) {
    for (size_t k = 0; k < module.kernels.size(); ++k) {
      if ((module.kernels[k].binding == Binding::Global) != global || !module.kernels[k].isEntry) continue;
      out.words(AttributeCode::MinStackSize, {symbols[k].kernel, module.kernels[k].machine.stackSize});
    }
  }
  return std::move(out).take();
}

std::vector<uint8_t> kernelRecords(const ModuleDescription& module, const KernelDescription& kernel,
                                   const KernelSymbols& symbols) {
  const KernelCode& machine = kernel.machine;
  const Generation generation = generationOf(module.sm);
  RecordWriter out;
  const auto writeWorkarounds = [&] {
    if (generation.workarounds) out.words(AttributeCode::SoftwareWorkaround, {*generation.workarounds});
  };
  if (kernel.blocksAreClusters) out.flag(AttributeCode::BlocksAreClusters);
  if (!generation.sinceHopper) writeWorkarounds();
  out.words(AttributeCode::ApiVersion, {kToolkitVersion});
  if (generation.ampereWorkaround) out.flag(AttributeCode::AmpereWorkaround);
  const bool hasBank = kernel.parameters.size() > kernel.handles.parameters.size();
  const auto writeBank = [&] {
    out.words(AttributeCode::ParameterBank,
              {symbols.parameterBank, kernel.parameterBytes << 16 | module.parameterBase});
  };
  if (hasBank && !generation.sinceHopper) {
    writeBank();
    out.half(AttributeCode::ParameterBytes, kernel.parameterBytes);
  }
  writeParameters(out, kernel, symbols.handleParameters);
  if (kernel.explicitCluster) out.flag(AttributeCode::ExplicitCluster);
  if (kernel.blocksPerCluster) out.list(AttributeCode::BlocksPerCluster, *kernel.blocksPerCluster);
  if (kernel.maxClusterRank != 0) out.words(AttributeCode::MaxClusterRank, {kernel.maxClusterRank});
  if (kernel.managesTensorMemory)
    out.words(AttributeCode::EntryFragments, {partition::kFirstFragment + kernel.tensorGroup - 1});
  if (kernel.usesReservedShared || (kernel.isEntry && generation.reservedVariableBytes != 0))
    out.flag(AttributeCode::ReservedSharedUsed);
  if (generation.sinceHopper) out.half(AttributeCode::SparseMmaMask, machine.sparseProducts);
  if (kernel.tensorGroup != 0)
    out.flag(kernel.tensorGroup == 1 ? AttributeCode::TensorMemoryAlone : AttributeCode::TensorMemoryInPairs);
  if (kernel.usesWmma) out.flag(AttributeCode::WmmaUsed);
  if (kernel.isEntry) out.half(AttributeCode::RegisterLimit, kernel.registerLimit);
  if (machine.barrierCount != 0) out.byte(AttributeCode::BarrierCount, machine.barrierCount);
  out.list(AttributeCode::Externs, symbols.externs);
  writeSpills(out, machine);
  out.half(AttributeCode::IsaVersion, generation.sinceHopper ? kIsaVersion : 0);
  out.list(AttributeCode::WarpWideOffsets, machine.warpWideOffsets);
  std::vector<uint32_t> masks = machine.warpSyncMasks;
  for (uint32_t& mask : masks) mask = mask == kNoRegister ? mask : kFirstRegister + mask;
  out.list(AttributeCode::WarpSyncMasks, masks);
  out.list(AttributeCode::WarpSyncOffsets, machine.warpSyncOffsets);
  if (machine.changesRegisters) out.flag(AttributeCode::RegisterReconfiguration);
  if (generation.secondImage)
    out.byte(AttributeCode::VirtualResourceCount, machine.compatibility.usesTensorMemory ? partition::kPermit : 0);
  writeMbarriers(out, machine);
  out.list(AttributeCode::CanaryTrapOffsets, machine.canaryTrapOffsets);
  out.list(AttributeCode::SyscallOffsets, machine.serviceCallOffsets);
  out.list(AttributeCode::ExitOffsets, machine.exitOffsets);
  if (!generation.sinceHopper && machine.compatibility.readsBlockZ) out.flag(AttributeCode::ReadsBlockZ);
  writeIndirectBranches(out, machine);
  if (kernel.maxThreads) out.list(AttributeCode::MaxThreads, *kernel.maxThreads);
  if (kernel.requiredThreads) out.list(AttributeCode::RequiredThreads, *kernel.requiredThreads);
  if (machine.usesConvergenceStack)
    out.words(AttributeCode::CallStackSize, {machine.stackSize == kUnknownStack ? kUnknownStack : 0});
  if (hasBank && generation.sinceHopper) {
    out.half(AttributeCode::ParameterBytes, kernel.parameterBytes);
    writeBank();
  }
  if (generation.sinceHopper) writeWorkarounds();
  if (kernel.handles.count() != 0 && !module.relocatable) {
    out.byte(AttributeCode::TextureBank, 0);
    out.byte(AttributeCode::SurfaceBank, 0);
  }
  return std::move(out).take();
}

}  // namespace ptxng::cubin
