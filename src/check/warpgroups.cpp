// Warpgroup products, and the register count as USETMAXREG changes it.
#include <fmt/format.h>

#include <algorithm>
#include <bitset>

#include "check/checks.h"
#include "check/flow.h"

namespace ptxng::check {
namespace {

using mercury::Mnemonic;
using mercury::Mod;
using mercury::Operand;
using mercury::OperandKind;

/// No wait can tell older groups apart.
constexpr uint32_t kOldestGroup = 8;
constexpr uint32_t kFirstProductRegister = 24;

bool isProduct(const Step& step) { return step.timing.port == target::Port::Wgmma; }

bool includes(const Operand& operand, uint32_t reg) {
  return operand.kind == OperandKind::Gpr && operand.reg != mercury::kRZ && reg - operand.reg < operand.width;
}

Mod shapeOf(const mercury::Instruction& product) { return product.mods[product.mods.has(Mod::SP) ? 1 : 0]; }

class WarpgroupAnalysis {
 public:
  struct Unfinished {
    uint32_t step;
    uint32_t commits;

    auto operator<=>(const Unfinished&) const = default;
  };
  struct State {
    std::vector<Unfinished> products;  ///< By step.
    /// The registers that other instructions have touched since the last WARPGROUP.ARRIVE.
    std::bitset<256> unannounced;
    bool arrived = false;
    uint32_t owned = 0;

    bool operator==(const State&) const = default;
  };

  WarpgroupAnalysis(const Program& program, const Options& options, Report& report)
      : program_(program), options_(options), report_(report) {}

  State entry(bool kernel) const { return {.owned = kernel ? program_.code().registerCount : ~0U}; }
  void leave(State& /*state*/, uint32_t /*step*/, bool /*taken*/) const {}

  void run(State& state, uint32_t index) {
    const Step& step = program_[index];
    const mercury::Instruction& instruction = step.instruction;
    for (const Access& access : program_.accesses(step)) {
      if (access.file == target::RegisterFile::Gpr && !checkAccess(state, index, access)) break;
    }
    if (isProduct(step)) {
      issue(state, index);
    } else if (instruction.mnemonic == Mnemonic::USETMAXREG) {
      state.owned = static_cast<uint32_t>(instruction.use(0).value);
    } else if (instruction.mnemonic == Mnemonic::WARPGROUP && instruction.mods.has(Mod::ARRIVE)) {
      state.arrived = true;
      state.unannounced.reset();
    } else if (instruction.mnemonic == Mnemonic::WARPGROUP) {
      std::erase_if(state.products, [&](Unfinished product) { return product.commits > instruction.use(0).value; });
    }
  }

  static bool merge(State& into, const State& from) {
    const State before = into;
    into.products.insert(into.products.end(), from.products.begin(), from.products.end());
    keepYoungest(into.products);
    into.unannounced |= from.unannounced;
    into.arrived &= from.arrived;
    into.owned = std::min(into.owned, from.owned);
    return into != before;
  }

 private:
  static void keepYoungest(std::vector<Unfinished>& products) {
    std::ranges::sort(products);
    products.erase(std::ranges::unique(products, {}, &Unfinished::step).begin(), products.end());
  }

  void issue(State& state, uint32_t index) {
    if (!state.arrived) {
      report_.add(Fault::MissingWait, index,
                  fmt::format("`{}` starts a group without a WARPGROUP.ARRIVE", program_.text(index)));
    }
    state.products.push_back({index, 0});
    keepYoungest(state.products);
    if (!program_[index].instruction.mods.has(Mod::GSB0)) return;
    for (Unfinished& product : state.products) product.commits = std::min(product.commits + 1, kOldestGroup);
    // Our compiler gives each group an arrival of its own.
    state.arrived = !options_.strict;
  }

  /// Returns false after a finding.
  bool checkAccess(State& state, uint32_t index, const Access& access) {
    const auto fault = [&](Fault kind, uint32_t cause, const std::string& text) {
      report_.add(kind, index, cause, fmt::format("`{}` uses R{}, {}", program_.text(index), access.reg, text));
      return false;
    };
    if (access.reg + target::kReservedRegisters >= state.owned) {
      return fault(Fault::RegisterCount, index, fmt::format("but the warp may have only {} registers", state.owned));
    }
    if (options_.strict && isProduct(program_[index]) && access.reg < kFirstProductRegister) {
      return fault(Fault::Alignment, index,
                   fmt::format("but ptxas keeps a product's operands at R{} or above", kFirstProductRegister));
    }
    if (!isProduct(program_[index])) {
      state.unannounced.set(access.reg);
    } else if (state.unannounced[access.reg]) {
      return fault(Fault::MissingWait, index, "which another instruction has used since the last WARPGROUP.ARRIVE");
    }
    for (const Unfinished product : state.products) {
      if (!conflicts(program_[product.step].instruction, program_[index], access)) continue;
      return fault(Fault::MissingWait, product.step,
                   fmt::format("while {} may be unfinished", program_.cite(product.step)));
    }
    return true;
  }

  bool conflicts(const mercury::Instruction& product, const Step& step, const Access& access) const {
    if (includes(product.def(0), access.reg)) {
      const bool continues =
          isProduct(step) && step.instruction.def(0) == product.def(0) && shapeOf(step.instruction) == shapeOf(product);
      return !continues;
    }
    const bool harmless = !access.write && (isProduct(step) || !options_.strict);
    return !harmless &&
           std::ranges::any_of(product.uses(), [&](const Operand& use) { return includes(use, access.reg); });
  }

  const Program& program_;
  const Options& options_;
  Report& report_;
};

}  // namespace

void checkWarpgroups(const Program& program, const Options& options, Report& report) {
  bool concerned = false;
  for (uint32_t index = 0; index < program.size(); ++index) {
    concerned |= isProduct(program[index]) || program[index].instruction.mnemonic == Mnemonic::USETMAXREG;
  }
  if (!concerned) return;
  WarpgroupAnalysis analysis(program, options, report);
  Flow(program, analysis, report).solve();
}

}  // namespace ptxng::check
