// What libFuzzer calls. `--target=NAME` picks the reader. With `--findings=FOLDER`, a fault that leaves the process
// alive is saved there, the smallest input for each message, and the run goes on; otherwise it aborts.
#include <fmt/core.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/Support/xxhash.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <span>

#include "cubin/reader.h"
#include "libfuzzer/ptx_mutator.h"
#include "libfuzzer/targets.h"

// NOLINTBEGIN(readability-identifier-naming): libFuzzer and the sanitizer choose these names
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);
// NOLINTEND(readability-identifier-naming)

namespace ptxng::fuzz {
namespace {

struct Session {
  std::string target;
  std::string findings;
  llvm::StringMap<size_t> smallest;
  size_t undefinedReports = 0;
};

Session& session() {
  static Session instance;
  return instance;
}

std::string_view textOf(const uint8_t* data, size_t size) { return {reinterpret_cast<const char*>(data), size}; }

size_t copyOut(std::string_view text, uint8_t* data, size_t room) {
  return text.size() > room ? 0 : text.copy(reinterpret_cast<char*>(data), text.size());
}

void keepFinding(const std::string& fault, std::string_view input) {
  if (session().findings.empty()) {
    fmt::print(stderr, "{}\n", fault);
    std::abort();
  }
  // Numbers and quoted names differ between inputs with one cause.
  std::string kind;
  bool quoted = false;
  for (const char c : fault) {
    quoted ^= c == '\'';
    if (!quoted && llvm::isAlpha(c)) kind += c;
  }
  const auto [known, isNew] = session().smallest.try_emplace(kind, SIZE_MAX);
  if (input.size() >= known->second) return;
  known->second = input.size();
  const std::string path = fmt::format("{}/{}-{:016x}", session().findings, session().target, llvm::xxh3_64bits(kind));
  std::ofstream(path) << input;
  if (isNew) fmt::print(stderr, "finding {}: {}\n", path, fault);
}

/// Changes a field or two in place, since moved bytes would only ever test the first checks. Each section and each
/// section's header are equally likely.
void mutateCubin(std::span<uint8_t> bytes, Random& random) {
  constexpr size_t kHeaderBytes = 64;
  constexpr size_t kSectionTableField = 40;
  constexpr auto kValues = std::to_array<uint64_t>({0, 1, 2, 3, 16, 255, 0xffff, 0x7fffffff, 0xfffffff0, ~uint64_t{0}});
  std::span<uint8_t> part = bytes;
  try {
    const cubin::File file(textOf(bytes.data(), bytes.size()));
    const cubin::Section& section = file.sections()[random() % file.sections().size()];
    uint64_t table = 0;
    std::memcpy(&table, &bytes[kSectionTableField], sizeof(table));
    if (random() % 4 == 0) {
      part = bytes.subspan(table + section.index * kHeaderBytes, kHeaderBytes);
    } else if (!section.data.empty()) {
      part = bytes.subspan(section.fileOffset, section.data.size());
    }
  } catch (const cubin::FormatError&) {
    // Any place will do.
  }
  const size_t width = size_t{1} << random() % 4;
  if (part.size() < width) return;
  uint8_t* const field = &part[random() % (part.size() / width) * width];
  if (random() % 3 == 0) {
    std::memcpy(field, &kValues[random() % kValues.size()], width);
  } else {
    LLVMFuzzerMutate(field, width, width);
  }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

void __ubsan_on_report() { ++session().undefinedReports; }

int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  for (llvm::StringRef word : std::span(*argv, *argc)) {
    if (word.consume_front("--target=")) session().target = word;
    if (word.consume_front("--findings=")) session().findings = word;
  }
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const size_t reports = session().undefinedReports;
  // The program's buffers end in a null too.
  const std::string input(textOf(data, size));
  std::optional<std::string> fault = findFault(session().target, input);
  // The sanitizer reports each place once, so each report is a finding of its own.
  if (session().undefinedReports != reports) fault = fmt::format("Undefined behaviour {:x}", llvm::xxh3_64bits(input));
  if (fault) keepFinding(*fault, input);
  return fault ? -1 : 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  Random random(seed);
  const bool bytewise = random() % 10 == 0;
  if (session().target == "ptx" && !bytewise) {
    if (const size_t fitted = copyOut(mutatePtx(textOf(data, size), random), data, room)) return fitted;
  } else if (session().target == "cubin" && !bytewise) {
    mutateCubin({data, size}, random);
    return size;
  }
  return LLVMFuzzerMutate(data, size, room);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t* data, size_t size, const uint8_t* donor, size_t donorSize, uint8_t* out,
                                 size_t room, unsigned seed) {
  Random random(seed);
  const std::string_view text = textOf(data, size);
  const std::string_view other = textOf(donor, donorSize);
  if (session().target == "ptx") return copyOut(crossPtx(text, other, random), out, room);
  if (session().target == "cubin") return 0;
  const size_t cut = text.rfind('\n', random() % (size + 1)) + 1;
  const std::string_view lines = other.substr(other.rfind('\n', random() % (donorSize + 1)) + 1);
  return copyOut(fmt::format("{}{}", text.substr(0, cut), lines), out, room);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace ptxng::fuzz
