#include "pack.h"

#include <fmt/core.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/JSON.h>
#include <llvm/Support/MemoryBuffer.h>

#include <stdexcept>

namespace ptxng::gpu {

namespace json = llvm::json;

namespace {

constexpr const char* kManifest = "manifest.json";
constexpr int kManifestVersion = 1;

bool exists(const std::string& file, json::Path path) {
  if (llvm::sys::fs::exists(file)) return true;
  path.report("a file is missing");
  return false;
}

}  // namespace

// NOLINTBEGIN(misc-use-internal-linkage,readability-identifier-naming): LLVM finds these by their name and namespace.
bool fromJSON(const json::Value& value, Build& build, json::Path path) {
  json::ObjectMapper object(value, path);
  return object && object.map("setting", build.setting) && object.map("path", build.path) && exists(build.path, path);
}

bool fromJSON(const json::Value& value, Module& module, json::Path path) {
  json::ObjectMapper object(value, path);
  return object && object.map("group", module.group) && object.map("name", module.name) &&
         object.map("reference", module.reference) && object.map("ours", module.ours) &&
         object.map("launches", module.launches) && (!module.reference || exists(*module.reference, path));
}

bool fromJSON(const json::Value& value, Pack& pack, json::Path path) {
  json::ObjectMapper object(value, path);
  int version = 0;
  if (!object || !object.map("version", version)) return false;
  if (version != kManifestVersion) {
    path.report("an unknown version");
    return false;
  }
  return object.map("origin", pack.origin) && object.map("checks", pack.checks) && object.map("timings", pack.timings);
}
// NOLINTEND(misc-use-internal-linkage,readability-identifier-naming)

std::string readPackFile(const std::string& path) {
  const auto buffer = llvm::MemoryBuffer::getFile(path);
  if (!buffer) throw std::system_error(buffer.getError(), path);
  return (*buffer)->getBuffer().str();
}

Pack readPack() {
  llvm::Expected<Pack> pack = json::parse<Pack>(readPackFile(kManifest), "manifest");
  if (!pack) throw std::runtime_error(fmt::format("{}: {}", kManifest, toString(pack.takeError())));
  return std::move(*pack);
}

}  // namespace ptxng::gpu
