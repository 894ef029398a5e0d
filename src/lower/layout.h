// Where each variable lives, as ptxas places it. Local variables and call parameters are the lowering's business.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "cubin/description.h"
#include "lower/function_pointers.h"
#include "ptx/body.h"
#include "ptx/module.h"
#include "support/diagnostics.h"
#include "target/target.h"

namespace ptxng::lower {

/// Who supplies addresses, and how the code gets them.
struct Linking {
  bool relocatable = false;
  bool extensible = false;  ///< A whole program that may name what the device runtime defines.
  bool positionIndependent = true;
  bool linksItself = false;                ///< No other object will join this relocatable one.
  bool bankPointers = false;               ///< See `target::Feature::BankPointers`.
  const target::Target* target = nullptr;  ///< It decides which copies and fetches the driver makes.
};

/// The `.global` and `.const` variables of a module. It is fixed before any kernel compiles, and threads share it.
class ModuleLayout {
 public:
  /// `bodies` must hold each device function, and for the time of this call each kernel that `declaresStatics`,
  /// `mayUseGradients` or `mayCopyThroughDriver`. A relocatable object also has the `.shared` variables outside kernels
  /// here.
  ModuleLayout(const ptx::Module& module, const Bodies& bodies, Diagnostics& diagnostics, Linking linking = {});

  bool relocatable() const { return relocatable_; }

  /// For a `.const` variable its offset in bank 3; for a `.global` one the offset of its address in bank 4.
  /// For a texture, sampler or surface, its index in `data().handles`.
  /// In an object, and for a `.global` one without bank 4, the variable's index in `data().variables`. `base` is
  /// ModuleVariable, or BodyVariable for one declared in `function`.
  uint32_t offsetOf(ptx::FunctionId function, ptx::Base base, uint32_t index) const;

  /// What dynamic shared memory is aligned to; 0 if the module declares none.
  uint32_t dynamicSharedAlignment() const { return dynamicSharedAlignment_; }
  const FunctionPointers& functionPointers() const { return functionPointers_; }
  /// The number in `ModuleData::services` of a function whose address the loader supplies.
  uint32_t serviceIndex(ptx::FunctionId function) const {
    return std::ranges::find(services_, function) - services_.begin();
  }
  uint32_t serviceIndex(std::string_view name) const {
    return std::ranges::find(data_.services, name, &cubin::Service::name) - data_.services.begin();
  }
  /// The same for a kernel. In position-independent code these come last, and only if their address is taken.
  uint32_t kernelService(ptx::FunctionId kernel) const;
  uint32_t serviceSlot(uint32_t service) const;
  bool takesConstantPointers() const { return constantsAreGlobal_ || constantOrigin_ != 0; }
  /// What `.const` addresses count from. Where a `.ptr .const` parameter names a bank, they all do.
  uint32_t constantOrigin() const { return constantOrigin_; }
  /// Elsewhere the host can only point such a parameter to global memory. All `.const` variables and accesses are then
  /// global ones.
  bool constantsAreGlobal() const { return constantsAreGlobal_; }
  ptx::Space actualSpace(ptx::Space space) const {
    return space == ptx::Space::Const && constantsAreGlobal_ ? ptx::Space::Global : space;
  }
  const cubin::ModuleData& data() const { return data_; }
  cubin::ModuleData takeData() &&;

 private:
  class Builder;

  size_t keyOf(ptx::FunctionId function, ptx::Base base, uint32_t index) const {
    return base == ptx::Base::BodyVariable ? firstKeys_[function] + index : index;
  }

  const ptx::Module& module_;
  bool relocatable_;
  bool positionIndependent_;
  bool constantsAreGlobal_ = false;
  uint32_t constantOrigin_ = 0;
  IdMap<ptx::FunctionId, uint32_t> firstKeys_;
  std::vector<uint32_t> offsets_;
  uint32_t dynamicSharedAlignment_ = 0;
  FunctionPointers functionPointers_;
  std::vector<ptx::FunctionId> services_;
  cubin::ModuleData data_;
};

/// The parameters and shared memory of one kernel. In an object a device function has one too, with neither.
class KernelLayout {
 public:
  /// `bodies` must hold the kernel and each defined device function. Reports a kernel that exceeds a limit.
  KernelLayout(const ptx::Module& module, const ModuleLayout& moduleLayout, const Bodies& bodies,
               ptx::FunctionId kernel, const target::Target& target, Diagnostics& diagnostics);

  /// Where the variable that a Symbol or Address operand of `function` names lives, without the operand's own offset:
  ///   `.shared`           its offset in the block's shared memory, the reserved start included
  ///   `.const`            its offset in bank 3
  ///   `.global`           the offset in bank 4 of its 64-bit address
  ///   kernel parameter    its offset in bank 0
  /// In an object, all but a parameter give the index of their cubin::CodeRelocation.
  uint32_t offsetOf(ptx::FunctionId function, const ptx::Operand& operand) const;

  /// The device functions that the kernel may reach, in the module's order. Aliases are resolved.
  std::span<const ptx::FunctionId> callees() const { return callees_; }
  bool callsIndirectly() const { return callsIndirectly_; }
  /// What its indirect calls may reach.
  std::span<const ptx::FunctionId> pointerTargets() const {
    return callsIndirectly_ ? module().functionPointers().targets() : std::span<const ptx::FunctionId>();
  }
  const ModuleLayout& module() const { return *moduleLayout_; }

  const std::vector<cubin::Parameter>& parameters() const { return parameters_; }
  const cubin::HandleSlots& handles() const { return handles_; }
  /// The offset in bank 0 of the handle of the texture, sampler or surface that `operand` names.
  uint32_t handleSlotOf(const ptx::Operand& operand) const;
  /// In an object: its number, as a cubin::CodeRelocation has it.
  uint32_t handleNumberOf(const ptx::Operand& operand) const;
  /// In a whole program: the `kernelService` of each kernel whose address it or its callees take.
  const std::vector<uint32_t>& takenKernels() const { return takenKernels_; }
  uint32_t parameterBytes() const { return parameterBytes_; }
  /// Without the reserved start.
  uint64_t staticSharedBytes() const { return staticSharedBytes_; }
  bool hasStaticShared() const { return hasStaticShared_; }
  /// 0 if the kernel needs no shared section.
  uint32_t sharedAlignment() const { return sharedAlignment_; }
  /// In an object, the `.shared` variables of the kernel's body. The figures above count only these.
  const std::vector<cubin::DataVariable>& ownShared() const { return ownShared_; }

 private:
  /// A variable of the module has an invalid `function`.
  struct SharedPlace {
    ptx::FunctionId function;
    uint32_t index = 0;
    uint32_t offset = 0;

    auto operator<=>(const SharedPlace&) const = default;
  };

  std::vector<ptx::VariableId> findUses(const ptx::Module& module, const Bodies& bodies, ptx::FunctionId kernel);
  void placeParameters(const ptx::Module& module, const ptx::Function& kernel, Diagnostics& diagnostics);
  void placeShared(const ptx::Module& module, const Bodies& bodies, ptx::FunctionId kernel,
                   std::span<const ptx::VariableId> used, uint32_t reservedBytes);
  uint32_t namedParameterOf(const ptx::Operand& operand) const;
  void listOwnShared(const ptx::Body& body, ptx::FunctionId kernel);

  const ModuleLayout* moduleLayout_;
  uint32_t parameterBase_;
  std::vector<ptx::FunctionId> callees_;
  std::vector<uint32_t> takenKernels_;
  bool callsIndirectly_ = false;
  std::vector<cubin::Parameter> parameters_;
  uint32_t parameterBytes_ = 0;
  cubin::HandleSlots handles_;
  std::vector<SharedPlace> shared_;  ///< Sorted by function, then index.
  std::vector<cubin::DataVariable> ownShared_;
  bool hasStaticShared_ = false;
  uint64_t staticSharedBytes_ = 0;
  uint32_t sharedAlignment_ = 0;
};

void checkSharedBytes(std::string_view kernel, uint64_t bytes, const target::Target& target, Diagnostics& diagnostics);

cubin::Binding bindingOf(ptx::Linkage linkage);
/// The symbol of a variable that is not placed yet. One of a body has a `number` that makes its name unique.
cubin::DataVariable describeVariable(const ptx::Variable& variable, std::optional<size_t> number, bool relocatable);

}  // namespace ptxng::lower
