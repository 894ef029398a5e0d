#include "debug/source_map.h"

#include <llvm/ADT/DenseMap.h>

#include <algorithm>
#include <bit>
#include <tuple>

namespace ptxng::debug {

SourceMap::SourceMap(const ptx::Module& module, const Bodies& bodies, ptx::FunctionId function, const ori::Function& fn)
    : lineBits_(fn.options.lineBits) {
  addCopy(module.functions[function], *bodies[function], {});
  for (const ori::InlinedCall& call : fn.debug.inlinedCalls) {
    const ptx::FunctionId callee(call.function);
    addCopy(module.functions[callee], *bodies[callee], find(call.line));
  }
}

void SourceMap::addCopy(const ptx::Function& function, const ptx::Body& body, PlaceId caller) {
  copies_.push_back({&body, function.line, caller, placesOfLocations_.size()});
  const InlinedName ownName = {caller.valid() ? function.name : std::string_view()};
  const bool nests = std::ranges::any_of(body.locations, [](const auto& each) { return !each.functionName.empty(); });
  // `inlined_at` means the latest `.loc` with that position.
  llvm::DenseMap<std::tuple<uint64_t, uint32_t, uint32_t>, PlaceId> latest;
  for (const ptx::Location& location : body.locations) {
    Place place = {location.file, location.line, location.column, caller, ownName};
    if (!nests) {
      placesOfLocations_.push_back(places_.add(place));
      continue;
    }
    if (!location.functionName.empty()) {
      PlaceId& site = latest[{location.inlinedFile, location.inlinedLine, location.inlinedColumn}];
      if (!site.valid()) {
        site = places_.add({location.inlinedFile, location.inlinedLine, location.inlinedColumn, caller, ownName});
      }
      place.caller = site;
      place.function = {location.functionName, location.functionNameOffset, true};
    }
    PlaceId& id = latest[{place.file, place.line, place.column}];
    if (!id.valid() || places_[id] != place) id = places_.add(place);
    placesOfLocations_.push_back(id);
  }
}

PlaceId SourceMap::find(uint32_t line) const {
  const Copy& copy = copies_[uint64_t{line} >> lineBits_];
  const uint32_t ptxLine = ori::ptxLineOf(line, lineBits_);
  const ptx::Body& body = *copy.body;
  if (ptxLine < copy.firstLine || ptxLine > body.endLine) return {};
  if (body.locations.size() == 0 || body.instrs.empty()) return copy.caller;
  const auto next = std::ranges::lower_bound(body.instrs, ptxLine, {}, &ptx::Instr::line);
  const ptx::LocId loc = next != body.instrs.end() ? next->loc : body.instrs.back().loc;
  // The first `.loc` also stands for the function's header.
  const bool leads = !loc.valid() || ptxLine < body.instrs.front().line;
  const PlaceId place = placesOfLocations_[copy.firstLocation + (leads ? 0 : loc.index())];
  return places_[place].line != 0 ? place : PlaceId();
}

std::string_view fileName(const ptx::Module& module, uint32_t file) {
  const auto found = std::ranges::find(module.files, file, &ptx::SourceFile::index);
  return found != module.files.end() ? std::string_view(found->name) : std::string_view();
}

uint8_t lineBitsOf(const ptx::Module& module) {
  const auto mayBeInlined = [](const ptx::Function& function) { return function.defined && !function.isKernel; };
  if (module.files.empty() || std::ranges::none_of(module.functions, mayBeInlined)) return ori::CodeOptions().lineBits;
  uint32_t lastLine = 0;
  for (const ptx::Function& function : module.functions)
    lastLine = std::max({lastLine, function.line, function.endLine});
  return std::bit_width(lastLine);
}

}  // namespace ptxng::debug
