// Named textures, samplers and surfaces.
#pragma once

#include "cubin/handles.h"
#include "ptx/module.h"

namespace ptxng::lower {

constexpr cubin::HandleKind handleKindOf(ptx::Type type) {
  using enum cubin::HandleKind;
  return type == ptx::Type::Surfref ? Surface : type == ptx::Type::Samplerref ? Sampler : Texture;
}

/// To ptxas an array of them is plain memory.
inline bool isNamedHandle(const ptx::Variable& variable) {
  return !variable.isArray && (variable.space == ptx::Space::Tex || classOf(variable.type) == ptx::TypeClass::Opaque);
}

inline cubin::NamedHandle describeHandle(const ptx::Variable& variable, uint32_t ordinal = 0) {
  return {std::string(variable.name), handleKindOf(variable.type), variable.samplerModes, variable.forcesUnnormalized,
          ordinal};
}

}  // namespace ptxng::lower
