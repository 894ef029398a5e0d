#include "execute/kept_launches.h"

#include <fmt/format.h>
#include <llvm/Support/xxhash.h>

#include <algorithm>
#include <array>
#include <catch2/catch.hpp>
#include <filesystem>
#include <fstream>

#include "common/environment.h"

namespace ptxng::test {
namespace {

constexpr std::array<std::string_view, 12> kElementNames = {"i8",  "u8",  "i16", "u16",  "i32", "u32",
                                                            "i64", "u64", "f16", "bf16", "f32", "f64"};

std::string spellArgument(const std::filesystem::path& folder, const sim::Argument& argument) {
  const std::vector<uint8_t>& bytes = argument.bytes;
  if (!argument.isBuffer && bytes.size() == 8) return fmt::format("u64:{:#x}", argument.as<uint64_t>()[0]);
  if (!argument.isBuffer && bytes.size() == 4) return fmt::format("u32:{:#x}", argument.as<uint32_t>()[0]);
  if (!argument.isBuffer) return fmt::format("{{u8:{}}}", fmt::join(bytes, " u8:"));
  const std::string_view type = kElementNames.at(static_cast<size_t>(argument.type));
  if (std::ranges::all_of(bytes, [](uint8_t byte) { return byte == 0; }))
    return fmt::format("{}[{}]=0", type, bytes.size() / sim::byteSize(argument.type));
  const std::string name = fmt::format("inputs/{:016x}", llvm::xxh3_64bits(bytes));
  std::filesystem::create_directories(folder / "inputs");
  writeFile(folder / name, {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  return fmt::format("{}[]@{}", type, name);
}

std::string spellSize(const sim::Dim3& size) { return fmt::format("({},{},{})", size.x, size.y, size.z); }

}  // namespace

void keepLaunch(const std::string& stem, const sim::Launch& launch) {
  // Structs with buffers come only from launch lines, which their files have already.
  if (std::ranges::any_of(launch.arguments, [](const sim::Argument& each) { return !each.members.empty(); })) return;
  const std::filesystem::path path = stem + ".launches";
  std::ofstream file(path, std::ios::app);
  if (file.tellp() == 0) file << "// test: " << Catch::getResultCapture().getCurrentTestName() << '\n';
  file << fmt::format("// launch: {} grid={} block={}{} smem={} args:", launch.kernel, spellSize(launch.grid),
                      spellSize(launch.block), launch.cluster ? " cluster=" + spellSize(*launch.cluster) : "",
                      launch.dynamicSharedBytes);
  for (const sim::Argument& argument : launch.arguments) file << ' ' << spellArgument(path.parent_path(), argument);
  file << '\n';
}

}  // namespace ptxng::test
