// From the instructions of a cubin back to its PTX, by the tables that -lineinfo adds.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "cubin/reader.h"

namespace ptxng::profile {

class PtxLines {
 public:
  /// Throws cubin::FormatError if the file has no such tables, or has those of several modules.
  explicit PtxLines(const cubin::File& file);

  /// 0 if the instruction has no line.
  uint32_t lineAt(const cubin::Section& code, uint32_t address) const;
  std::string_view text(uint32_t line) const { return texts_[line - 1]; }

 private:
  struct Row {
    uint32_t section = 0;
    uint64_t address = 0;
    uint64_t line = 1;
  };

  void readRows(const cubin::File& file, const cubin::Section& table);

  std::vector<Row> rows_;
  std::vector<std::string_view> texts_;
};

}  // namespace ptxng::profile
