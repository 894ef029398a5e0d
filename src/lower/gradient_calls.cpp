#include "lower/gradient_calls.h"

#include <fmt/core.h>

namespace ptxng::lower {

std::string gradientService(const ptx::Module& module, const ptx::Body& body, const ptx::Instr& instr) {
  using enum ptx::Mod;
  if (instr.opcode != ptx::Opcode::Tex || !instr.has(Grad)) return {};
  constexpr size_t kRequiredOperands = 4;
  const std::span<const ptx::Operand> operands = body.operands(instr);
  const bool hasMore = operands.size() > kRequiredOperands;
  const bool offsets = hasMore && operands[kRequiredOperands].is(ptx::OperandKind::Vector);
  const bool compares = hasMore && !operands.back().is(ptx::OperandKind::Vector);
  if (!compares && instr.which({Dim3, Cube, Acube}) == Count) return {};
  const ptx::Type result = instr.type() == ptx::Type::F16x2 ? ptx::Type::F16 : instr.type();
  return fmt::format("__cuda_syscall_tex_grad_{}{}_v4_{}_{}{}{}{}",
                     operands[0].is(ptx::OperandKind::Pair) ? "pred_" : "",
                     nameOf(instr.which({Dim1, Dim2, Dim3, A1d, A2d, Cube, Acube})), nameOf(result),
                     nameOf(instr.type(1)), module.independentTextures ? "_texmode_independent" : "",
                     offsets ? "_offset" : "", compares ? "_depth_compare" : "");
}

std::string gradientPrototype(std::string_view service) {
  const auto codeFor = [&](std::string_view word, const char* code) {
    return service.find(word) != std::string_view::npos ? code : "";
  };
  return fmt::format("#b32l{}b16b16b16{}{}", codeFor("_texmode_independent", "l"), codeFor("_offset", "b16"),
                     codeFor("_depth_compare", "i"));
}

}  // namespace ptxng::lower
