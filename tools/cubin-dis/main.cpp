// cubin-dis: lists the code of cubins. The exit status is 0 if all is well, 2 for trouble, and 1 for a word that does
// not decode or, with --unseen, for a trait that the list lacks.
#include <fmt/format.h>
#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/StringSet.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/JSON.h>
#include <llvm/Support/LineIterator.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/raw_ostream.h>

#include <map>
#include <stdexcept>

#include "cubin/reader.h"
#include "mercury/codec.h"
#include "mercury/control_text.h"
#include "mercury/traits.h"
#include "support/files.h"

namespace {

namespace cl = llvm::cl;
using namespace ptxng;
using namespace ptxng::mercury;

struct Line {
  uint32_t address = 0;
  Word word;
  const Isa* isa = nullptr;
  std::optional<Instruction> instruction;

  std::string text() const { return instruction ? print(*isa, *instruction, address) : "(unknown)"; }
  std::string bits() const { return fmt::format("{:016x}{:016x}", word.high, word.low); }
};

std::vector<Line> decodeAll(const Isa& isa, cubin::Bytes code) {
  std::vector<Line> lines;
  lines.reserve(code.size() / kInstructionBytes);
  for (uint32_t address = 0; address < code.size(); address += kInstructionBytes) {
    const Word word = wordAt(code, address);
    lines.push_back({address, word, &isa, decode(isa, word, address)});
  }
  return lines;
}

void printText(const cubin::Kernel& kernel, const std::vector<Line>& lines, bool withBits) {
  llvm::outs() << kernel.name << ":\n";
  auto function = kernel.functions.begin();
  for (const Line& line : lines) {
    for (; function != kernel.functions.end() && function->offset <= line.address; ++function) {
      llvm::outs() << function->name << ":\n";
    }
    const std::string control = line.instruction ? controlText(line.instruction->control) : "";
    const std::string bits = withBits || !line.instruction ? line.bits() + "  " : "";
    llvm::outs() << fmt::format("  {:04x}  [{:18}]  {}{}\n", line.address, control, bits, line.text());
  }
}

/// Every register that the operands name, vectors and addresses taken apart.
llvm::json::Array registersOf(std::span<const Operand> operands) {
  llvm::json::Array names;
  const auto add = [&names](const char* file, int first, int count, int zero) {
    for (int index = 0; first != zero && index < count; ++index) names.push_back(file + std::to_string(first + index));
  };
  for (const Operand& operand : operands) {
    const bool isAddress = operand.kind == OperandKind::Mem || operand.kind == OperandKind::Const;
    if (operand.kind == OperandKind::Gpr || isAddress)
      add("R", operand.reg, operand.kind == OperandKind::Const ? 1 : operand.baseWidth(), kRZ);
    if (operand.kind == OperandKind::UGpr) add("UR", operand.reg, operand.width, kURZ);
    if (operand.kind == OperandKind::Pred) add("P", operand.reg, 1, kPT);
    if (operand.kind == OperandKind::UPred) add("UP", operand.reg, 1, kPT);
    if (operand.ureg != kAbsent) add("UR", operand.ureg, operand.kind == OperandKind::Const ? 1 : operand.width, kURZ);
    if (operand.descriptor != kAbsent) add("UR", operand.descriptor, 2, kURZ);
  }
  return names;
}

llvm::json::Object toJson(const Line& line) {
  llvm::json::Object object{{"address", line.address}, {"bits", line.bits()}, {"text", nullptr}};
  if (!line.instruction) return object;
  const Control& control = line.instruction->control;
  const auto board = [](int number) { return number == Control::kNoScoreboard ? std::nullopt : std::optional(number); };
  object["text"] = line.text();
  object["stall"] = int{control.stall};
  object["yield"] = bool{control.yield};
  object["wait_mask"] = control.waitMask;
  object["read_scoreboard"] = board(control.readScoreboard);
  object["write_scoreboard"] = board(control.writeScoreboard);
  object["reads"] = registersOf(line.instruction->uses());
  object["writes"] = registersOf(line.instruction->defs());
  return object;
}

std::string asUtf8(llvm::StringRef text) { return llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text); }

void printJson(llvm::json::OStream& json, const cubin::Kernel& kernel, const std::vector<Line>& lines) {
  json.object([&] {
    json.attribute("function", asUtf8(kernel.name));
    json.attributeArray("instructions", [&] {
      for (const Line& line : lines) json.value(toJson(line));
    });
  });
}

/// The traits that a list has for one SM, and the shapes that have been compared with them.
struct Known {
  llvm::StringSet<> traits;
  llvm::DenseSet<uint64_t> shapes;
};

/// A line that names no SMs is for all.
Known readTraits(const std::string& path, uint32_t sm) {
  const auto buffer = llvm::MemoryBuffer::getFile(path);
  if (!buffer) throw std::runtime_error(fmt::format("{}: {}", path, buffer.getError().message()));
  Known known;
  for (llvm::line_iterator line(**buffer, true, '#'); !line.is_at_eof(); ++line) {
    llvm::StringRef text = line->trim();
    text.consume_front("\xEF\xBB\xBF");
    const auto [trait, seenOn] = text.split('\t');
    if (seenOn.empty() || countsFor(seenOn, sm)) known.traits.insert(trait);
  }
  return known;
}

/// Prints the traits that are not yet known, each with its first use. Returns whether there was one.
bool printUnseen(llvm::json::OStream* json, const cubin::Kernel& kernel, const std::vector<Line>& lines, Known& known) {
  const size_t before = known.traits.size();
  for (const Line& line : lines) {
    if (line.instruction && !known.shapes.insert(shapeHash(*line.instruction)).second) continue;
    for (const std::string& trait :
         line.instruction ? traits(*line.isa, *line.instruction) : std::vector{line.bits()}) {
      if (!known.traits.insert(trait).second) continue;
      if (json != nullptr) {
        json->value(llvm::json::Object{
            {"trait", trait}, {"function", asUtf8(kernel.name)}, {"address", line.address}, {"text", line.text()}});
      } else {
        llvm::outs() << fmt::format("{}\t{}+{:#x}\t{}\n", trait, kernel.name, line.address, line.text());
      }
    }
  }
  return known.traits.size() != before;
}

}  // namespace

int main(int argc, char** argv) {
  cl::OptionCategory category("Options");
  cl::list<std::string> inputs(cl::Positional, cl::OneOrMore, cl::desc("A.cubin..."), cl::cat(category));
  cl::opt<bool> wantsJson("json", cl::desc("Print a JSON array"), cl::cat(category));
  cl::opt<bool> withBits("bits", cl::desc("Print each instruction's 128 bits too"), cl::cat(category));
  cl::opt<std::string> seenList("unseen", cl::desc("Print only the forms and modifiers that this list lacks"),
                                cl::value_desc("file"), cl::cat(category));
  cl::HideUnrelatedOptions(category);
  if (!cl::ParseCommandLineOptions(argc, argv, "Lists the code of cubins\n", &llvm::errs())) return 2;
  try {
    std::map<uint32_t, Known> known;
    std::vector<cubin::File> files;
    for (const std::string& input : inputs) {
      const cubin::File& file = files.emplace_back(cubin::File::load(input));
      if (findIsa(file.sm()) == nullptr)
        throw std::runtime_error(fmt::format("{}: {} is not supported", input, file.architecture()));
      if (!seenList.empty() && !known.contains(file.sm())) known[file.sm()] = readTraits(seenList, file.sm());
    }
    std::optional<llvm::json::OStream> json;
    if (wantsJson) json.emplace(llvm::outs()).arrayBegin();
    bool finding = false;
    for (const cubin::File& file : files) {
      for (const cubin::Kernel& kernel : file.kernels()) {
        const std::vector<Line> lines = decodeAll(*findIsa(file.sm()), kernel.code);
        finding |= llvm::any_of(lines, [](const Line& line) { return !line.instruction; });
        if (!seenList.empty()) {
          finding |= printUnseen(json ? &*json : nullptr, kernel, lines, known[file.sm()]);
        } else if (json) {
          printJson(*json, kernel, lines);
        } else {
          printText(kernel, lines, withBits);
        }
      }
    }
    if (json) {
      json->arrayEnd();
      llvm::outs() << '\n';
    }
    finishStandardOutput();
    return finding ? 1 : 0;
  } catch (const std::exception& error) {
    llvm::errs() << "cubin-dis: " << error.what() << '\n';
    return 2;
  }
}
