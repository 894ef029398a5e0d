#include "driver/callees.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/STLExtras.h>

#include <algorithm>

#include "driver/explanations.h"
#include "driver/warpgroup_notes.h"
#include "emit/routines.h"
#include "explain/explain.h"
#include "lower/convention.h"
#include "lower/gradient_calls.h"
#include "lower/lower.h"
#include "lower/named_handles.h"
#include "ori/abi.h"

namespace ptxng::driver {
namespace {

class CalleeLinker {
 public:
  CalleeLinker(const ModuleContext& context, const lower::KernelLayout& layout, const lower::CallPlan& plan,
               ori::Function& kernel, CompiledKernel& result)
      : context_(context), layout_(layout), plan_(plan), kernel_(kernel), result_(result) {}

  cubin::KernelCode run(ptx::FunctionId id) {
    compileAhead(id);
    nodes_.push_back({.function = id, .frameBytes = kernel_.resources.frameBytes});
    if (layout_.callsIndirectly()) {
      nodes_.emplace_back();
      for (const ptx::FunctionId target : layout_.pointerTargets()) addEdge(kAnyTarget, target);
    }
    for (uint32_t node = 0; node < nodes_.size(); ++node) {
      if (nodes_[node].function.valid()) visit(node);
    }
    fillFunctionTable();
    emit::linkRoutines(kernel_, [&](uint32_t function) { return nodes_[numbers_.lookup(function)].start; });
    cubin::KernelCode machine = machineCodeOf(kernel_, std::move(services_));
    machine.stackSize = deepestStack();
    machine.quadStackSize = std::max(machine.quadStackSize, quadStackBytes_);
    if (result_.recurses && !kernel_.options.positionIndependent) machine.stackSize = cubin::kUnknownStack;
    machine.routines = std::move(routines_);
    return machine;
  }

 private:
  /// The node that stands for the unknown target of an indirect call. The kernel is node 0.
  static constexpr uint32_t kAnyTarget = 1;

  struct Node {
    ptx::FunctionId function;
    uint32_t frameBytes = 0;
    uint32_t start = 0;
    std::vector<uint32_t> callees;
  };

  /// Fills the cache on spare threads. Where a function's jump tables go is known only once those before it are placed.
  void compileAhead(ptx::FunctionId kernel) {
    if (context_.threads.countFor(layout_.callees()) == 1) return;
    llvm::DenseSet<uint32_t> seen;
    std::vector<ptx::FunctionId> called;
    const auto add = [&](std::span<const ptx::FunctionId> functions) {
      for (const ptx::FunctionId id : functions) {
        if (context_.module.functions[id].defined && seen.insert(id.index()).second) called.push_back(id);
      }
    };
    if (layout_.callsIndirectly()) add(layout_.pointerTargets());
    for (size_t next = 0; next <= called.size(); ++next)
      add(plan_.unitOf(next == 0 ? kernel : called[next - 1]).called);
    context_.threads.forEach(called, [&](ptx::FunctionId id) {
      try {
        if (const lower::CallUnit unit = plan_.unitOf(id); !unit.hasJumpTables) compile(id, unit);
      } catch (const CompileError&) {  // NOLINT(bugprone-empty-catch): it is thrown again in the function's turn.
      }
    });
  }

  void addEdge(uint32_t caller, ptx::FunctionId callee) {
    if (!context_.module.functions[callee].defined) return services_.push_back(context_.layout.serviceIndex(callee));
    const auto [entry, added] = numbers_.try_emplace(callee.index(), nodes_.size());
    nodes_[caller].callees.push_back(entry->second);
    if (added) nodes_.push_back({.function = callee});
  }

  void visit(uint32_t node) {
    const ptx::FunctionId id = nodes_[node].function;
    const lower::CallUnit unit = plan_.unitOf(id);
    for (const ptx::FunctionId callee : unit.called) addEdge(node, callee);
    for (const std::string& name : unit.gradientServices) {
      if (lower::callsForGradients(&context_.target)) services_.push_back(context_.layout.serviceIndex(name));
    }
    for (const std::string& name : unit.copyServices) {
      if (context_.target.has(target::Feature::LocalCopiesOnly))
        services_.push_back(context_.layout.serviceIndex(name));
    }
    if (unit.callsIndirectly) nodes_[node].callees.push_back(kAnyTarget);
    if (node == 0) return;

    const CompiledFunction& compiled = compile(id, unit);
    const ori::Resources& resources = compiled.code.resources;
    result_.phaseReport.dumps += compiled.dumps;
    llvm::append_range(result_.phaseReport.histories, compiled.histories);
    if (result_.explanation && compiled.explanation) explain::addCallee(*result_.explanation, *compiled.explanation);
    noteWarpgroupLosses(compiled.code, result_.diagnostics);
    const uint32_t start = nodes_[node].start = emit::appendRoutine(kernel_, compiled.code);
    nodes_[node].frameBytes = resources.frameBytes;
    quadStackBytes_ = std::max(quadStackBytes_, resources.quadStackBytes());
    result_.debug.emplace_back(compiled.debug).start = start;
    routines_.push_back({.name = compiled.code.name,
                         .offset = start,
                         .frameSize = resources.frameBytes,
                         .frameRules = compiled.code.code.frameRules,
                         .returnAddressRegister = ori::abi::kReturnAddress});
    const auto callee = std::ranges::lower_bound(layout_.callees(), id) - layout_.callees().begin();
    result_.callees[callee] = {context_.module.functions[id].name, resources.frameBytes, resources.spillStoreBytes,
                               resources.spillLoadBytes};
  }

  void addSharedOffsets(ptx::FunctionId id, std::vector<uint32_t>& key) const {
    const ptx::Body& body = *context_.bodies[id];
    for (const ptx::Operand& operand : llvm::concat<const ptx::Operand>(body.operandPool, body.elementPool)) {
      if (operand.base != ptx::Base::ModuleVariable && operand.base != ptx::Base::BodyVariable) continue;
      const ptx::Variable* variable = variableOf(operand, context_.module, context_.module.functions[id], body);
      if (variable != nullptr && lower::isNamedHandle(*variable)) key.push_back(layout_.handleSlotOf(operand));
      if (variable != nullptr && variable->space == ptx::Space::Shared) key.push_back(layout_.offsetOf(id, operand));
    }
  }

  const CompiledFunction& compile(ptx::FunctionId id, const lower::CallUnit& unit) {
    const auto tablesEnd = static_cast<uint32_t>(4 * kernel_.code.jumpTables.size());
    const uint32_t firstTableByte = unit.hasJumpTables ? std::max(tablesEnd, kernel_.resources.firstTableByte) : 0;
    std::vector<uint32_t> key = {id.index(), kernel_.resources.registerLimit, firstTableByte,
                                 static_cast<uint32_t>(unit.inlined.size())};
    for (const ptx::FunctionId member : unit.inlined) key.push_back(member.index());
    addSharedOffsets(id, key);
    for (const ptx::FunctionId member : unit.inlined) addSharedOffsets(member, key);
    return context_.callees.find({reinterpret_cast<const char*>(key.data()), 4 * key.size()}, [&] {
      const auto lowered = [&] {
        ori::Function fn = lower::lowerFunction(context_.module, context_.bodies, id, layout_, plan_, context_.target,
                                                kernel_.options, firstTableByte, context_.debug.dwarf());
        fn.resources.registerLimit = kernel_.resources.registerLimit;
        return fn;
      };
      phases::Report report;
      ori::Function fn = phases::compileFunction(lowered, context_.phases, report);
      CompiledFunction compiled = {ori::Function(fn.name, context_.target, fn.options), std::move(report.dumps),
                                   std::move(report.histories)};
      compiled.debug = debug::describeFunction(context_.module, context_.bodies, id, fn);
      compiled.explanation = explainFunction(context_, id, layout_, fn, report, "the kernel");
      compiled.code.resources = fn.resources;
      compiled.code.code = std::move(fn.code);
      const std::lock_guard lock(timesMutex_);
      result_.phaseReport.addTimes(report);
      return compiled;
    });
  }

  void fillFunctionTable() {
    if (!layout_.callsIndirectly() || kernel_.options.avoidsJumpTableBank) return;
    const lower::FunctionPointers& pointers = context_.layout.functionPointers();
    std::vector<uint32_t>& bank = kernel_.code.jumpTables;
    bank.resize(std::max<size_t>(bank.size(), pointers.tableBytes() / 4));
    // As in ptxas's table, a call through the null pointer goes to a misaligned address.
    bank[0] = 1;
    for (const ptx::FunctionId target : pointers.targets()) {
      bank[pointers.pointerTo(target) / 4] = nodes_[numbers_.lookup(target.index())].start;
    }
  }

  /// Along the chains of calls that close no cycle. What recursion needs beyond that is up to the launch's stack limit.
  uint32_t deepestStack() const {
    std::vector<uint64_t> depths(nodes_.size());
    std::vector<uint8_t> entered(nodes_.size());
    std::vector<uint8_t> left(nodes_.size());
    std::vector<std::pair<uint32_t, size_t>> path = {{0, 0}};
    while (!path.empty()) {
      const uint32_t number = path.back().first;
      const Node& node = nodes_[number];
      if (const size_t next = path.back().second++; next < node.callees.size()) {
        if (std::exchange(entered[node.callees[next]], 1) == 0) path.emplace_back(node.callees[next], 0);
        continue;
      }
      uint64_t below = 0;
      for (const uint32_t callee : node.callees) {
        below = std::max(below, depths[callee]);
        result_.recurses |= left[callee] == 0;
      }
      left[number] = 1;
      depths[number] = node.frameBytes + below;
      path.pop_back();
    }
    if (depths[0] > lower::kMaxFrameBytes) throw CompileError(0, "The kernel's stack exceeds 512 KB for each thread");
    return static_cast<uint32_t>(depths[0]);
  }

  const ModuleContext& context_;
  const lower::KernelLayout& layout_;
  const lower::CallPlan& plan_;
  ori::Function& kernel_;
  CompiledKernel& result_;
  std::mutex timesMutex_;
  std::vector<Node> nodes_;
  llvm::DenseMap<uint32_t, uint32_t> numbers_;
  std::vector<cubin::RoutineCode> routines_;
  std::vector<uint32_t> services_;
  uint32_t quadStackBytes_ = 0;
};

}  // namespace

const CompiledFunction& CalleeCache::find(llvm::StringRef key, llvm::function_ref<CompiledFunction()> compile) {
  std::unique_lock lock(mutex_);
  if (const auto found = functions_.find(key); found != functions_.end()) return found->second;
  lock.unlock();
  CompiledFunction compiled = compile();
  lock.lock();
  return functions_.try_emplace(key, std::move(compiled)).first->second;
}

cubin::KernelCode addCallees(const ModuleContext& context, ptx::FunctionId id, const lower::KernelLayout& layout,
                             const lower::CallPlan& plan, ori::Function& kernel, CompiledKernel& result) {
  return CalleeLinker(context, layout, plan, kernel, result).run(id);
}

}  // namespace ptxng::driver
