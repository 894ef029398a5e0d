// What the lowering of one PTX instruction can ask for and do.
#pragma once

#include <llvm/ADT/SmallVector.h>

#include "debug/scopes.h"
#include "lower/address_slots.h"
#include "lower/call_plan.h"
#include "lower/convention.h"
#include "lower/flow_builder.h"
#include "lower/layout.h"
#include "ptx/body.h"

namespace ptxng::lower {

using mercury::Mnemonic;
using ori::imm;
using ori::imm64;
using ori::kFalse;
using ori::kLutA;
using ori::kLutB;
using ori::kLutC;
using ori::kTrue;
using ori::kZero;
using ori::Mod;
using ori::Mods;
using ori::Opcode;
using ori::Sign;
using target::Feature;

constexpr Sign signOf(ptx::Type type) { return ptx::isSigned(type) ? Sign::Signed : Sign::Unsigned; }
constexpr size_t slotsOf(ptx::Type type) { return (ptx::bitsOf(type) + 31) / 32; }

/// `base + offset` in a space. The base has two slots in Generic and Global, and one elsewhere; the offset fits an
/// instruction's field. Param is constant bank 0.
struct Address {
  ptx::Space space = ptx::Space::Generic;
  Vec base;
  int32_t offset = 0;
  std::optional<uint32_t> variable;  ///< In an object, the `.const` variable or the name that the linker adds.
  Vec policy;                        ///< From `.L2::cache_hint`.
};

/// Where a `.local` or `.param` variable of one call lives: in the frame, or in consecutive Variables.
struct Storage {
  bool inFrame = false;
  uint32_t start = 0;
  Operand base = ori::stackPointer();
};

/// A handler sees its instruction unguarded: a guard has become a branch around it.
///
/// A register narrower than 32 bits has garbage above its width. Operand numbers count from the result, which is 0.
class Lowering : public FlowBuilder {
 public:
  Lowering(ori::Function& fn, const ptx::Module& module, const Bodies& bodies, const KernelLayout& layout,
           const CallPlan& plan, const debug::Scopes* dwarf)
      : FlowBuilder(fn), module_(module), bodies_(bodies), layout_(layout), plan_(plan), dwarf_(dwarf) {}

  void lowerFunction(ptx::FunctionId root);

  const ptx::Module& module() const { return module_; }
  const ptx::Instr& instr() const { return *instr_; }
  bool has(ptx::Mod mod) const { return instr_->has(mod); }
  bool supports(Feature feature) const { return fn().target->has(feature); }
  bool supports(Mnemonic mnemonic) const { return fn().target->has(mnemonic); }
  ptx::Type type(size_t position = 0) const { return instr_->type(position); }
  size_t operandCount() const { return instr_->operandCount; }
  const ptx::Operand& operand(size_t number) const { return body().operands(*instr_)[number]; }
  std::span<const ptx::Operand> elements(size_t number) const { return body().elements(operand(number)); }
  std::span<const ptx::Operand> elements(const ptx::Operand& list) const { return body().elements(list); }
  /// The instruction is valid, but we cannot compile it.
  [[noreturn]] void unsupported(std::string_view what = {}) const;

  /// A register, constant, special register, variable's address, or `{a, b}` packed, in the slots of `type`.
  Vec read(const ptx::Operand& source, ptx::Type type);
  Vec read(size_t number, ptx::Type type) { return read(operand(number), type); }
  /// As the instruction's first type.
  Vec read(size_t number) { return read(number, type()); }
  /// The low slot, or a predicate with its `!` applied.
  Operand read32(size_t number) { return read(number, ptx::Type::B32).low(); }
  /// An integer narrower than 32 bits is extended to 32 as its type says.
  Vec readExtended(size_t number, ptx::Type type);

  /// To a register, a sink, or `{a, b}` unpacked. A register wider than `type` gets the value extended; `extended`
  /// says that a narrow value already is, to 32 bits.
  void write(const ptx::Operand& destination, const Vec& value, ptx::Type type, bool extended = false);
  /// To operand 0, which is exactly as wide as the value.
  void result(const Vec& value) { write(operand(0), value, operand(0).type, true); }

  /// The carry flag of `.cc`, as the machine has it: after a subtraction it is set if nothing was borrowed.
  Variable carry();

  /// For an access to `space`. A generic access to a named variable gets the variable's own space, and one to
  /// `.shared::cluster` becomes generic.
  Address address(const ptx::Operand& operand, ptx::Space space);
  /// The same, with the cache policy that ends the instruction's operands, if one does.
  Address hintedAddress(const ptx::Operand& operand, ptx::Space space);
  /// An access to a Generic, Global, Shared or Local address. `opcodes` are for those four; `mods` gain E, and the
  /// sources a descriptor, where the machine needs them.
  ori::Instr& access(const std::array<Opcode, 4>& opcodes, Mods mods, const Address& address, Operands defs,
                     const Vec& data = {}, const Vec& moreData = {});
  /// Puts the address's policy, if it has one, in place of the descriptor that starts at `slot` of the last access.
  void applyPolicy(const Address& address, size_t slot);
  Vec load(const Address& address, uint32_t bytes, Sign sign = Sign::Unsigned, Mods mods = {});
  void store(const Address& address, uint32_t bytes, const Vec& data, Mods mods = {});
  Vec toGeneric(ptx::Space space, const Vec& address);
  /// From the low half of a generic address in the shared window.
  Operand toShared(Operand generic);
  /// Something that the driver puts into bank 0, `skipped` bytes after the place that the layout names.
  Vec loadDriverWords(uint32_t target::ConstantBankLayout::* field, size_t slots = 1, uint32_t skipped = 0);
  /// The word that the loader gives a named texture, sampler or surface.
  Operand loadHandleSlot(const ptx::Operand& name);
  const ptx::Variable* variableOf(const ptx::Operand& operand) const;

  /// The storage of the parameter, result or call argument that `operand` names; null for anything else.
  const Storage* parameterStorage(const ptx::Operand& operand) const;
  /// Up to 16 bytes at an offset that is aligned to their size, or to 4.
  Vec loadParameter(const Storage& storage, uint32_t offset, uint32_t bytes);
  void storeParameter(const Storage& storage, uint32_t offset, uint32_t bytes, const Vec& data);
  /// The kernel or function that is being compiled, into which any others are inlined.
  const ptx::Function& outermost() const { return module_.functions[calls_.front().function]; }
  /// Calls a function of the driver's. Each argument is aligned to its size.
  Vec callService(std::string_view name, Operands arguments, uint32_t resultWords);
  /// The function of the driver's that this instruction stands for, if it is such a `tex.grad`.
  std::string gradientService() const;
  bool inKernelBody() const { return calls_.size() == 1 && fn().isKernel; }
  /// Returns the local address.
  Operand allocateOnStack(Operand bytes, uint32_t alignment);

 private:
  /// One inlined call of a function, or the function that is being compiled.
  struct Call {
    ptx::FunctionId function;
    const ptx::Body* body = nullptr;
    const ptx::Instr* site = nullptr;
    size_t next = 0;
    uint32_t frameStart = 0;
    uint32_t lineTag = 0;  ///< The bits above `CodeOptions::lineBits`.
    BlockId returnBlock;
    BlockId continuation;  ///< The join of the guard at the call site, if it has one.
    IdMap<ptx::RegId, Variable> registers;
    IdMap<ptx::RegId, uint8_t> assignments;  ///< At most this many, counted up to 2.
    IdMap<ptx::LabelId, BlockId> labels;
    std::vector<Storage> variables;
    std::vector<Storage> parameters;
    std::vector<Storage> results;
    std::optional<Address> canary;
  };

  const ptx::Body& body() const { return *calls_.back().body; }
  const ptx::Function& function() const { return module_.functions[calls_.back().function]; }
  Variable registerVariable(ptx::RegId reg);
  BlockId labelBlock(ptx::LabelId label);
  Vec symbolAddress(const ptx::Operand& symbol);

  void lowerInstr();
  Operand readGuard();
  void lowerControl();
  void enter(ptx::FunctionId function);
  void placeThreadState();
  void shareThreadState();
  void checkNarrowParameters() const;
  Storage allocate(const ptx::Variable& variable, bool inFrame);
  void beginCall(BlockId continuation);
  void endCall();
  std::vector<Operand> readArgument(const ptx::Operand& argument, const ptx::Variable& formal);
  void writeArgument(const ptx::Operand& argument, const ptx::Variable& formal, std::span<const Operand> words);

  llvm::SmallVector<ptx::Operand, 4> formalOperands(const ptx::Variable& formal, ptx::Base base, size_t index) const;
  std::vector<Operand> readRegisters(std::span<const ptx::Operand> registers, const ptx::Variable& formal);
  void writeRegisters(std::span<const ptx::Operand> registers, const ptx::Variable& formal,
                      std::span<const Operand> words);
  void writeParameter(size_t index, std::span<const Operand> words);
  std::vector<Operand> readResult(size_t index);

  void reserveArgumentArea(ptx::FunctionId root);
  void receiveArguments();
  void returnToCaller();
  Vec callTarget();
  void emitCall();
  Vec functionAddress(const ptx::Operand& symbol);
  Vec serviceTarget(uint32_t service);
  Vec objectTarget(uint32_t function);
  Vec selectTarget(Operand pointer);
  Vec globalAddress(uint32_t place);
  Vec loadAddressSlot(SlotKey key);

  /// Above the local variables of the device function that was just entered, if they are worth it.
  void placeCanary();
  void checkCanary();
  void checkStackPointer(Operand pointer);

  void setPtxLine(uint32_t line) { setLine(calls_.back().lineTag | line); }
  bool debugging() const { return fn().options.debug; }
  bool isNamedByDwarf(const ptx::Variable& variable) const;
  void beginMarking();
  void mark(ori::Mark what, const Vec& sources = {});
  void markRegister(ptx::RegId reg);
  void markAssignments();
  void markStatement();

  const ptx::Module& module_;
  const Bodies& bodies_;
  const KernelLayout& layout_;
  const CallPlan& plan_;
  const debug::Scopes* dwarf_;
  std::vector<debug::Scope> scopes_;
  size_t nextScope_ = 0;
  std::vector<debug::Scope> openScopes_;
  std::vector<ptx::RegId> assigned_;  ///< Under -g, by this instruction.
  std::vector<Call> calls_;
  std::vector<Storage> threadState_;  ///< For each variable of the module, if it has such state.
  const ptx::Instr* instr_ = nullptr;
  Variable carry_;
  Operand sharedBase_;
  uint32_t frameTop_ = 0;
  uint32_t argumentAlignment_ = 0;
  Operand resultAddress_;
};

/// For a load or store of the current instruction: what its own modifiers and `rule` ask of the caches.
Mods cacheModifiers(const Lowering& l, const Address& address, ori::CacheRule rule);

#define LOWER(opcode, handler) void handler(Lowering& l);
#define LOWER_FLOAT(opcode, handler) void handler(Lowering& l);
#include "lower/handlers.def"
#undef LOWER
#undef LOWER_FLOAT

/// `%is_explicit_cluster`, `%clusterid` or `%cluster_ctaid`.
Operand readClusterRegister(Lowering& l, ptx::Special special, uint32_t axis);
Vec readSpecialRegister(Lowering& l, const ptx::Operand& special);

}  // namespace ptxng::lower
