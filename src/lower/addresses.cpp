// Addresses in each state space, and the plain accesses through them.
#include <fmt/core.h>
#include <llvm/Support/MathExtras.h>

#include "lower/lowering.h"
#include "lower/named_handles.h"
#include "ori/abi.h"

namespace ptxng::lower {
namespace {

using ptx::Space;
using Bank = target::ConstantBankLayout;

bool hasWideAddresses(Space space) { return space == Space::Generic || space == Space::Global; }

Mod sizeModifier(uint32_t bytes, Sign sign) {
  const bool isSigned = sign == Sign::Signed;
  switch (bytes) {
    case 1:
      return isSigned ? Mod::S8 : Mod::U8;
    case 2:
      return isSigned ? Mod::S16 : Mod::U16;
    case 8:
      return Mod::N64;
    case 16:
      return Mod::N128;
    default:
      return Mod::None;
  }
}

}  // namespace

Vec Lowering::loadAddressSlot(SlotKey key) {
  return loadConstant(ori::bankWithVariable(target::kAddressBank, key.packed()), 0, 2);
}

Vec Lowering::globalAddress(uint32_t place) {
  if (fn().options.positionIndependent) {
    return fn().options.relocatable ? loadAddressSlot({SlotKey::Kind::Variable, place})
                                    : loadConstant(target::kAddressBank, place, 2);
  }
  const ori::Symbol variable = {ori::Symbol::Kind::Variable, place};
  return {relocated(ori::abi::kLow32, variable), relocated(ori::abi::kHigh32, variable)};
}

Operand Lowering::loadHandleSlot(const ptx::Operand& name) {
  if (parameterStorage(name) != nullptr || name.value != 0 || name.is(ptx::OperandKind::Address))
    unsupported(fmt::format("This use of the texture, sampler or surface '{}'", variableOf(name)->name));
  if (!fn().options.relocatable) return loadConstant(target::kParameterBank, layout_.handleSlotOf(name)).low();
  return load({Space::Param, kZero, 0, ori::kFirstHandleVariable + layout_.handleNumberOf(name)}, 4).low();
}

Vec Lowering::symbolAddress(const ptx::Operand& symbol) {
  const ptx::Variable* variable = variableOf(symbol);
  if (variable == nullptr) return functionAddress(symbol);
  const auto offset = static_cast<uint32_t>(symbol.value);
  const Storage* storage = parameterStorage(symbol);
  if (variable->space == Space::Local) {
    storage = &(symbol.base == ptx::Base::BodyVariable ? calls_.back().variables : threadState_)[symbol.index];
  }
  if (isNamedHandle(*variable)) {
    const cubin::HandleKind kind = handleKindOf(variable->type);
    Operand word = loadHandleSlot(symbol);
    if (supports(Feature::PackedHandles)) {
      if (kind == cubin::HandleKind::Sampler) word = shiftRight(Sign::Unsigned, word, imm(cubin::kPackedSamplerShift));
      word = bitOr(word, imm(cubin::kPackedNameMark));
    }
    return {word, imm(handleTag(kind))};
  }
  if (storage != nullptr) return {add(storage->base, imm(storage->start + offset)), kZero};

  const uint32_t place = layout_.offsetOf(calls_.back().function, symbol);
  const bool relocatable = fn().options.relocatable;
  const auto linked = [&](cubin::RelocationType type) {
    return relocated(static_cast<uint32_t>(type), {ori::Symbol::Kind::Variable, place});
  };
  switch (layout_.module().actualSpace(variable->space)) {
    case Space::Global: {
      const Vec start = globalAddress(place);
      return symbol.value == 0 ? start : add64(start, imm64(symbol.bits()));
    }
    case Space::Shared:
      // A block's rank in its cluster is part of its shared addresses.
      if (!supports(Feature::Clusters)) {
        return {relocatable ? add(linked(cubin::RelocationType::Immediate32), imm(offset)) : imm(place + offset),
                kZero};
      }
      if (sharedBase_.isUndef()) atEntry([&] { sharedBase_ = shiftLeft(readSpecial("SR_CgaCtaId"), imm(24)); });
      if (!relocatable) return {add(sharedBase_, imm(place + offset)), kZero};
      // The linker's offsets leave out the reserved start.
      return {add(add(sharedBase_, linked(cubin::RelocationType::Immediate32)),
                  imm(fn().target->reservedSharedBytes + offset)),
              kZero};
    case Space::Param:
      return imm64(place - fn().target->constants.parameters + symbol.bits());
    default:
      const uint64_t added = layout_.module().constantOrigin() + symbol.bits();
      if (!relocatable) return imm64(place + added);
      return add64({linked(cubin::RelocationType::Immediate16), kZero}, imm64(added));
  }
}

Vec Lowering::loadDriverWords(uint32_t Bank::* field, size_t slots, uint32_t skipped) {
  const Bank& bank = fn().target->constants;
  if (bank.*field == target::kNoWord) unsupported();
  Operand index = kZero;
  if (bank.moves(bank.*field)) {
    index = multiply(op(Opcode::CS2R_32, {}, {specialRegister("SR_CgaSize")}), imm(0 - bank.movingStride));
  }
  const Vec words = loadConstant(target::kParameterBank, bank.*field + skipped, slots);
  last().use(1) = index;
  return words;
}

Operand Lowering::toShared(Operand generic) {
  constexpr uint32_t kWindowMask = 0xffffff;
  return supports(Feature::Clusters) ? generic : bitAnd(generic, imm(kWindowMask));
}

Vec Lowering::toGeneric(Space space, const Vec& address) {
  const Bank& constants = fn().target->constants;
  switch (space) {
    case Space::Shared:
    case Space::SharedCluster:
      if (constants.sharedWindow == target::kNoWord) return {address.low(), readSpecial("SR_SWINHI")};
      return add64(address, loadDriverWords(&Bank::sharedWindow, 2));
    case Space::Local:
      return add64(address, loadDriverWords(&Bank::localWindow, 2));
    case Space::Const:
      if (layout_.module().takesConstantPointers()) {
        throw CompileError(line(),
                           "Program using constant pointers passed as entry function parameter cannot use cvta.const");
      }
      return add64(address, loadDriverWords(&Bank::constantWindow, 2));
    case Space::Param: {
      if (constants.bankWindow == target::kNoWord) return add64(address, loadDriverWords(&Bank::parameterWindow, 2));
      const Vec inBank = add64(address, imm64(constants.parameters));
      return add64(inBank, loadDriverWords(&Bank::bankWindow, 2));
    }
    default:
      return address;
  }
}

Address Lowering::address(const ptx::Operand& operand, Space space) {
  Vec base = imm64(0);
  int64_t offset = operand.value;
  if (operand.base == ptx::Base::Register) {
    base = read({ptx::OperandKind::Register, operand.base, operand.type, false, operand.index}, ptx::Type::B64);
    if (bitsOf(operand.type) < 32) base[0] = extend(Sign::Unsigned, base[0], bitsOf(operand.type));
    // The address of a device function's parameter is a local one.
    const bool ofKernel = inKernelBody() || instr_->spelling->text.find("::entry") != std::string_view::npos;
    if (space == Space::Param && !ofKernel) space = Space::Local;
  } else if (operand.base != ptx::Base::None) {
    const ptx::Variable* variable = variableOf(operand);
    if (fn().options.relocatable && variable != nullptr &&
        layout_.module().actualSpace(variable->space) == Space::Const && llvm::isUInt<15>(offset)) {
      return {Space::Const, kZero, static_cast<int32_t>(offset), layout_.offsetOf(calls_.back().function, operand)};
    }
    base = symbolAddress({ptx::OperandKind::Symbol, operand.base, operand.type, false, operand.index});
    space = parameterStorage(operand) != nullptr ? Space::Local : variableOf(operand)->space;
  }
  space = layout_.module().actualSpace(space);
  if (space == Space::SharedCluster) {
    base = toGeneric(space, add(base.low(), imm(static_cast<uint32_t>(std::exchange(offset, 0)))));
    space = Space::Generic;
  }
  if (space == Space::Param) offset = static_cast<uint32_t>(offset) + fn().target->constants.parameters;

  const bool inBank = space == Space::Const || space == Space::Param;
  if (inBank && base.low().isImm()) return {space, kZero, static_cast<int32_t>((base.low().bits + offset) & 0xffff)};
  const bool fits = inBank ? llvm::isUInt<15>(offset) : llvm::isInt<24>(offset);
  const auto field = static_cast<int32_t>(fits ? offset : 0);
  if (hasWideAddresses(space)) return {space, fits ? base : add64(base, imm64(offset)), field};
  return {space, fits ? base.low() : add(base.low(), imm(static_cast<uint32_t>(offset))), field};
}

Address Lowering::hintedAddress(const ptx::Operand& operand, Space space) {
  Address place = address(operand, space);
  if (has(ptx::Mod::L2CacheHint)) place.policy = read(operandCount() - 1, ptx::Type::B64);
  return place;
}

void Lowering::applyPolicy(const Address& address, size_t slot) {
  for (const Operand half : address.policy) last().use(slot++) = half.plain();
}

ori::Instr& Lowering::access(const std::array<Opcode, 4>& opcodes, Mods mods, const Address& address, Operands defs,
                             const Vec& data, const Vec& moreData) {
  constexpr std::array kSpaces = {Space::Generic, Space::Global, Space::Shared, Space::Local};
  const auto* space = std::find(kSpaces.begin(), kSpaces.end(), address.space);
  if (space == kSpaces.end()) unsupported();
  const bool wide = hasWideAddresses(address.space);
  // A compare-and-swap has no room for a descriptor.
  const Vec descriptor = wide && moreData.size() == 0 ? ori::globalDescriptor() : Vec();
  ori::Instr& instr = emit(opcodes[space - kSpaces.begin()], mods.with(wide ? Mod::E : Mod::None), defs,
                           {address.base, data, moreData, descriptor});
  instr.offset = address.offset;
  if (descriptor.size() != 0) applyPolicy(address, instr.useCount - descriptor.size());
  return instr;
}

Vec Lowering::load(const Address& address, uint32_t bytes, Sign sign, Mods mods) {
  const Vec value = newValues((bytes + 3) / 4);
  if (address.space != Space::Const && address.space != Space::Param) {
    access({Opcode::LD, Opcode::LDG, Opcode::LDS, Opcode::LDL}, mods.add(sizeModifier(bytes, sign)), address, {value});
    return value;
  }
  uint32_t bank = address.space == Space::Const ? target::kUserConstantBank : target::kParameterBank;
  if (address.variable) bank = ori::bankWithVariable(bank, *address.variable);
  const bool namesBank =
      address.space == Space::Const && layout_.module().constantOrigin() != 0 && !address.base.low().isImm();
  const uint32_t step = std::min(bytes, namesBank ? 4U : 8U);
  for (uint32_t done = 0; done < bytes; done += step) {
    const Vec part(std::span(value.begin() + done / 4, (step + 3) / 4));
    emit(Opcode::LDC, {sizeModifier(step, sign), namesBank ? Mod::IL : Mod::None}, {part},
         {imm(namesBank ? 0 : bank), address.base})
        .offset = address.offset + static_cast<int32_t>(done);
  }
  return value;
}

void Lowering::store(const Address& address, uint32_t bytes, const Vec& data, Mods mods) {
  mods.add(sizeModifier(bytes, Sign::Unsigned));
  access({Opcode::ST, Opcode::STG, Opcode::STS, Opcode::STL}, mods, address, {}, data);
}

}  // namespace ptxng::lower
