// What --explain says about one kernel, before it is laid out as text or as a page. All strings are plain text.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ptxng::explain {

struct Column {
  enum class Kind : uint8_t { Number, Prose, Place, Code };
  std::string_view title;
  Kind kind = Kind::Prose;
};

struct Table {
  std::vector<Column> columns;
  std::vector<std::vector<std::string>> rows;  ///< The most important first.
};

struct Plot {
  /// A run of instructions, shown by the one with the most live values.
  struct Bar {
    uint32_t first = 0;
    uint32_t live = 0;
    uint32_t room = 0;
    bool inLoop = false;
    std::string place;
    std::string quote;
  };

  std::vector<Bar> bars;
  uint32_t instructions = 0;
  size_t peakBar = 0;
  uint32_t stepRoom = 0;  ///< The live values that the next step of occupancy has room for; 0 if there is none.
};

struct Section {
  std::string title;
  std::vector<std::string> paragraphs;
  Plot plot;
  Table table;
  std::vector<std::string> notes;  ///< After the table.
};

struct Explanation {
  std::string name;
  std::string readableName;  ///< Demangled.
  bool isKernel = true;
  std::string largestCallee;  ///< The called function that sets `registers`, if one does.
  uint32_t registers = 0;
  uint32_t peak = 0;
  uint32_t spillBytes = 0;
  uint32_t addedWaits = 0;
  std::string occupancy;  ///< In a few words.
  std::vector<Section> sections;
};

std::string formatText(const Explanation& explanation);

/// One HTML file that loads nothing and has no script.
std::string formatPage(std::string_view title, std::span<const Explanation> explanations);

}  // namespace ptxng::explain
