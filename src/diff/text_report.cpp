#include <fmt/format.h>

#include <algorithm>

#include "diff/report.h"
#include "diff/wording.h"

namespace ptxng::diff {
namespace {

// Select Graphic Rendition codes.
constexpr std::string_view kBold = "1";
constexpr std::string_view kFaint = "2";
constexpr std::string_view kRed = "31";
constexpr std::string_view kGreen = "32";
constexpr std::string_view kYellow = "33";
constexpr std::string_view kCyan = "36";

constexpr size_t kNarrowestLabel = 17;
constexpr size_t kWidestLabel = 36;

class TextWriter {
 public:
  TextWriter(llvm::raw_ostream& out, const Options& options, TextStyle style)
      : out_(out), options_(options), style_(style) {}

  void write(const FileDiff& file) {
    if (file.verdict == Verdict::Same || file.verdict == Verdict::Trouble) return;
    if (file.verdict == Verdict::Added || file.verdict == Verdict::Removed) {
      const bool added = file.verdict == Verdict::Added;
      out_ << paint(added ? kGreen : kRed, fmt::format("{} {}", added ? "Added:" : "Removed:",
                                                       printable((added ? file.after : file.before).path)))
           << "\n\n";
      return;
    }
    const size_t width = std::max(file.before.path.size(), file.after.path.size());
    for (const auto& [mark, side] : {std::pair("---", &file.before), {"+++", &file.after}}) {
      out_ << paint(kBold, fmt::format("{} {:{}}", mark, printable(side->path), width)) << "  "
           << paint(kFaint, printable(side->producer.empty() ? side->architecture : side->producer)) << '\n';
    }
    if (!file.differences.empty() || !file.inconsistencies.empty()) {
      out_ << '\n' << paint(kBold, "(module)") << '\n';
      writeContainer(file, labelWidth(file));
    }
    if (style_.summary) out_ << '\n';
    for (const KernelDiff& kernel : file.kernels) {
      if (kernel.verdict != Verdict::Same) style_.summary ? summarize(kernel) : writeKernel(kernel);
    }
    out_ << '\n';
  }

  std::string paint(std::string_view code, std::string_view text) const {
    return style_.colours ? fmt::format("\x1b[{}m{}\x1b[0m", code, text) : std::string(text);
  }

 private:
  static size_t labelWidth(const ContainerDiff& diff) {
    size_t width = kNarrowestLabel;
    for (const Difference& difference : diff.differences) width = std::max(width, difference.what.size());
    return std::min(width, kWidestLabel);
  }

  static std::string_view colourOf(Verdict verdict) {
    return verdict == Verdict::Tolerated ? kYellow : verdict == Verdict::Added ? kGreen : kRed;
  }

  void writeContainer(const ContainerDiff& diff, size_t width) {
    for (const Difference& difference : diff.differences) {
      const std::string before = printable(difference.before.value_or("(none)"));
      const std::string after = printable(difference.after.value_or("(none)"));
      const bool fits = before.size() + after.size() < 72;
      out_ << fmt::format("  {:{}}  {}{} -> {}\n", printable(difference.what), width, marked(before, after, kRed),
                          fits ? "" : fmt::format("\n{:{}}", "", width), marked(after, before, kGreen));
    }
    for (const auto& [after, text] : diff.inconsistencies) {
      out_ << fmt::format("  {}: {}\n", paint(kRed, after ? "inconsistent in +++" : "inconsistent in ---"),
                          printable(text));
    }
  }

  /// The figures of a function that only one side has.
  static std::string listFigures(const Resources& resources) {
    std::vector<std::string> parts;
    for (size_t metric = 0; metric < kMetrics.size(); ++metric) {
      if (resources.values[metric] != 0)
        parts.push_back(fmt::format("{} {}", kMetrics[metric].label, resources.values[metric]));
    }
    return fmt::format("{}", fmt::join(parts, ", "));
  }

  void summarize(const KernelDiff& kernel) {
    std::vector<std::string> parts;
    for (size_t metric = 0; !options_.abi && kernel.before && kernel.after && metric < kMetrics.size(); ++metric) {
      const int64_t before = kernel.before->values[metric];
      const int64_t after = kernel.after->values[metric];
      if (before == after) continue;
      parts.push_back(paint(worsening(metric, before, after) > 0 ? kRed : kGreen,
                            fmt::format("{} {} -> {}{}", kMetrics[metric].label, before, after,
                                        kernel.exceeded[metric] ? " (too much)" : "")));
    }
    if (std::ranges::any_of(kernel.differences, &Difference::ofInterface)) parts.push_back(paint(kRed, "interface"));
    if (!kernel.inconsistencies.empty()) parts.push_back(paint(kRed, "inconsistent"));
    if (parts.empty() && kernel.before && kernel.after) parts.emplace_back("code");
    out_ << fmt::format("{} {}{}{}\n", paint(colourOf(kernel.verdict), fmt::format("{:9}", spelling(kernel.verdict))),
                        displayName(kernel.name), parts.empty() ? "" : ": ", fmt::join(parts, ", "));
  }

  void writeKernel(const KernelDiff& kernel) {
    const std::string name = displayName(kernel.name);
    out_ << '\n'
         << paint(kBold, name) << "  " << paint(colourOf(kernel.verdict), fmt::format("[{}]", spelling(kernel.verdict)))
         << '\n';
    if (name != printable(kernel.name)) out_ << "  " << paint(kFaint, printable(kernel.name)) << '\n';
    if (!kernel.before || !kernel.after) {
      out_ << "  " << listFigures(kernel.before ? *kernel.before : *kernel.after) << '\n';
      return;
    }
    const size_t width = labelWidth(kernel);
    for (size_t metric = 0; !options_.abi && metric < kMetrics.size(); ++metric) writeMetric(kernel, metric, width);
    writeContainer(kernel, width);
    if (kernel.code.differs()) out_ << fmt::format("  {:{}}  {}\n", "code", width, describeCounts(kernel.code));
    for (const Hunk& hunk : kernel.code.hunks) writeHunk(hunk);
  }

  void writeMetric(const KernelDiff& kernel, size_t metric, size_t width) {
    const int64_t before = kernel.before->values[metric];
    const int64_t after = kernel.after->values[metric];
    if (before == after) return;
    out_ << fmt::format("  {:{}}  {:16}", kMetrics[metric].label, width, fmt::format("{} -> {} ", before, after))
         << paint(worsening(metric, before, after) > 0 ? kRed : kGreen, describeDelta(before, after));
    if (metric == kOccupancy && kernel.after->mostWarps != 0) out_ << ", now " << describeOccupancy(*kernel.after);
    if (kernel.exceeded[metric])
      out_ << paint("1;31", "  over the threshold of " + options_.thresholds.spelling(metric));
    out_ << '\n';
  }

  /// The two lines of a pair follow each other, and both show both addresses.
  void writeHunk(const Hunk& hunk) {
    const std::string where = hunk.function.empty() ? "" : ", in " + displayName(hunk.function);
    out_ << "  "
         << paint(kCyan,
                  hunk.skipped != 0 ? fmt::format("@@ after {} equal{}", hunk.skipped, where) : "@@ at the start")
         << '\n';
    for (const Row& row : hunk.rows) {
      const size_t digits = fmt::formatted_size("{:04x}", (row.before ? row.before : row.after)->address);
      const auto address = [&](const std::optional<Line>& line) {
        return line ? fmt::format("{:04x}", line->address) : std::string(digits, ' ');
      };
      const std::string place = address(row.before) + " " + address(row.after);
      if (row.change == kEqual) {
        out_ << fmt::format("    {}  {}\n", paint(kFaint, fmt::format("{}  [{}]", place, row.after->control)),
                            printable(row.after->text));
        continue;
      }
      const bool slight = row.change < kChanged;
      if (row.before)
        writeLine((slight ? "< " : "- ") + place, *row.before, row.after.value_or(*row.before),
                  slight ? kYellow : kRed);
      if (row.after)
        writeLine((slight ? "> " : "+ ") + place, *row.after, row.before.value_or(*row.after),
                  slight ? kYellow : kGreen);
    }
  }

  void writeLine(const std::string& head, const Line& line, const Line& partner, std::string_view colour) {
    out_ << fmt::format(
        "  {}  {}  {}\n", paint(colour, head),
        marked("[" + line.control + "]", "[" + (options_.ignoreControl ? line : partner).control + "]", colour),
        marked(printable(line.text), printable(partner.text), colour));
  }

  std::string marked(std::string_view text, std::string_view other, std::string_view colour) const {
    if (!style_.colours) return std::string(text);
    std::string result;
    for (const auto& [piece, changed] : markChanges(text, other))
      result += paint(fmt::format("{}{}", colour, changed ? ";7" : ""), piece);
    return result;
  }

  llvm::raw_ostream& out_;
  const Options& options_;
  const TextStyle style_;
};

}  // namespace

void writeText(llvm::raw_ostream& out, const Comparison& comparison, const Options& options, TextStyle style) {
  const bool ofFolders = !comparison.files.front().name.empty();
  if (comparison.verdict() == Verdict::Trouble && !ofFolders) return;
  TextWriter writer(out, options, style);
  for (const FileDiff& file : comparison.files) writer.write(file);
  out << writer.paint(kBold, describeOutcome(comparison, options)) << '\n';
}

void writeUpdates(llvm::raw_ostream& out, const Comparison& comparison) {
  size_t kept = 0;
  for (const FileDiff& file : comparison.files) {
    kept += file.verdict == Verdict::Same ? 1 : 0;
    if (file.verdict == Verdict::Same) continue;
    const bool replaced = file.verdict != Verdict::Added && file.verdict != Verdict::Removed;
    out << fmt::format("{:8} {}\n", replaced ? "replaced" : spelling(file.verdict),
                       printable(file.name.empty() ? comparison.before : file.name));
  }
  out << fmt::format("Goldens in {}: {} updated, {} left alone.\n", printable(comparison.before),
                     comparison.files.size() - kept, kept);
}

}  // namespace ptxng::diff
