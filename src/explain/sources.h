// Turns the lines of a function's instructions into what the user wrote: source lines, their text, register names.
#pragma once

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/Support/MemoryBuffer.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "debug/source_map.h"
#include "explain/record.h"

namespace ptxng::explain {

/// Valid UTF-8 on one line, without control characters, whatever `text` holds.
std::string printable(llvm::StringRef text);

/// The printable last part of a path, without the prefix of nvcc's temporary files.
std::string baseName(llvm::StringRef path);

/// Each `line` is an `ori::Instr::line`.
class Sources {
 public:
  /// `fn` was lowered from `function`, and `callees` include all that was inlined into it.
  Sources(const ptx::Module& module, const debug::Bodies& bodies, ptx::FunctionId function,
          std::span<const ptx::FunctionId> callees, const ori::Function& fn);

  /// `k.cu:12`, or `k.cu:12 > sum.h:40` for code inlined there from another file. Without `.loc`, `k.ptx:345`.
  std::string place(uint32_t line) const;
  /// Only `line 15`, if that is in the file of `neighbour`, which is shown beside it.
  std::string placeBeside(uint32_t line, uint32_t neighbour) const;
  /// Names several lines of one `group`.
  std::string place(std::span<const uint32_t> lines) const;
  /// Equal for the lines that are shown as one: those of one source line or, without `.loc`, of one opcode.
  std::string group(uint32_t line) const;
  /// The text of the source line if its file can be read, else that of the PTX.
  std::string quote(uint32_t line);
  /// The PTX register that this result stands for, or empty.
  std::string registerName(Origin origin) const;
  /// Whether the two PTX instructions name a register in common.
  bool shareRegister(uint32_t line, uint32_t otherLine) const;
  bool hasLocations() const { return !module_.files.empty(); }

 private:
  using Lines = llvm::SmallVector<llvm::StringRef, 0>;

  /// The innermost of the calls that lead to `line` that is in the file of the function itself. Null without `.loc`.
  const debug::Place* ownPlace(uint32_t line) const;
  std::string nameOf(const debug::Place& place) const;
  ptx::FunctionId functionAt(uint32_t line) const;
  const ptx::Instr* instrAt(uint32_t line) const;
  const Lines& linesOfFile(uint32_t file);
  llvm::StringRef ptxText(uint32_t line);

  const ptx::Module& module_;
  const debug::Bodies& bodies_;
  const ori::Function& fn_;
  debug::SourceMap map_;
  std::vector<ptx::FunctionId> functions_;  ///< In the order of the PTX.
  llvm::DenseMap<uint32_t, Lines> bodyLines_;
  llvm::DenseMap<uint64_t, Lines> fileLines_;
  std::vector<std::unique_ptr<llvm::MemoryBuffer>> buffers_;
};

}  // namespace ptxng::explain
