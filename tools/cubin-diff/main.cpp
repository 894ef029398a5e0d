// cubin-diff: says what changed between two cubins or two folders of them. The exit status is 0 for no difference
// that counts, 1 for one, and 2 for trouble.
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/Error.h>
#include <llvm/Support/raw_ostream.h>

#include <cstdlib>
#include <stdexcept>

#include "diff/report.h"
#include "diff/wording.h"
#include "support/files.h"

namespace {

namespace cl = llvm::cl;
using namespace ptxng::diff;

enum class When : uint8_t { Auto, Always, Never };

bool wantsColours(When when) {
  const char* refusal = std::getenv("NO_COLOR");
  if (when != When::Auto) return when == When::Always;
  return llvm::outs().is_displayed() && (refusal == nullptr || *refusal == '\0');
}

void writePage(const std::string& path, const Comparison& comparison, const Options& options) {
  std::string page;
  llvm::raw_string_ostream out(page);
  writeHtml(out, comparison, options);
  ptxng::writeOutputOrThrow(path == "-" ? "/dev/stdout" : path, page);
}

int complain(const std::string& text) {
  llvm::errs() << "cubin-diff: " << printable(text) << '\n';
  return 2;
}

}  // namespace

int main(int argc, char** argv) {
  cl::OptionCategory category("Options");
  const cl::cat own(category);
  cl::opt<std::string> before(cl::Positional, cl::Required, cl::desc("BEFORE"), own);
  cl::opt<std::string> after(cl::Positional, cl::Required, cl::desc("AFTER"), own);
  cl::opt<bool> abi("abi", cl::desc("Compare only what a loader or a linker reads"), own);
  cl::opt<bool> ignoreRegisters("ignore-registers", cl::desc("Pass over registers that are only renamed"), own);
  cl::opt<bool> ignoreControl("ignore-control", cl::desc("Pass over stalls, scoreboards, yield and reuse flags"), own);
  cl::opt<bool> ignoreDebug("ignore-debug", cl::desc("Pass over line tables and other debug sections"), own);
  cl::list<std::string> thresholds(
      "threshold", cl::CommaSeparated, cl::value_desc("name=N[%]"), own,
      cl::desc("Let the code change unless this figure gets worse by more: registers, spills,\n"
               "stack, shared, barriers, occupancy, instructions or all"));
  cl::opt<bool> update("update", cl::desc("Make the goldens in BEFORE equal to AFTER"), own);
  cl::opt<bool> json("json", cl::desc("Print JSON instead of text"), own);
  cl::opt<std::string> page("html", cl::desc("Also write a side-by-side page"), cl::value_desc("file"), own);
  cl::opt<bool> summary("summary", cl::desc("Leave out the SASS, and print one line for each kernel"), own);
  cl::opt<unsigned> context("context", cl::desc("Equal instructions to show around a change (3)"),
                            cl::init(Options().context), own);
  cl::opt<unsigned> blockSize("block-size",
                              cl::desc("Threads for the occupancy of kernels without launch bounds (256)"),
                              cl::init(Options().blockSize), own);
  cl::opt<When> colours("colors", cl::desc("When to colour the text"), own,
                        cl::values(clEnumValN(When::Auto, "auto", "On a terminal"),
                                   clEnumValN(When::Always, "always", ""), clEnumValN(When::Never, "never", "")));
  cl::HideUnrelatedOptions(category);
  if (!cl::ParseCommandLineOptions(argc, argv, "Compares two cubins, or two folders of them, kernel by kernel\n",
                                   &llvm::errs()))
    return 2;
  if (blockSize < 1 || blockSize > 1024) return complain("--block-size must be from 1 to 1024");
  if (abi && !thresholds.empty()) return complain("--abi compares no figures, so it takes no --threshold");
  if (llvm::StringRef(page).ends_with(".cubin"))
    return complain("--html takes the name of the page to write, not a cubin");
  try {
    Options options = {.abi = abi,
                       .ignoreRegisters = ignoreRegisters,
                       .ignoreControl = ignoreControl,
                       .ignoreDebug = ignoreDebug,
                       .withHunks = !summary || !page.empty(),
                       .context = context,
                       .blockSize = blockSize};
    for (const std::string& threshold : thresholds) options.thresholds.add(threshold);
    const Comparison comparison = update ? updateGoldens(before, after, options) : comparePaths(before, after, options);
    if (json) {
      writeJson(llvm::outs(), comparison, options);
    } else if (update) {
      writeUpdates(llvm::outs(), comparison);
    } else {
      writeText(llvm::outs(), comparison, options, {wantsColours(colours), summary});
    }
    ptxng::finishStandardOutput();
    if (!page.empty()) writePage(page, comparison, options);
    if (update) return 0;
    for (const FileDiff& file : comparison.files) {
      if (file.verdict == Verdict::Trouble) complain(file.trouble);
    }
    return comparison.verdict() == Verdict::Trouble ? 2 : comparison.verdict() == Verdict::Differs ? 1 : 0;
  } catch (const std::exception& error) {
    return complain(error.what());
  }
}
