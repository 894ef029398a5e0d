#include "lower/packing.h"

namespace ptxng::lower {

ptx::Type bitsType(uint32_t bits) {
  using enum ptx::Type;
  return bits <= 8 ? B8 : bits == 16 ? B16 : bits == 32 ? B32 : bits == 64 ? B64 : B128;
}

Vec readPacked(Lowering& l, std::span<const ptx::Operand> elements, ptx::Type elementType) {
  if (elements.size() * bitsOf(elementType) > 256) l.unsupported();
  Vec parts;
  for (const ptx::Operand& element : elements) {
    for (const Operand slot : l.read(element, elementType)) parts.push(slot);
  }
  for (uint32_t bits = bitsOf(elementType); bits < 32 && parts.size() > 1; bits *= 2) {
    Vec pairs;
    for (size_t index = 0; index < parts.size(); index += 2) {
      pairs.push(l.permute(parts[index], parts[index + 1], bits == 8 ? 0x7640 : 0x5410));
    }
    parts = pairs;
  }
  return parts;
}

void writeUnpacked(Lowering& l, std::span<const ptx::Operand> elements, const Vec& packed, ptx::Type elementType) {
  const uint32_t bytes = bytesOf(elementType);
  for (uint32_t index = 0; index < elements.size(); ++index) {
    const ptx::Operand& element = elements[index];
    const uint32_t first = index * bytes % 4;
    const Vec slots(std::span(packed.begin() + index * bytes / 4, slotsOf(elementType)));
    if (first == 0 || element.is(ptx::OperandKind::Sink)) {
      l.write(element, slots, elementType);
      continue;
    }
    l.write(element, l.permute(slots.low(), kZero, extendingSelection(first, bytes, signOf(elementType))), elementType,
            true);
  }
}

}  // namespace ptxng::lower
