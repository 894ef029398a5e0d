// The checks of the stack that options ask for.
#include "lower/lowering.h"

namespace ptxng::lower {
namespace {

constexpr uint32_t kCanaryBytes = 8;
/// ptxas sees no risk in so few bytes of local variables.
constexpr uint32_t kHarmlessBytes = 8;

void trapIf(Lowering& l, Operand condition, int32_t mark) {
  l.ifThen(condition, [&] {
    l.emit(Opcode::BPT, {Mod::TRAP}, {}, {imm(1)}).offset = mark;
    l.exit();
  });
}

Vec secretOf(Lowering& l) { return l.loadDriverWords(&target::ConstantBankLayout::stackCanary, 2); }

}  // namespace

void Lowering::placeCanary() {
  Call& call = calls_.back();
  const bool hasAlloca = calls_.size() == 1 && fn().resources.hasAlloca;
  if (!fn().options.protectStack || inKernelBody() || (frameTop_ - call.frameStart <= kHarmlessBytes && !hasAlloca))
    return;
  const Storage storage =
      allocate({.name = "canary", .line = line(), .alignment = kCanaryBytes, .size = kCanaryBytes}, true);
  call.canary = {ptx::Space::Local, storage.base, static_cast<int32_t>(storage.start)};
  store(*call.canary, kCanaryBytes, secretOf(*this));
  last().flags.isVolatile = true;
}

void Lowering::checkCanary() {
  const std::optional<Address>& place = calls_.back().canary;
  if (!place) return;
  const Vec found = load(*place, kCanaryBytes);
  last().flags.isVolatile = true;
  trapIf(*this, compare(Mod::NE, Sign::Unsigned, found, secretOf(*this)), ori::kCanaryTrap);
}

void Lowering::checkStackPointer(Operand pointer) {
  if (!fn().options.checkStackPointer) return;
  // Signed, so that a pointer that has wrapped below zero fails too.
  trapIf(*this, compare(Mod::LT, Sign::Signed, pointer, readSpecial("SR_LMEMHIOFF")), 0);
}

}  // namespace ptxng::lower
