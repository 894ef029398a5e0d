// The two ends of a call that is not inlined, function addresses, and the stack instructions.
#include <fmt/core.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <array>
#include <optional>

#include "lower/copy_calls.h"
#include "lower/gradient_calls.h"
#include "lower/lowering.h"
#include "ori/abi.h"

namespace ptxng::lower {
namespace {

namespace abi = ori::abi;

/// What each register up to R15 carries into a call.
class ArgumentRegisters {
 public:
  void set(uint32_t reg, Operand value) {
    values_.push_back({reg, value});
    mask_ |= 1 << reg;
  }
  int32_t mask() const { return mask_; }
  std::vector<Operand> inOrder() {
    std::ranges::sort(values_, {}, &std::pair<uint32_t, Operand>::first);
    std::vector<Operand> slots;
    for (const auto& [reg, value] : values_) slots.push_back(value);
    return slots;
  }

 private:
  std::vector<std::pair<uint32_t, Operand>> values_;
  int32_t mask_ = 0;
};

ori::Instr& emitAbi(Lowering& l, Opcode opcode, std::span<const Operand> defs, std::span<const Operand> uses) {
  ori::Instr& instr = l.emit(opcode, {}, {}, {});
  instr.form = ori::Form::Abi;
  l.fn().reshape(instr, defs.size(), uses.size(), 0);
  std::ranges::transform(defs, instr.defs().begin(), &Operand::plain);
  std::ranges::transform(uses, instr.uses().begin(), &Operand::plain);
  l.fn().recordDefs(instr);
  return instr;
}

/// A predicate travels as 0 or 1.
void toGeneralRegisters(Lowering& l, std::span<Operand> words) {
  for (Operand& word : words) {
    if (isPredicate(word.file)) word = l.select(word, imm(1), kZero);
  }
}

void fromGeneralRegisters(Lowering& l, const ptx::Variable& formal, std::span<Operand> words) {
  if (formal.type == ptx::Type::Pred) words[0] = l.compare(Mod::NE, Sign::Unsigned, words[0], kZero);
}

void storeWords(Lowering& l, Operand base, uint32_t start, std::span<const Operand> words) {
  for (uint32_t word = 0; word < words.size(); ++word) l.storeParameter({true, start, base}, 4 * word, 4, words[word]);
}

std::vector<Operand> loadWords(Lowering& l, Operand base, uint32_t start, uint32_t count) {
  std::vector<Operand> words;
  while (words.size() < count) words.push_back(l.loadParameter({true, start, base}, 4 * words.size(), 4).low());
  return words;
}

/// Where `alloca` has moved the stack pointer, R1 in Ori still names the frame.
Operand readStackPointer(Lowering& l) {
  return l.fn().resources.hasAlloca ? l.op(Opcode::GETLMEMBASE, {}, {}) : ori::stackPointer();
}

}  // namespace

void Lowering::reserveArgumentArea(ptx::FunctionId root) {
  CallUnit unit = plan_.unitOf(root);
  if (!unit.copyServices.empty() && supports(Feature::LocalCopiesOnly))
    unit.argumentBytes = std::max<uint64_t>(unit.argumentBytes, kCopyArgumentBytes);
  if (!unit.gradientServices.empty() && callsForGradients(fn().target)) {
    unit.argumentBytes = std::max<uint64_t>(unit.argumentBytes, kGradientArgumentBytes);
    unit.argumentAlignment = std::max(unit.argumentAlignment, kGradientArgumentAlignment);
  }
  ori::Resources& resources = fn().resources;
  resources.hasAlloca = std::ranges::count(bodies_[root]->instrs, ptx::Opcode::Alloca, &ptx::Instr::opcode) != 0;
  argumentAlignment_ = std::max(unit.argumentAlignment, abi::kStackAlignment);
  if (unit.argumentBytes == 0) return;
  const uint64_t bytes = llvm::alignTo(unit.argumentBytes, argumentAlignment_);
  allocate({.name = "arguments", .line = line(), .alignment = argumentAlignment_, .size = bytes}, true);
  resources.argumentBytes = frameTop_;
}

void Lowering::receiveArguments() {
  const ptx::Function& self = function();
  const Convention convention(signatureOf(self));
  ArgumentRegisters registers;
  const auto receive = [&](uint32_t reg) {
    const Operand value = fn().newValue();
    registers.set(reg, value);
    return value;
  };
  if (convention.resultInMemory) resultAddress_ = receive(abi::kFirstArgument);
  const bool usesStack = std::ranges::any_of(convention.parameters, &Convention::Place::onStack);
  const Operand callerStack = usesStack ? receive(abi::kCallerStack) : Operand();
  std::vector<std::vector<Operand>> arguments(self.parameters.size());
  for (size_t index = 0; index < arguments.size(); ++index) {
    const auto [onStack, start] = convention.parameters[index];
    for (uint32_t word = 0; !onStack && word < wordsOf(self.parameters[index]); ++word) {
      arguments[index].push_back(receive(start + word));
    }
  }
  atEntry([&] { emitAbi(*this, Opcode::INTRINSIC, registers.inOrder(), {}).offset = registers.mask(); });

  for (size_t index = 0; index < arguments.size(); ++index) {
    const ptx::Variable& formal = self.parameters[index];
    const auto [onStack, start] = convention.parameters[index];
    if (onStack && formal.space == ptx::Space::Param && !isNamedByDwarf(formal)) {
      calls_.back().parameters[index] = {true, start, callerStack};
      continue;
    }
    if (onStack) arguments[index] = loadWords(*this, callerStack, start, wordsOf(formal));
    fromGeneralRegisters(*this, formal, arguments[index]);
    writeParameter(index, arguments[index]);
  }
  calls_.back().returnBlock = newBlock();
}

/// All returns share one block, so that the lanes rejoin before they leave.
void Lowering::returnToCaller() {
  if (inBlock()) jump(calls_.back().returnBlock);
  start(calls_.back().returnBlock);
  checkCanary();
  std::vector<Operand> words;
  for (size_t index = 0; index < function().results.size(); ++index) {
    const std::vector<Operand> result = readResult(index);
    words.insert(words.end(), result.begin(), result.end());
  }
  toGeneralRegisters(*this, words);
  if (!resultAddress_.isUndef()) storeWords(*this, resultAddress_, 0, std::exchange(words, {}));
  emitAbi(*this, Opcode::RET, {}, words);
  endBlock();
}

/// The function's number for a direct call, or else its address.
Vec Lowering::serviceTarget(uint32_t service) {
  if (!fn().options.positionIndependent) return {imm(service), kZero};
  return loadConstant(target::kAddressBank, layout_.module().serviceSlot(service), 2);
}

Vec Lowering::objectTarget(uint32_t function) {
  return fn().options.positionIndependent ? loadAddressSlot({SlotKey::Kind::Callee, function}) : imm64(function);
}

/// What the table in bank 2 would hold for `pointer`. As there, the null pointer leads to a misaligned address.
Vec Lowering::selectTarget(Operand pointer) {
  const FunctionPointers& pointers = layout_.module().functionPointers();
  Operand start = imm(1);
  for (const ptx::FunctionId target : pointers.targets()) {
    const Operand matches = compare(Mod::EQ, Sign::Unsigned, pointer, imm(pointers.pointerTo(target)));
    start = select(matches, relocated(abi::kCallTarget, {ori::Symbol::Kind::Function, target.index()}), start);
  }
  return {start, kZero};
}

Vec Lowering::callTarget() {
  const ori::CodeOptions& options = fn().options;
  if (operand(1).base != ptx::Base::Function) {
    const Vec pointer = read(1, ptx::Type::B64);
    if (options.relocatable) return pointer;
    if (options.avoidsJumpTableBank) return selectTarget(pointer.low());
    return op64(Opcode::LDC, {Mod::N64}, {imm(target::kJumpTableBank), pointer.low()});
  }
  const ptx::FunctionId callee = resolveAlias(module_, operand(1).function());
  if (options.relocatable) return objectTarget(callee.index());
  if (module_.functions[callee].defined) return {imm(callee.index()), kZero};
  return serviceTarget(layout_.module().serviceIndex(callee));
}

void Lowering::emitCall() {
  const Signature signature = signatureOf(module_, calls_.back().function, body(), *instr_);
  const Convention convention(signature);
  const uint32_t frameStart = frameTop_;
  ArgumentRegisters registers;
  Storage results;
  if (convention.resultInMemory) {
    results = allocate(
        {.name = "result", .line = line(), .alignment = convention.resultAlignment, .size = 4 * convention.resultWords},
        true);
    registers.set(abi::kFirstArgument, add(ori::stackPointer(), imm(results.start)));
  }
  for (size_t index = 0; index < elements(2).size(); ++index) {
    std::vector<Operand> words = readArgument(elements(2)[index], signature.parameters[index]);
    toGeneralRegisters(*this, words);
    const auto [onStack, start] = convention.parameters[index];
    if (onStack) storeWords(*this, readStackPointer(*this), start, words);
    for (uint32_t word = 0; !onStack && word < words.size(); ++word) registers.set(start + word, words[word]);
  }

  const Vec target = callTarget();
  const bool byName = operand(1).base == ptx::Base::Function;
  const ptx::Function* callee = byName ? &module_.functions[resolveAlias(module_, operand(1).function())] : nullptr;
  std::vector<Operand> uses = registers.inOrder();
  uses.insert(uses.begin(), target.begin(), target.end());
  std::vector<Operand> words(convention.resultInMemory ? 0 : convention.resultWords);
  for (Operand& word : words) word = fn().newValue();
  ori::Instr& call = emitAbi(*this, Opcode::CALL, words, uses);
  call.offset = registers.mask() | (byName && target.low().isImm() ? 0 : abi::kIndirect) |
                (byName && isRuntimeService(*callee) ? abi::kService : 0);
  call.mods = {(byName && !callee->defined) || fn().options.relocatable ? Mod::ABS : Mod::REL, Mod::NOINC};
  frameTop_ = frameStart;
  if (signature.noReturn) return exit();

  if (convention.resultInMemory) words = loadWords(*this, results.base, results.start, convention.resultWords);
  std::span<Operand> rest = words;
  for (size_t index = 0; index < elements(0).size(); ++index) {
    const ptx::Variable& formal = signature.results[index];
    fromGeneralRegisters(*this, formal, rest);
    writeArgument(elements(0)[index], formal, rest.first(wordsOf(formal)));
    rest = rest.subspan(wordsOf(formal));
  }
}

std::string Lowering::gradientService() const {
  return callsForGradients(fn().target) ? lower::gradientService(module_, body(), *instr_) : "";
}

Vec Lowering::callService(std::string_view name, Operands arguments, uint32_t resultWords) {
  std::vector<ptx::Variable> formals;
  for (const Vec& argument : arguments) {
    const auto bytes = static_cast<uint32_t>(4 * argument.size());
    if (bytes != 0) formals.push_back({.alignment = bytes, .size = bytes});
  }
  const Convention convention(Signature{.parameters = formals});
  auto place = convention.parameters.begin();
  ArgumentRegisters registers;
  for (const Vec& argument : arguments) {
    if (argument.size() == 0) continue;
    const auto [onStack, start] = *place++;
    if (onStack) storeWords(*this, readStackPointer(*this), start, {argument.begin(), argument.end()});
    for (uint32_t word = 0; !onStack && word < argument.size(); ++word) registers.set(start + word, argument[word]);
  }
  const uint32_t service = layout_.module().serviceIndex(name);
  // An object numbers these functions after those of the module.
  const Vec target =
      fn().options.relocatable ? objectTarget(module_.functions.size() + service) : serviceTarget(service);
  std::vector<Operand> uses = registers.inOrder();
  uses.insert(uses.begin(), target.begin(), target.end());
  const Vec results = newValues(resultWords);
  ori::Instr& call = emitAbi(*this, Opcode::CALL, {results.begin(), results.end()}, uses);
  call.offset = registers.mask() | abi::kService | (target.low().isImm() ? 0 : abi::kIndirect);
  call.mods = {Mod::ABS, Mod::NOINC};
  return results;
}

Vec Lowering::functionAddress(const ptx::Operand& symbol) {
  const ptx::FunctionId id = resolveAlias(module_, symbol.function());
  const ori::CodeOptions& options = fn().options;
  if (options.relocatable && options.positionIndependent) {
    return add64(loadAddressSlot({SlotKey::Kind::FunctionAddress, id.index()}), imm64(symbol.bits()));
  }
  ori::Symbol function = {ori::Symbol::Kind::Function, id.index()};
  if (module_.functions[id].isKernel) {
    if (!options.relocatable) function = {ori::Symbol::Kind::Service, layout_.module().kernelService(id)};
    if (options.positionIndependent) return add64(serviceTarget(function.index), imm64(symbol.bits()));
    const auto half = [&](cubin::RelocationType type) {
      return relocated(static_cast<uint32_t>(type), function, symbol.value);
    };
    return {half(cubin::RelocationType::DescriptorLow32), half(cubin::RelocationType::DescriptorHigh32)};
  }
  if (fn().options.relocatable) {
    return {relocated(abi::kFunctionLow32, function, symbol.value),
            relocated(abi::kFunctionHigh32, function, symbol.value)};
  }
  const uint32_t pointer = layout_.module().functionPointers().pointerTo(id);
  if (pointer == 0)
    throw CompileError(line(), fmt::format("Cannot take address of function '{}'", module_.functions[id].name));
  return imm64(pointer + symbol.bits());
}

/// The area for arguments stays at the bottom of the stack, so the block takes its place.
Operand Lowering::allocateOnStack(Operand bytes, uint32_t alignment) {
  const Operand area = imm(fn().resources.argumentBytes);
  const Operand unaligned = subtract(add(readStackPointer(*this), area), bytes);
  const Operand block = bitAnd(unaligned, imm(0 - std::max(alignment, argumentAlignment_)));
  const Operand bottom = subtract(block, area);
  checkStackPointer(bottom);
  emit(Opcode::SETLMEMBASE, {}, {}, {bottom});
  return block;
}

void lowerAlloca(Lowering& l) {
  const auto alignment = static_cast<uint32_t>(l.operandCount() > 2 ? l.operand(2).bits() : abi::kStackAlignment);
  l.write(l.operand(0), {l.allocateOnStack(l.read32(1), alignment), kZero}, l.type());
}

void lowerStackSave(Lowering& l) { l.write(l.operand(0), {l.copy(readStackPointer(l)), kZero}, l.type()); }

void lowerStackRestore(Lowering& l) {
  if (l.fn().resources.hasAlloca) l.emit(Opcode::SETLMEMBASE, {}, {}, {l.read32(0)});
}

}  // namespace ptxng::lower
