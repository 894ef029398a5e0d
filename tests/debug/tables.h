// Reads the debug sections of a linked cubin as a debugger would. It shares nothing with the code that writes them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cubin/reader.h"
#include "sim/emulator.h"

namespace ptxng::test {

struct CodeAddress {
  std::string section;
  uint64_t offset = 0;

  auto operator<=>(const CodeAddress&) const = default;
};

struct CodeRange {
  CodeAddress begin;
  uint64_t end = 0;

  bool contains(const CodeAddress& at) const {
    return at.section == begin.section && at.offset >= begin.offset && at.offset < end;
  }
};

/// One call's view of a thread.
struct Frame {
  CodeAddress at;
  std::vector<std::optional<uint32_t>> registers;
  std::optional<uint32_t> predicates;
  const sim::ThreadView* thread = nullptr;

  static Frame innermost(const sim::ThreadView& thread);
  uint32_t load(uint32_t localAddress) const;
};

class DebugTables {
 public:
  explicit DebugTables(const std::string& cubin);

  /// 0 where the table says nothing.
  uint32_t ptxLine(const CodeAddress& at) const { return lineAt(ptxLines_, at); }
  uint32_t sourceLine(const CodeAddress& at) const { return lineAt(sourceLines_, at); }

  /// Each part of a PTX register that the map can find in `frame`, by name and number.
  std::map<std::pair<std::string, uint32_t>, uint32_t> ptxRegisters(const Frame& frame) const;

  /// The registers of the caller, with `at` left empty.
  Frame unwind(const Frame& frame) const;

  /// Word `word` of the source variable of that name whose scope is the innermost.
  std::optional<uint32_t> variable(const Frame& frame, std::string_view name, uint32_t word = 0) const;

 private:
  class Cursor;
  using LineTable = std::map<CodeAddress, uint32_t>;

  struct RegisterEntry {
    CodeRange range;
    std::string name;
    uint32_t part = 0;
    uint32_t location = 0;
  };
  struct FrameEntry {
    CodeRange range;
    cubin::Bytes common;
    cubin::Bytes own;
  };
  struct Variable {
    std::string name;
    CodeRange range;
    cubin::Bytes expression;
  };
  struct Rules {
    uint32_t base = 0;
    uint32_t distance = 0;
    std::map<uint32_t, std::pair<uint64_t, uint64_t>> columns;  ///< The operation that was last said of each.
  };

  static uint32_t lineAt(const LineTable& table, const CodeAddress& at);
  LineTable readLines(std::string_view section) const;
  void readRegisters();
  void readFrames();
  void readVariables();
  const Rules& rulesAt(const CodeAddress& at) const;

  cubin::File file_;
  LineTable ptxLines_;
  LineTable sourceLines_;
  std::map<std::string, std::vector<RegisterEntry>> registers_;  ///< By section.
  std::vector<FrameEntry> frames_;
  std::vector<Variable> variables_;
  mutable std::map<CodeAddress, Rules> knownRules_;
};

/// Our cubin for sm_90. An error fails the test.
std::string compileQuietly(std::string_view ptx, std::vector<std::string_view> options);

/// What nvlink makes of these objects.
std::string linkObjects(const std::vector<std::string>& objects);

}  // namespace ptxng::test
