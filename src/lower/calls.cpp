// Inlined calls, and the parameters of all. Arguments and results live in SSA variables unless their address is taken.
#include <fmt/core.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>

#include "lower/packing.h"

namespace ptxng::lower {

Storage Lowering::allocate(const ptx::Variable& variable, bool inFrame) {
  if (!inFrame && variable.size <= kMaxFrameBytes) {
    const Variable first = newVariable();
    for (uint32_t word = 1; word < wordsOf(variable.size); ++word) newVariable();
    return {false, first.index()};
  }
  // Whole words, so that copying an argument never touches its neighbour.
  const uint64_t start = llvm::alignTo(frameTop_, std::max(variable.alignment, 4U));
  if (start + variable.size > kMaxFrameBytes) {
    throw CompileError(variable.line,
                       fmt::format("'{}' takes local memory past 512 KB for each thread", variable.name));
  }
  frameTop_ = static_cast<uint32_t>(start) + 4 * wordsOf(variable.size);
  ori::Resources& resources = fn().resources;
  resources.frameBytes = std::max(resources.frameBytes, frameTop_);
  resources.frameAlignment = std::max(resources.frameAlignment, variable.alignment);
  return {true, static_cast<uint32_t>(start)};
}

void Lowering::enter(ptx::FunctionId id) {
  const ptx::Body& code = *bodies_[id];
  const ptx::Function& callee = module_.functions[id];
  Call& call = calls_.emplace_back(Call{.function = id, .body = &code, .site = instr_, .frameStart = frameTop_});
  call.registers.resize(code.registers.size());
  call.assignments.resize(code.registers.size());
  call.labels.resize(code.labels.size());
  call.variables.resize(code.variables.size());
  call.parameters.resize(callee.isKernel ? 0 : callee.parameters.size());
  call.results.resize(callee.results.size());
  if (module_.hasThreadState) shareThreadState();
  for (const ptx::RegId& reg : code.parameterRegisters) {
    if (!reg.valid()) continue;
    const uint8_t width = callee.parameters[&reg - code.parameterRegisters.data()].vectorSize;
    for (uint32_t component = 0; component < width; ++component)
      call.assignments[ptx::RegId(reg.index() + component)] = 2;
  }

  for (const ptx::Instr& each : code.instrs) {
    const std::span<const ptx::Operand> operands = code.operands(each);
    if (operands.empty()) continue;
    // A call's results can be vectors.
    for (const ptx::Operand& result : code.elements(operands.front())) {
      for (const ptx::Operand& destination : code.elements(result)) {
        if (!destination.is(ptx::OperandKind::Register)) continue;
        uint8_t& count = call.assignments[destination.reg()];
        count = count == 0 ? 1 : 2;
      }
    }
    const bool namesParameter = each.space() == ptx::Space::Param && each.opcode != ptx::Opcode::Cvta;
    for (const ptx::Operand& source : operands) {
      const bool escapes =
          source.is(ptx::OperandKind::Symbol) || (source.is(ptx::OperandKind::Address) && !namesParameter);
      if (!escapes) continue;
      if (source.base == ptx::Base::BodyVariable) call.variables[source.index].inFrame = true;
      if (source.base == ptx::Base::Result) call.results[source.index].inFrame = true;
      if (source.base == ptx::Base::Parameter && !callee.isKernel) call.parameters[source.index].inFrame = true;
    }
  }

  for (size_t index = 0; index < call.variables.size(); ++index) {
    const ptx::Variable& variable = code.variables[ptx::VariableId(index)];
    Storage& storage = call.variables[index];
    storage.inFrame |= isNamedByDwarf(variable);
    const bool needed = variable.space == ptx::Space::Param || (variable.space == ptx::Space::Local && storage.inFrame);
    if (needed) storage = allocate(variable, storage.inFrame);
  }
  for (size_t index = 0; index < call.parameters.size(); ++index) {
    call.parameters[index] =
        allocate(callee.parameters[index], call.parameters[index].inFrame || isNamedByDwarf(callee.parameters[index]));
  }
  for (size_t index = 0; index < call.results.size(); ++index) {
    call.results[index] = allocate(callee.results[index], call.results[index].inFrame);
  }
}

const Storage* Lowering::parameterStorage(const ptx::Operand& operand) const {
  const Call& call = calls_.back();
  if (operand.base == ptx::Base::Result) return &call.results[operand.index];
  if (operand.base == ptx::Base::Parameter) return inKernelBody() ? nullptr : &call.parameters[operand.index];
  const bool isArgument = operand.base == ptx::Base::BodyVariable && variableOf(operand)->space == ptx::Space::Param;
  return isArgument ? &call.variables[operand.index] : nullptr;
}

Vec Lowering::loadParameter(const Storage& storage, uint32_t offset, uint32_t bytes) {
  Vec words;
  for (uint32_t word = offset / 4; words.size() < wordsOf(bytes); ++word) {
    const Address place = {ptx::Space::Local, storage.base, static_cast<int32_t>(storage.start + 4 * word)};
    words.push(storage.inFrame ? load(place, 4).low() : get(Variable(storage.start + word)));
  }
  return offset % 4 == 0 ? words : shiftRight(Sign::Unsigned, words.low(), imm(offset % 4 * 8));
}

void Lowering::storeParameter(const Storage& storage, uint32_t offset, uint32_t bytes, const Vec& data) {
  for (uint32_t word = 0; word < wordsOf(bytes); ++word) {
    if (storage.inFrame) {
      const auto start = static_cast<int32_t>(storage.start + offset + 4 * word);
      store({ptx::Space::Local, storage.base, start}, std::min(bytes, 4U), data[word]);
      continue;
    }
    const Variable variable(storage.start + offset / 4 + word);
    set(variable, bytes >= 4 ? data[word] : permute(get(variable), data[word], insertingSelection(offset % 4, bytes)));
  }
}

std::vector<Operand> Lowering::readArgument(const ptx::Operand& argument, const ptx::Variable& formal) {
  std::vector<Operand> words;
  if (const Storage* storage = parameterStorage(argument)) {
    const uint32_t count = wordsOf(variableOf(argument)->size);
    for (uint32_t word = 0; word < count; ++word) words.push_back(loadParameter(*storage, 4 * word, 4).low());
    return words;
  }
  return readRegisters(body().elements(argument), formal);
}

std::vector<Operand> Lowering::readRegisters(std::span<const ptx::Operand> registers, const ptx::Variable& formal) {
  const Vec value = registers.size() == 1 ? read(registers[0], formal.type) : readPacked(*this, registers, formal.type);
  return {value.begin(), value.end()};
}

void Lowering::writeRegisters(std::span<const ptx::Operand> registers, const ptx::Variable& formal,
                              std::span<const Operand> words) {
  if (registers.size() == 1) return write(registers[0], Vec(words), formal.type);
  writeUnpacked(*this, registers, Vec(words), formal.type);
}

void Lowering::writeArgument(const ptx::Operand& argument, const ptx::Variable& formal,
                             std::span<const Operand> words) {
  if (const Storage* storage = parameterStorage(argument)) {
    const size_t count = std::min<size_t>(words.size(), wordsOf(variableOf(argument)->size));
    for (uint32_t word = 0; word < count; ++word) storeParameter(*storage, 4 * word, 4, words[word]);
    return;
  }
  if (!argument.is(ptx::OperandKind::Sink)) writeRegisters(body().elements(argument), formal, words);
}

/// A function's own parameter or result, as the operands that its body would name it with.
llvm::SmallVector<ptx::Operand, 4> Lowering::formalOperands(const ptx::Variable& formal, ptx::Base base,
                                                            size_t index) const {
  if (formal.space != ptx::Space::Reg) {
    return {ptx::Operand{ptx::OperandKind::Symbol, base, ptx::Type::None, false, static_cast<uint32_t>(index)}};
  }
  const ptx::RegId first = (base == ptx::Base::Result ? body().resultRegisters : body().parameterRegisters)[index];
  llvm::SmallVector<ptx::Operand, 4> components;
  for (uint32_t component = 0; component < formal.vectorSize; ++component) {
    components.push_back(
        {ptx::OperandKind::Register, ptx::Base::Register, formal.type, false, first.index() + component});
  }
  return components;
}

void Lowering::writeParameter(size_t index, std::span<const Operand> words) {
  const ptx::Variable& formal = function().parameters[index];
  const auto operands = formalOperands(formal, ptx::Base::Parameter, index);
  if (formal.space == ptx::Space::Reg) return writeRegisters(operands, formal, words);
  writeArgument(operands.front(), formal, words);
}

std::vector<Operand> Lowering::readResult(size_t index) {
  const ptx::Variable& formal = function().results[index];
  const auto operands = formalOperands(formal, ptx::Base::Result, index);
  return formal.space == ptx::Space::Reg ? readRegisters(operands, formal) : readArgument(operands.front(), formal);
}

/// The ABI has no rule for these, though it has for untyped ones.
void Lowering::checkNarrowParameters() const {
  const auto isNarrow = [](const ptx::Variable& formal) {
    return !formal.isArray && formal.vectorSize == 1 && bitsOf(formal.type) < 32 &&
           (isInteger(formal.type) || formal.type == ptx::Type::Pred);
  };
  const Signature signature = signatureOf(module_, calls_.back().function, body(), *instr_);
  const bool passes = std::ranges::any_of(signature.parameters, isNarrow);
  if (!passes && std::ranges::none_of(signature.results, isNarrow)) return;
  throw CompileError(
      line(), fmt::format("In ABI compilation, {} predicate, 8-bit and 16-bit {} device functions is not supported",
                          passes ? "passing" : "returning", passes ? "parameters to" : "values from"));
}

void Lowering::beginCall(BlockId continuation) {
  if (!module_.withoutAbi) checkNarrowParameters();
  const ptx::FunctionId id =
      operand(1).base == ptx::Base::Function ? resolveAlias(module_, operand(1).function()) : ptx::FunctionId();
  if (!id.valid() || !plan_.inlines(id)) {
    emitCall();
    if (debugging()) markAssignments();
    if (!continuation.valid()) return;
    if (inBlock()) jump(continuation);
    return start(continuation);
  }
  const ptx::Function& callee = module_.functions[id];
  std::vector<std::vector<Operand>> arguments;
  for (size_t index = 0; index < callee.parameters.size(); ++index) {
    arguments.push_back(readArgument(elements(2)[index], callee.parameters[index]));
  }
  enter(id);
  std::vector<ori::InlinedCall>& inlined = fn().debug.inlinedCalls;
  if (const uint64_t tag = (inlined.size() + 1) << fn().options.lineBits; tag <= UINT32_MAX) {
    inlined.push_back({id.index(), line()});
    calls_.back().lineTag = tag;
  }
  calls_.back().returnBlock = newBlock();
  calls_.back().continuation = continuation;
  placeCanary();
  for (size_t index = 0; index < arguments.size(); ++index) writeParameter(index, arguments[index]);
}

void Lowering::endCall() {
  const Call& call = calls_.back();
  const ptx::Function& callee = function();
  if (inBlock()) jump(call.returnBlock);
  start(call.returnBlock);
  checkCanary();
  std::vector<std::vector<Operand>> results;
  for (size_t index = 0; index < callee.results.size(); ++index) results.push_back(readResult(index));

  const BlockId continuation = call.continuation;
  instr_ = call.site;
  frameTop_ = call.frameStart;
  calls_.pop_back();
  setPtxLine(instr_->line);
  for (size_t index = 0; index < std::min(results.size(), elements(0).size()); ++index) {
    writeArgument(elements(0)[index], callee.results[index], results[index]);
  }
  if (!continuation.valid()) return;
  jump(continuation);
  start(continuation);
}

}  // namespace ptxng::lower
