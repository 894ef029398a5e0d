#include "debug/function_info.h"

#include "debug/marks.h"

namespace ptxng::debug {

FunctionInfo describeFunction(const ptx::Module& module, const Bodies& bodies, ptx::FunctionId function,
                              const ori::Function& fn) {
  FunctionInfo info = {.name = module.functions[function].name};
  SourceMap map(module, bodies, function, fn);
  info.ptxLines.resize(fn.code.length);
  for (uint32_t index = 0; index < fn.code.length; ++index) {
    const uint32_t line = fn.code.lines[index];
    info.ptxLines[index] = fn.ptxLine(line);
    if (index != 0 && line == fn.code.lines[index - 1]) continue;
    const PlaceId place = map.find(line);
    if (place.valid()) info.rows.push_back({index * mercury::kInstructionBytes, place});
  }
  info.places = std::move(map).takePlaces();
  if (fn.options.debug) readMarks(*bodies[function], fn, info);
  return info;
}

}  // namespace ptxng::debug
