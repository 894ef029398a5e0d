// The command line of ptxas-ng: the streams, the files and the exit status.
#include <elf.h>
#include <fmt/core.h>
#include <link.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/raw_ostream.h>
#include <malloc.h>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <unistd.h>
#include "advice.h"
#include "crash_report.h"
#include "driver/compile.h"
#include "driver/log.h"
#include "driver/option_table.h"
#include "explain/sources.h"
#include "explanation_page.h"
#include "large_heap.h"
#include "page_dropper.h"
#include "phases/manager.h"
#include "support/files.h"
#include "support/limits.h"
#include "terminal.h"

namespace {

namespace cl = llvm::cl;
namespace cli = ptxng::cli;
namespace driver = ptxng::driver;
using ptxng::Severity;

constexpr int kFailure = 255;

/// A cl::opt for each row of the option table. LLVM's spelling rules and messages are not ptxas's, so the words are
/// first checked and rewritten as `--name=value`.
class CommandLine {
 public:
  CommandLine() {
    for (const driver::OptionInfo& info : driver::optionTable()) {
      if (belongsToLlvm(info)) continue;
      const llvm::StringRef name = info.name;
      const cl::desc help(helpOf(info));
      if (info.kind == driver::ValueKind::None) {
        flags_.emplace_back(name, help, cl::cat(category_),
                            cl::callback([this, &info](const bool&) { builder_.add(&info, ""); }));
      } else {
        options_.emplace_back(name, help, cl::cat(category_), cl::value_desc(info.valueName),
                              cl::callback([this, &info](const std::string& value) { builder_.add(&info, value); }));
      }
    }
  }

  driver::Invocation parse(std::span<const std::string_view> words) {
    std::vector<const char*> canonical = {"ptxas-ng"};
    for (const auto& [option, value] : driver::splitArguments(words)) {
      if (option == nullptr || belongsToLlvm(*option)) {
        builder_.add(option, value);
        continue;
      }
      // LLVM is built without exceptions, so a bad value must be found before its parser calls back.
      driver::InvocationBuilder().add(option, value);
      const std::string_view equals = option->kind == driver::ValueKind::None ? "" : "=";
      canonical.push_back(texts_.emplace_back(fmt::format("--{}{}{}", option->name, equals, value)).c_str());
    }
    cl::ParseCommandLineOptions(static_cast<int>(canonical.size()), canonical.data(),
                                "an assembler from PTX to cubin that stands in for ptxas");
    return std::move(builder_).finish();
  }

  void printHelp() {
    cl::HideUnrelatedOptions(category_);
    cl::getRegisteredOptions()["help-list"]->setHiddenFlag(cl::ReallyHidden);
    for (const driver::OptionInfo& info : driver::optionTable()) {
      if (belongsToLlvm(info)) cl::getRegisteredOptions()[info.name]->setDescription(helpOf(info));
    }
    const cl::list<std::string> inputs(cl::Positional, cl::desc("<ptx files>"), cl::cat(category_));
    cl::PrintHelpMessage();
  }

 private:
  /// LLVM registers these two names itself.
  static bool belongsToLlvm(const driver::OptionInfo& info) { return info.name == "help" || info.name == "version"; }

  llvm::StringRef helpOf(const driver::OptionInfo& info) {
    return info.shortName.empty()
               ? info.help
               : std::string_view(texts_.emplace_back(fmt::format("(-{}) {}", info.shortName, info.help)));
  }

  driver::InvocationBuilder builder_;
  cl::OptionCategory category_{"ptxas-ng"};
  std::deque<std::string> texts_;
  std::deque<cl::opt<bool>> flags_;
  std::deque<cl::opt<std::string>> options_;
};

/// The linker's hash of this program. Triton keys its cache on the text of --version.
std::string buildId() {
  std::string id;
  const auto search = [](dl_phdr_info* program, size_t, void* result) {
    for (const Elf64_Phdr& segment : std::span(program->dlpi_phdr, program->dlpi_phnum)) {
      if (segment.p_type != PT_NOTE) continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers
      const auto* start = reinterpret_cast<const uint8_t*>(program->dlpi_addr + segment.p_vaddr);
      for (uint64_t at = 0; at < segment.p_memsz;) {
        const auto* note = reinterpret_cast<const Elf64_Nhdr*>(start + at);
        at = llvm::alignTo(at + sizeof(*note) + note->n_namesz, segment.p_align);
        if (note->n_type == NT_GNU_BUILD_ID) {
          *static_cast<std::string*>(result) = llvm::toHex(llvm::ArrayRef(start + at, note->n_descsz), true);
        }
        at = llvm::alignTo(at + note->n_descsz, segment.p_align);
      }
    }
    return 1;  // The program comes first; libraries do not matter.
  };
  dl_iterate_phdr(search, &id);
  return id;
}

void printVersion() {
  fmt::print("ptxas: ptxas-ng {}, an open PTX assembler\n", driver::version());
  fmt::print("Licensed under the Apache License\nNot a product of NVIDIA; it stands in for the ptxas of\n");
  fmt::print("{}\nBuild ptxas-ng/{}\n", driver::kToolkitRelease, buildId());
}

int fail(std::string_view text) {
  fmt::print(stderr, "{}", driver::formatMessage(Severity::Fatal, text));
  return kFailure;
}

/// Returns the exit status.
template <typename Bytes>
int save(const std::string& path, const Bytes& bytes) {
  using enum std::errc;
  const std::error_code error = ptxng::writeOutput(path, bytes);
  if (!error) return 0;
  const bool opened = error == no_space_on_device || error == file_too_large || error == broken_pipe ||
                      error == io_error || error.value() == EDQUOT;
  return fail(fmt::format("Output file '{}' could not be {}", path, opened ? "written: " + error.message() : "opened"));
}

std::string whyUnread(std::error_code error) {
  if (error == std::errc::not_enough_memory) throw std::bad_alloc();
  return error == std::errc::file_too_large ? fmt::format("exceeds the limit of {} bytes", ptxng::limits::kPtxBytes)
                                            : "could not be opened";
}

int compile(driver::Invocation invocation) {
  cli::reportCrashes(driver::formatReproduction(invocation), kFailure);
  std::vector<std::unique_ptr<llvm::MemoryBuffer>> files;
  std::vector<ptxng::ptx::Input> inputs;
  for (const std::string& name : invocation.inputs) {
    auto file = name == "-" ? ptxng::readInput(STDIN_FILENO, ptxng::limits::kPtxBytes)
                            : ptxng::readInput(name, ptxng::limits::kPtxBytes);
    if (!file) {
      fail(fmt::format("Input file '{}' {}", name, whyUnread(file.getError())));
      return fail(driver::kAborted);
    }
    inputs.push_back({name, files.emplace_back(std::move(*file))->getBuffer()});
  }
  for (const std::string& text : invocation.inputTexts) inputs.push_back({driver::kUnnamedInput, text});
  size_t inputBytes = 0;
  for (const ptxng::ptx::Input& input : inputs) inputBytes += input.text.size();
  cli::prepareHeap(inputBytes);
  ptxng::ExplanationPage page(invocation);
  std::vector<ptxng::phases::History> histories;
  if (invocation.historyPage) invocation.hooks.onHistory = [&](auto each) { histories.push_back(std::move(each)); };
  ptxng::Rope cubin;
  invocation.hooks.onCubin = [&](ptxng::Rope parts) { cubin = std::move(parts); };
  const cli::PageDropper dropper(files);
  std::optional<cli::Terminal> terminal;
  if (cli::personIsWatching()) terminal.emplace(invocation.hooks);
  const ptxng::CompileResult result = driver::compileInputs(inputs, invocation);
  terminal.reset();
  fmt::print(stderr, "{}", result.log);
  if (invocation.historyPage && (result.succeeded || !histories.empty())) {
    const std::string title = fmt::format("{} across the phases", ptxng::explain::baseName(inputs.front().name));
    if (save(*invocation.historyPage, ptxng::phases::formatHistories(title, histories)) != 0) return kFailure;
  }
  if (!result.succeeded) return kFailure;
  if (cubin.empty()) return 0;
  if (invocation.explanationPage && save(page.path(), page.text()) != 0) return kFailure;
  return save(invocation.output, cubin.parts());
}

int run(CommandLine& commandLine, std::span<const std::string_view> words) {
  const driver::Invocation invocation = commandLine.parse(words);
  if (invocation.showHelp) {
    commandLine.printHelp();
  } else if (invocation.showVersion) {
    printVersion();
  } else if (invocation.listVersions) {
    for (const uint32_t version : driver::acceptedPtxVersions()) fmt::print("{}.{}\n", version / 10, version % 10);
  } else if (invocation.listKnobs) {
    fmt::print("{}", ptxng::ori::listKnobs());
  } else if (invocation.listPhases) {
    fmt::print("{}", ptxng::phases::listPhases());
  } else if (invocation.inputs.empty() && invocation.inputTexts.empty()) {
    commandLine.printHelp();
  } else {
    return compile(invocation);
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  // Memory that one kernel frees serves the next. Returning it to the system would only cost page faults.
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TOP_PAD, 4 << 20);

  int status = kFailure;
  try {
    CommandLine commandLine;
    const int result = run(commandLine, std::vector<std::string_view>(argv + 1, argv + argc));
    ptxng::finishStandardOutput();
    status = result;
  } catch (const driver::UsageError& error) {
    fail(error.what());
    if (cli::personIsWatching()) fmt::print(stderr, "{}", cli::formatFix(cli::adviseOnUsage(error.what())));
  } catch (const std::bad_alloc&) {
    fail("Memory allocation failure");
  } catch (const std::exception& error) {
    fail(error.what());
  }
  std::_Exit(status);
}
