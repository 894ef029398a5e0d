// A C++ program with an LLVM of its own, whose handler for exhausted memory the library must leave alone.
#include <llvm/Support/ErrorHandling.h>
#include <ptxas-ng/compile.h>

#include <cstdio>
#include <cstdlib>

int main() {
  llvm::install_bad_alloc_error_handler([](void*, const char*, bool) { std::_Exit(0); });
  const ptxng::CompileResult good = ptxng::compile(".version 8.0\n.target sm_90\n.entry k() { ret; }", {"-arch=sm_90"});
  const ptxng::CompileResult bad = ptxng::compile("nonsense", {"-arch=sm_90"});
  std::fputs(good.log.c_str(), stderr);
  if (!good.succeeded || good.cubin.compare(1, 3, "ELF") != 0 || bad.succeeded || bad.log.empty()) return 1;
  llvm::report_bad_alloc_error("only the program's own handler ends with status 0");
}
