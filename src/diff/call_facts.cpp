// The facts of `.nv.callgraph` and `.nv.prototype`. Inlining removes edges, so what is compared is what each function
// reaches through any chain of the file's own functions.
#include <fmt/core.h>
#include <llvm/ADT/SetVector.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/Support/Endian.h>

#include "diff/facts.h"
#include "diff/listing.h"

namespace ptxng::diff {
namespace {

std::string prototypeAt(const cubin::File& file, uint32_t offset) {
  const cubin::Section* names = file.findSection(".strtab");
  if (names == nullptr) return {};
  const llvm::StringRef text(reinterpret_cast<const char*>(names->data.data()), names->data.size());
  return fmt::format("'{}'", text.substr(offset).split('\0').first.str());
}

/// ptxas also lists an indirect call for each routine of its own that it inlined for `tcgen05`.
bool callsThroughRegister(const cubin::File& file, const cubin::Kernel& function) {
  for (size_t index = 0; index < function.code.size() / mercury::kInstructionBytes; ++index) {
    const std::optional<mercury::Instruction> instruction = decodeAt(file, function, index);
    if (!instruction) return true;
    if (instruction->mnemonic != mercury::Mnemonic::CALL) continue;
    for (const mercury::Operand& source : instruction->uses()) {
      if (source.kind == mercury::OperandKind::Gpr || source.kind == mercury::OperandKind::UGpr) return true;
    }
  }
  return false;
}

struct CallNode {
  std::vector<uint32_t> callees;  ///< Those that the file defines.
  std::vector<std::string> needs;
};

}  // namespace

std::vector<CallGraphEntry> readPairs(const cubin::File& file, std::string_view sectionName) {
  std::vector<CallGraphEntry> entries;
  const cubin::Section* section = file.findSection(sectionName);
  int32_t list = 0;
  for (size_t at = 0; section != nullptr && at + 8 <= section->data.size(); at += 8) {
    const uint32_t first = llvm::support::endian::read32le(&section->data[at]);
    const uint32_t second = llvm::support::endian::read32le(&section->data[at + 4]);
    if (first == 0) list = static_cast<int32_t>(second);
    entries.push_back({list, first, second});
  }
  return entries;
}

void addCallFacts(const cubin::File& file, Facts& facts) {
  const std::vector<cubin::Symbol>& symbols = file.symbols();
  const auto isDefined = [&](uint32_t index) { return index < symbols.size() && symbols[index].section != nullptr; };
  std::vector<CallNode> nodes(symbols.size());
  std::vector<bool> hasCode(symbols.size());
  std::vector<bool> callsIndirectly(symbols.size());
  for (const cubin::Kernel& kernel : file.kernels()) {
    hasCode[kernel.symbol] = true;
    callsIndirectly[kernel.symbol] = file.sm() < 100 || callsThroughRegister(file, kernel);
  }
  std::vector<bool> inData(symbols.size());
  for (const cubin::Section& section : file.sections()) {
    if (section.name != ".nv.global.init" && section.name != ".nv.constant3") continue;
    for (const cubin::Relocation& each : section.relocations) inData[each.symbol] = true;
  }

  for (const auto& [list, first, second] : readPairs(file, ".nv.callgraph")) {
    const std::string_view name = symbolName(file, first);
    const std::string_view other = symbolName(file, second);
    const bool ofCode = first < symbols.size() && hasCode[first];
    if (first == 0) {
      facts[""].push_back({fmt::format("list {} of the call graph", list), "present"});
    } else if (list == CallGraphEntry::kAddressTaken) {
      facts[""].push_back({fmt::format("address of {}", name), "taken, with prototype " + prototypeAt(file, second)});
    } else if (list == CallGraphEntry::kCalls && ofCode && isDefined(second)) {
      nodes[first].callees.push_back(second);
      facts[name].push_back({fmt::format("call of {}", other), "listed", Tie::Positions});
    } else if (list == CallGraphEntry::kCalls && ofCode) {
      nodes[first].needs.push_back(fmt::format("call of {}", other));
    } else if (list == CallGraphEntry::kCallsIndirectly && ofCode) {
      if (callsIndirectly[first]) nodes[first].needs.push_back("indirect call of " + prototypeAt(file, second));
    } else if (list == CallGraphEntry::kTakesAddress && ofCode) {
      // ptxas gives the addresses in an initialiser to some one of the functions that name the variable, or to none.
      const std::string what = fmt::format("use of the address of {}", other);
      if (second < inData.size() && inData[second]) {
        facts[name].push_back({what, "listed", Tie::Positions});
      } else {
        nodes[first].needs.push_back(what);
      }
    } else {
      facts[""].push_back({fmt::format("{} in list {} of the call graph", name, list), std::string(other)});
    }
  }
  for (const cubin::Kernel& kernel : file.kernels()) {
    llvm::SmallSetVector<uint32_t, 8> reached;
    reached.insert(kernel.symbol);
    for (size_t next = 0; next < reached.size(); ++next) {
      const CallNode& node = nodes[reached[next]];
      reached.insert(node.callees.begin(), node.callees.end());
      for (const std::string& need : node.needs) facts[kernel.name].push_back({need, "reached"});
    }
  }
  for (const auto& [list, symbol, prototype] : readPairs(file, ".nv.prototype")) {
    const std::string_view name = symbolName(file, symbol);
    const bool ofCode = symbol < symbols.size() && hasCode[symbol];
    facts[ofCode ? name : ""].push_back(
        {ofCode ? "prototype" : fmt::format("prototype of {}", name), prototypeAt(file, prototype)});
  }
}

}  // namespace ptxng::diff
