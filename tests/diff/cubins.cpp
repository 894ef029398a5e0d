#include "diff/cubins.h"

#include <fmt/core.h>

#include <catch2/catch.hpp>

#include "common/environment.h"
#include "cubin/byte_writer.h"
#include "cubin/writer.h"
#include "diff/listing.h"
#include "diff/report.h"
#include "mercury/codec.h"
#include "ptxas-ng/compile.h"

namespace ptxng::test {

std::string specimenText() { return readFile(sourcePath("tests/diff/specimen.ptx")); }

std::string compiled(std::string_view ptx, const std::vector<std::string_view>& options) {
  const CompileResult result = compile(ptx, options);
  INFO(result.log);
  REQUIRE(result.succeeded);
  return result.cubin;
}

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  REQUIRE(text.find(from) != std::string::npos);
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

std::string storedCubin(std::string_view name) {
  return readFile(sourcePath(fmt::format("tests/diff/stored/{}-0.1.0.cubin", name)));
}

Code codeOf(const std::string& cubin, std::string_view kernel) {
  const cubin::File file(cubin);
  const cubin::Kernel& found = *file.findKernel(kernel);
  Code code;
  for (uint32_t index = 0; index < diff::countInstructions(found); ++index)
    code.push_back(diff::decodeAt(file, found, index).value());
  return code;
}

void insertInstruction(Code& code, size_t index, const mercury::Instruction& instruction) {
  for (mercury::Instruction& each : code) {
    for (mercury::Operand& operand : each.uses()) {
      const bool moves =
          operand.kind == mercury::OperandKind::Target && operand.value > static_cast<int64_t>(16 * index);
      if (moves) operand.value += 16;
    }
  }
  code.insert(code.begin() + index, instruction);
}

std::string cubinWith(const Code& code, uint32_t registers) {
  cubin::ByteWriter words;
  for (const mercury::Instruction& instruction : code)
    words.put<mercury::Word>(encode(mercury::sm90Isa(), instruction, words.size()).value());
  cubin::ModuleDescription module = {.sm = 90, .sourceSm = 90, .parameterBase = 0x210};
  module.kernels.push_back({.name = "k", .machine = {.code = std::move(words).take(), .registerCount = registers}});
  return cubin::write(module);
}

diff::FileDiff compare(const std::string& before, const std::string& after, const diff::Options& options) {
  return diff::compareCubins(cubin::File(before), cubin::File(after), options);
}

std::string textOf(const diff::FileDiff& file, const diff::Options& options) {
  std::string text;
  llvm::raw_string_ostream out(text);
  writeText(out, {.files = {file}}, options, {});
  return text;
}

}  // namespace ptxng::test
