#include "mercury/comparison.h"

#include <fmt/format.h>
#include <llvm/ADT/StringRef.h>

#include <algorithm>
#include <regex>
#include <set>
#include <stdexcept>

#include "common/environment.h"
#include "mercury/codec.h"
#include "mercury/isa.h"

namespace ptxng::test {
namespace {

using namespace mercury;

constexpr size_t kBatch = 100'000;
constexpr Word kNop{0x7918, 0x000fc00000000000};

/// For other chips than sm_90, nvdisasm sets a space inside some constant operands, and hides some reuse flags.
std::string withoutWhims(const std::string& text) {
  return std::regex_replace(text, std::regex(R"( (?=\[)|\.reuse)"), "");
}

std::string faultOf(const Isa& isa, Word word, uint32_t address, const std::string& expected) {
  const std::optional<Instruction> decoded = decode(isa, word, address);
  if (!decoded) return "does not decode";
  const std::string text = print(isa, *decoded, address);
  if (text != expected && (&isa == &sm90Isa() || withoutWhims(text) != withoutWhims(expected)))
    return "prints as: " + text;
  const std::optional<Word> again = encode(isa, *decoded, address);
  if (!again) return "does not encode";
  if (*again != word) return fmt::format("encodes as: {:032x}", toBits(*again));
  return sameMeaning(*decoded, *decoded) ? "" : "differs from itself";
}

}  // namespace

/// One illegal word fails a whole batch, so those that nvdisasm names become NOPs until the rest passes.
std::vector<std::string> nvdisasmTexts(uint32_t sm, std::vector<Word> words) {
  std::vector<std::string> texts(words.size());
  const std::string path = scratchPath("words.bin");
  ProgramResult result;
  do {
    writeFile(path, {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(Word)});
    result = runProgram({"nvdisasm", "-b", fmt::format("SM{}", sm), "-ndf", path});
    bool progress = result.status == 0;
    llvm::StringRef rest = result.err;
    for (size_t address = 0; !(rest = rest.split("at address 0x").second).consumeInteger(16, address);) {
      progress |= words.at(address / kInstructionBytes) != kNop;
      words.at(address / kInstructionBytes) = kNop;
      texts.at(address / kInstructionBytes) = kIllegal;
    }
    if (!progress) throw std::runtime_error("nvdisasm failed: " + result.err);
  } while (result.status != 0);
  llvm::StringRef rest = result.out;
  for (size_t address = 0; !(rest = rest.split("/*").second).consumeInteger(16, address);) {
    std::string& text = texts.at(address / kInstructionBytes);
    if (text.empty()) text = rest.drop_front(2).split(';').first.trim();
  }
  return texts;
}

void keepDistinct(std::vector<Word>& words) {
  std::ranges::sort(words, {}, toBits);
  words.erase(std::ranges::unique(words).begin(), words.end());
}

void collectWords(const cubin::File& file, std::vector<Word>& words) {
  for (const cubin::Kernel& kernel : file.kernels()) {
    words.resize(words.size() + kernel.code.size() / sizeof(Word));
    std::ranges::copy(kernel.code, reinterpret_cast<uint8_t*>(words.data() + words.size()) - kernel.code.size());
  }
}

ProgramResult runIsaTool(const std::string& name, const std::vector<std::string>& arguments) {
  std::vector<std::string> command = {"python3", "-B", sourcePath("tools/isa/" + name)};
  command.insert(command.end(), arguments.begin(), arguments.end());
  return runProgram(command);
}

std::string codecFaults(uint32_t sm, std::vector<Word> words, bool excuseNameless) {
  keepDistinct(words);
  std::string faults;
  std::set<std::pair<uint64_t, char>> reported;
  for (size_t start = 0; start < words.size(); start += kBatch) {
    const std::span<const Word> batch = std::span(words).subspan(start, std::min(kBatch, words.size() - start));
    const std::vector<std::string> texts = nvdisasmTexts(sm, {batch.begin(), batch.end()});
    for (size_t index = 0; index < batch.size(); ++index) {
      const llvm::StringRef text = texts[index];
      if (excuseNameless && (text.contains("???255") || text.contains("???63"))) continue;
      const std::string fault = faultOf(*findIsa(sm), batch[index], index * kInstructionBytes, texts[index]);
      const Bits bits = toBits(batch[index]);
      if (fault.empty() || !reported.emplace(kOpcodeField.read(bits), fault[0]).second) continue;
      faults += fmt::format("{:032x} {} -- {}\n", bits, texts[index], fault);
    }
  }
  return faults;
}

}  // namespace ptxng::test
