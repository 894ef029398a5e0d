// Calls are inlined. Arguments and results live in SSA variables unless their address is taken.
#include <fmt/core.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>

#include "lower/packing.h"

namespace ptxng::lower {
namespace {

/// Inlining a call tree can take exponential space; this turns that into a message.
constexpr size_t kMaxInlinedInstrs = 4'000'000;
constexpr uint64_t kMaxFrameBytes = 512 * 1024;

constexpr uint32_t wordsOf(uint64_t bytes) { return static_cast<uint32_t>((bytes + 3) / 4); }

}  // namespace

Storage Lowering::allocate(const ptx::Variable& variable, bool inFrame) {
  if (!inFrame) {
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
  for (const ptx::RegId reg : code.parameterRegisters) {
    if (reg.valid()) call.assignments[reg] = 2;
  }

  for (const ptx::Instr& each : code.instrs) {
    const std::span<const ptx::Operand> operands = code.operands(each);
    if (operands.empty()) continue;
    for (const ptx::Operand& destination : code.elements(operands.front())) {
      if (!destination.is(ptx::OperandKind::Register)) continue;
      uint8_t& count = call.assignments[destination.reg()];
      count = count == 0 ? 1 : 2;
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
    const bool needed = variable.space == ptx::Space::Param || (variable.space == ptx::Space::Local && storage.inFrame);
    if (needed) storage = allocate(variable, storage.inFrame);
  }
  for (size_t index = 0; index < call.parameters.size(); ++index) {
    call.parameters[index] = allocate(callee.parameters[index], call.parameters[index].inFrame);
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
    const Address place = {ptx::Space::Local, ori::stackPointer(), static_cast<int32_t>(storage.start + 4 * word)};
    words.push(storage.inFrame ? load(place, 4).low() : get(Variable(storage.start + word)));
  }
  return offset % 4 == 0 ? words : shiftRight(Sign::Unsigned, words.low(), imm(offset % 4 * 8));
}

void Lowering::storeParameter(const Storage& storage, uint32_t offset, uint32_t bytes, const Vec& data) {
  for (uint32_t word = 0; word < wordsOf(bytes); ++word) {
    if (storage.inFrame) {
      const auto start = static_cast<int32_t>(storage.start + offset + 4 * word);
      store({ptx::Space::Local, ori::stackPointer(), start}, std::min(bytes, 4U), data[word]);
      continue;
    }
    const Variable variable(storage.start + offset / 4 + word);
    set(variable, bytes >= 4 ? data[word] : permute(get(variable), data[word], insertingSelection(offset % 4, bytes)));
  }
}

std::vector<Operand> Lowering::readArgument(const ptx::Operand& argument, const ptx::Variable& formal) {
  std::vector<Operand> words;
  if (const Storage* storage = parameterStorage(argument)) {
    const uint32_t count = wordsOf(std::min(formal.size, variableOf(argument)->size));
    for (uint32_t word = 0; word < count; ++word) words.push_back(loadParameter(*storage, 4 * word, 4).low());
    return words;
  }
  if (argument.base == ptx::Base::Parameter) {
    const uint32_t start = layout_.offsetOf(calls_.back().function, argument);
    for (uint32_t byte = 0; byte < formal.size; byte += 4) {
      if (start % 4 != 0) unsupported("Passing on a kernel parameter that is not aligned to 4 bytes");
      words.push_back(loadConstant(target::kParameterBank, start + byte).low());
    }
    return words;
  }
  if (formal.vectorSize > 1 && bitsOf(formal.type) < 32) unsupported("A vector of narrow registers as an argument");
  for (const ptx::Operand& element : body().elements(argument)) {
    const Vec value = read(element, formal.isArray ? element.type : formal.type);
    words.insert(words.end(), value.begin(), value.end());
  }
  return words;
}

void Lowering::writeArgument(const ptx::Operand& argument, const ptx::Variable& formal,
                             std::span<const Operand> words) {
  if (const Storage* storage = parameterStorage(argument)) {
    const size_t count = std::min<size_t>(words.size(), wordsOf(variableOf(argument)->size));
    for (uint32_t word = 0; word < count; ++word) storeParameter(*storage, 4 * word, 4, words[word]);
    return;
  }
  if (formal.vectorSize > 1 && bitsOf(formal.type) < 32) unsupported("A vector of narrow registers as an argument");
  for (const ptx::Operand& element : body().elements(argument)) {
    const ptx::Type elementType = formal.isArray ? element.type : formal.type;
    const size_t count = std::min(slotsOf(elementType), words.size());
    write(element, Vec(words.first(count)), elementType);
    words = words.subspan(count);
  }
}

namespace {

/// A function's own parameter or result, as the operand that its body would name it with.
struct Formal {
  Formal(const ptx::Variable& variable, ptx::Base base, size_t index, ptx::RegId reg) {
    if (variable.space == ptx::Space::Reg) {
      operand = {ptx::OperandKind::Register, ptx::Base::Register, variable.type, false, reg.index()};
    } else {
      operand = {ptx::OperandKind::Symbol, base, ptx::Type::None, false, static_cast<uint32_t>(index)};
    }
  }
  ptx::Operand operand;
};

void rejectVectorRegisters(const Lowering& l, std::span<const ptx::Variable> formals) {
  for (const ptx::Variable& formal : formals) {
    if (formal.space == ptx::Space::Reg && formal.vectorSize > 1) l.unsupported("A vector register as a parameter");
    if (formal.unsized) l.unsupported("A parameter without a size");
  }
}

}  // namespace

void Lowering::beginCall(BlockId continuation) {
  if (operand(1).base != ptx::Base::Function) unsupported("An indirect call");
  ptx::FunctionId id = operand(1).function();
  if (module_.functions[id].aliasOf.valid()) id = module_.functions[id].aliasOf;
  const ptx::Function& callee = module_.functions[id];
  if (!callee.defined) unsupported(fmt::format("A call of the external function '{}'", callee.name));
  if (std::ranges::find(calls_, id, &Call::function) != calls_.end()) {
    unsupported(fmt::format("The recursive call of '{}'", callee.name));
  }
  inlinedInstrs_ += bodies_[id]->instrs.size();
  if (inlinedInstrs_ > kMaxInlinedInstrs) unsupported("A call tree of more than 4 million instructions");
  rejectVectorRegisters(*this, callee.parameters);
  rejectVectorRegisters(*this, callee.results);

  std::vector<std::vector<Operand>> arguments;
  for (size_t index = 0; index < callee.parameters.size(); ++index) {
    arguments.push_back(readArgument(elements(2)[index], callee.parameters[index]));
  }
  enter(id);
  calls_.back().returnBlock = newBlock();
  calls_.back().continuation = continuation;
  for (size_t index = 0; index < arguments.size(); ++index) {
    const Formal formal(callee.parameters[index], ptx::Base::Parameter, index, body().parameterRegisters[index]);
    writeArgument(formal.operand, callee.parameters[index], arguments[index]);
  }
}

void Lowering::endCall() {
  const Call& call = calls_.back();
  const ptx::Function& callee = function();
  if (inBlock()) jump(call.returnBlock);
  start(call.returnBlock);
  std::vector<std::vector<Operand>> results;
  for (size_t index = 0; index < callee.results.size(); ++index) {
    const Formal formal(callee.results[index], ptx::Base::Result, index, body().resultRegisters[index]);
    results.push_back(readArgument(formal.operand, callee.results[index]));
  }

  const BlockId continuation = call.continuation;
  instr_ = call.site;
  frameTop_ = call.frameStart;
  calls_.pop_back();
  setLine(instr_->line);
  for (size_t index = 0; index < std::min(results.size(), elements(0).size()); ++index) {
    writeArgument(elements(0)[index], callee.results[index], results[index]);
  }
  if (!continuation.valid()) return;
  jump(continuation);
  start(continuation);
}

}  // namespace ptxng::lower
