#include "lower/function_pointers.h"

#include <algorithm>

#include "lower/convention.h"

namespace ptxng::lower {
namespace {

class AddressFinder {
 public:
  explicit AddressFinder(const ptx::Module& module) : module_(module), taken_(module.functions.size()) {}

  void scan(const ptx::Variable& variable) {
    for (const ptx::AddressInitializer& address : variable.addresses) note(address.base, address.index);
  }

  void scan(const ptx::Body& body) {
    for (const ptx::Variable& variable : body.variables) scan(variable);
    for (const ptx::Operand& element : body.elementPool) note(element.base, element.index);
    for (const ptx::Instr& instr : body.instrs) {
      if (instr.opcode == ptx::Opcode::Call) continue;
      for (const ptx::Operand& operand : body.operands(instr)) note(operand.base, operand.index);
    }
  }

  std::vector<ptx::FunctionId> taken(bool kernels) const {
    std::vector<ptx::FunctionId> found;
    for (size_t index = 0; index < taken_.size(); ++index) {
      const ptx::Function& function = module_.functions[ptx::FunctionId(index)];
      const bool wanted = kernels ? function.isKernel : function.defined && !function.isKernel;
      if (taken_[ptx::FunctionId(index)] != 0 && wanted) found.emplace_back(index);
    }
    return found;
  }

 private:
  void note(ptx::Base base, uint32_t index) {
    if (base == ptx::Base::Function) taken_[resolveAlias(module_, ptx::FunctionId(index))] = 1;
  }

  const ptx::Module& module_;
  IdMap<ptx::FunctionId, uint8_t> taken_;
};

}  // namespace

std::span<const ptx::FunctionId> FunctionPointers::targets() const {
  std::call_once(found_, [&] {
    AddressFinder finder(module_);
    for (const ptx::Variable& variable : module_.variables) finder.scan(variable);
    for (size_t index = 0; index < module_.functions.size(); ++index) {
      const ptx::FunctionId id(index);
      if (!module_.functions[id].defined) continue;
      if (!module_.functions[id].isKernel) {
        finder.scan(*bodies_[id]);
        continue;
      }
      // A kernel's body belongs to the job that compiles it, which also reports its errors.
      Diagnostics diagnostics;
      const ptx::Body body = ptx::parseBody(module_, id, diagnostics);
      if (!diagnostics.failed()) finder.scan(body);
    }
    targets_ = finder.taken(false);
    kernels_ = finder.taken(true);
  });
  return targets_;
}

std::span<const ptx::FunctionId> FunctionPointers::kernels() const {
  targets();
  return kernels_;
}

uint32_t FunctionPointers::pointerTo(ptx::FunctionId function) const {
  const auto found = std::ranges::equal_range(targets(), resolveAlias(module_, function));
  return found.empty() ? 0 : static_cast<uint32_t>(found.begin() - targets().begin() + 1) * kEntryBytes;
}

}  // namespace ptxng::lower
