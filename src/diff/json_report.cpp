#include <llvm/Support/JSON.h>

#include "diff/report.h"
#include "diff/wording.h"

namespace ptxng::diff {
namespace {

/// Fields may be added within a version, but none is removed or changes its meaning.
constexpr int kJsonVersion = 1;

class JsonWriter {
 public:
  explicit JsonWriter(llvm::raw_ostream& out) : json_(out, 1) {}

  void write(const Comparison& comparison, const Options& options) {
    json_.object([&] {
      json_.attribute("version", kJsonVersion);
      json_.attribute("abi", options.abi);
      text("verdict", spelling(comparison.verdict()));
      objects("files", comparison.files, [&](const FileDiff& file) { writeFile(file); });
    });
  }

 private:
  void text(llvm::StringRef key, std::optional<std::string_view> value) {
    if (!value) return json_.attribute(key, nullptr);
    json_.attribute(key, llvm::json::isUTF8(*value) ? std::string(*value) : llvm::json::fixUTF8(*value));
  }

  template <typename Item, typename Write>
  void objects(llvm::StringRef key, const std::vector<Item>& items, Write writeFields) {
    json_.attributeArray(key, [&] {
      for (const Item& item : items) json_.object([&] { writeFields(item); });
    });
  }

  /// The fields `before` and `after`, each an object or null.
  template <typename Item, typename Write>
  void sides(const std::optional<Item>& before, const std::optional<Item>& after, Write writeFields) {
    for (const auto& [key, side] : {std::pair("before", &before), {"after", &after}}) {
      const std::optional<Item>& item = *side;
      item ? json_.attributeObject(key, [&] { writeFields(*item); }) : json_.attribute(key, nullptr);
    }
  }

  void writeContainer(const ContainerDiff& diff) {
    text("verdict", spelling(diff.verdict));
    objects("differences", diff.differences, [&](const Difference& difference) {
      text("what", difference.what);
      text("before", difference.before);
      text("after", difference.after);
      json_.attribute("interface", difference.ofInterface);
    });
    objects("inconsistencies", diff.inconsistencies, [&](const Inconsistency& inconsistency) {
      text("side", inconsistency.after ? "after" : "before");
      text("text", inconsistency.text);
    });
  }

  void writeFile(const FileDiff& file) {
    text("name", file.name);
    const auto ifPresent = [](const Side& side) { return side.path.empty() ? std::nullopt : std::optional(side); };
    sides(ifPresent(file.before), ifPresent(file.after), [&](const Side& side) {
      text("path", side.path);
      text("architecture", side.architecture);
      text("producer", side.producer);
    });
    if (!file.trouble.empty()) text("trouble", file.trouble);
    writeContainer(file);
    objects("kernels", file.kernels, [&](const KernelDiff& kernel) { writeKernel(kernel); });
  }

  void writeKernel(const KernelDiff& kernel) {
    text("name", kernel.name);
    json_.attribute("entry", kernel.isEntry);
    writeContainer(kernel);
    sides(kernel.before, kernel.after, [&](const Resources& resources) {
      for (size_t metric = 0; metric < kMetrics.size(); ++metric)
        json_.attribute(kMetrics[metric].key, resources.values[metric]);
      json_.attribute("block_size", resources.blockSize);
      json_.attribute("most_warps", resources.mostWarps);
    });
    json_.attributeArray("exceeded", [&] {
      for (size_t metric = 0; metric < kMetrics.size(); ++metric) {
        if (kernel.exceeded[metric]) json_.value(llvm::StringRef(kMetrics[metric].key));
      }
    });
    json_.attributeObject("counts", [&] {
      for (uint8_t change = 0; change < kChangeCount; ++change)
        json_.attribute(spelling(Change{change}), kernel.code.counts[change]);
    });
    objects("hunks", kernel.code.hunks,
            [&](const Hunk& hunk) { objects("rows", hunk.rows, [&](const Row& row) { writeRow(row); }); });
  }

  void writeRow(const Row& row) {
    text("change", spelling(row.change));
    sides(row.before, row.after, [&](const Line& line) {
      json_.attribute("address", line.address);
      text("control", line.control);
      text("text", line.text);
    });
  }

  llvm::json::OStream json_;
};

}  // namespace

void writeJson(llvm::raw_ostream& out, const Comparison& comparison, const Options& options) {
  JsonWriter(out).write(comparison, options);
  out << '\n';
}

}  // namespace ptxng::diff
