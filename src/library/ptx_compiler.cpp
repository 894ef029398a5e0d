// The C interface. No exception leaves it.
#include <llvm/ADT/StringExtras.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <new>
#include <utility>

#include "driver/compile.h"
#include "driver/log.h"
#include "driver/option_table.h"
#include "ptxas-ng/compat/nvPTXCompiler.h"

struct nvPTXCompiler {  // NOLINT(readability-identifier-naming): the interface names it
  std::string ptx;
  std::mutex mutex;
  std::string cubin;
  std::string errorLog;
  std::string infoLog;
  int (*callback)(void*, void*) = nullptr;
  void* payload = nullptr;
};

namespace ptxng::library {
namespace {

constexpr unsigned kToolkitMajor = 13;
constexpr unsigned kToolkitMinor = 0;

struct Cancelled {};

template <typename Work>
nvPTXCompileResult guarded(Work work) noexcept {
  try {
    return work();
  } catch (const Cancelled&) {
    return NVPTXCOMPILE_ERROR_CANCELLED;
  } catch (const std::bad_alloc&) {
    return NVPTXCOMPILE_ERROR_OUT_OF_MEMORY;
  } catch (...) {
    return NVPTXCOMPILE_ERROR_INTERNAL;
  }
}

template <typename Work>
nvPTXCompileResult withHandle(nvPTXCompilerHandle compiler, bool inputIsValid, Work work) noexcept {
  if (compiler == nullptr) return NVPTXCOMPILE_ERROR_INVALID_COMPILER_HANDLE;
  if (!inputIsValid) return NVPTXCOMPILE_ERROR_INVALID_INPUT;
  return guarded([&] {
    const std::lock_guard lock(compiler->mutex);
    return work();
  });
}

/// NVIDIA's library marks the further lines of a message, which its program does not.
std::string withMarkedLines(llvm::StringRef text) {
  return llvm::join(llvm::split(text.rtrim('\n'), '\n'), "\nptxas         . ") + '\n';
}

nvPTXCompileResult fail(nvPTXCompiler& compiler, std::string_view reason) {
  compiler.errorLog += driver::formatMessage(Severity::Fatal, reason);
  return NVPTXCOMPILE_ERROR_COMPILATION_FAILURE;
}

nvPTXCompileResult compileWith(nvPTXCompiler& compiler, driver::Options options) {
  nvPTXCompileResult failure = NVPTXCOMPILE_ERROR_COMPILATION_FAILURE;
  options.hooks.onMessage = [&](const ptx::Module&, const Diagnostic& message, std::string& text) {
    if (failure != NVPTXCOMPILE_ERROR_COMPILATION_FAILURE) return;
    if (message.text.starts_with("Unsupported .version")) failure = NVPTXCOMPILE_ERROR_UNSUPPORTED_PTX_VERSION;
    if (message.text == driver::kDeviceSynchronizeRefused) failure = NVPTXCOMPILE_ERROR_UNSUPPORTED_DEVSIDE_SYNC;
    std::string& log = message.severity >= Severity::Error ? compiler.errorLog : compiler.infoLog;
    log += message.text.empty() ? text : withMarkedLines(text);
  };
  if (compiler.callback != nullptr) {
    options.hooks.onProgress = [&](const driver::Progress&) {
      if (compiler.callback(compiler.payload, nullptr) == 1) throw Cancelled();
    };
  }
  CompileResult result = driver::compileModule(compiler.ptx, driver::kUnnamedInput, options);
  if (!result.succeeded) return failure;
  if (result.cubin.empty()) return fail(compiler, "The PTX is valid, but '" + options.architecture + "' gives no code");
  compiler.cubin = std::move(result.cubin);
  return NVPTXCOMPILE_SUCCESS;
}

nvPTXCompileResult logSize(nvPTXCompilerHandle compiler, std::string nvPTXCompiler::* log, size_t* size) {
  return withHandle(compiler, size != nullptr, [&] {
    *size = (compiler->*log).empty() ? 0 : (compiler->*log).size() + 1;
    return NVPTXCOMPILE_SUCCESS;
  });
}

nvPTXCompileResult copyLog(nvPTXCompilerHandle compiler, std::string nvPTXCompiler::* log, char* copy) {
  return withHandle(compiler, true, [&] {
    const std::string& text = compiler->*log;
    // A buffer of size 0 may well be null.
    if (copy == nullptr) return text.empty() ? NVPTXCOMPILE_SUCCESS : NVPTXCOMPILE_ERROR_INVALID_INPUT;
    std::memcpy(copy, text.c_str(), text.size() + 1);
    return NVPTXCOMPILE_SUCCESS;
  });
}

}  // namespace
}  // namespace ptxng::library

namespace driver = ptxng::driver;
namespace library = ptxng::library;

nvPTXCompileResult nvPTXCompilerGetVersion(unsigned int* major, unsigned int* minor) {
  if (major == nullptr || minor == nullptr) return NVPTXCOMPILE_ERROR_INVALID_INPUT;
  *major = library::kToolkitMajor;
  *minor = library::kToolkitMinor;
  return NVPTXCOMPILE_SUCCESS;
}

nvPTXCompileResult nvPTXCompilerGetNumSupportedVersions(int* count) {
  if (count == nullptr) return NVPTXCOMPILE_ERROR_INVALID_INPUT;
  return library::guarded([&] {
    *count = static_cast<int>(driver::acceptedPtxVersions().size());
    return NVPTXCOMPILE_SUCCESS;
  });
}

nvPTXCompileResult nvPTXCompilerGetSupportedVersions(int (*versions)[2]) {
  if (versions == nullptr) return NVPTXCOMPILE_ERROR_INVALID_INPUT;
  return library::guarded([&] {
    for (const uint32_t version : driver::acceptedPtxVersions()) {
      (*versions)[0] = static_cast<int>(version / 10);
      (*versions)[1] = static_cast<int>(version % 10);
      ++versions;
    }
    return NVPTXCOMPILE_SUCCESS;
  });
}

nvPTXCompileResult nvPTXCompilerCreate(nvPTXCompilerHandle* compiler, size_t length, const char* ptx) {
  if (compiler == nullptr || ptx == nullptr || length == 0) return NVPTXCOMPILE_ERROR_INVALID_INPUT;
  return library::guarded([&] {
    *compiler = new nvPTXCompiler{.ptx = std::string(ptx, strnlen(ptx, length))};
    return NVPTXCOMPILE_SUCCESS;
  });
}

nvPTXCompileResult nvPTXCompilerDestroy(nvPTXCompilerHandle* compiler) {
  if (compiler == nullptr || *compiler == nullptr) return NVPTXCOMPILE_ERROR_INVALID_COMPILER_HANDLE;
  delete std::exchange(*compiler, nullptr);
  return NVPTXCOMPILE_SUCCESS;
}

nvPTXCompileResult nvPTXCompilerSetFlowCallback(nvPTXCompilerHandle compiler, int (*callback)(void*, void*),
                                                void* payload) {
  return library::withHandle(compiler, callback != nullptr, [&] {
    compiler->callback = callback;
    compiler->payload = payload;
    return NVPTXCOMPILE_SUCCESS;
  });
}

nvPTXCompileResult nvPTXCompilerCompile(nvPTXCompilerHandle compiler, int count, const char* const* options) {
  const bool valid =
      count == 0 || (count > 0 && options != nullptr && std::count(options, options + count, nullptr) == 0);
  return library::withHandle(compiler, valid, [&] {
    try {
      const std::vector<std::string_view> words(options, options + count);
      return library::compileWith(*compiler, driver::parseLibraryOptions(driver::splitArguments(words)));
    } catch (const driver::UsageError& error) {
      return library::fail(*compiler, error.what());
    }
  });
}

nvPTXCompileResult nvPTXCompilerGetCompiledProgramSize(nvPTXCompilerHandle compiler, size_t* size) {
  return library::withHandle(compiler, size != nullptr, [&] {
    if (compiler->cubin.empty()) return NVPTXCOMPILE_ERROR_COMPILER_INVOCATION_INCOMPLETE;
    *size = compiler->cubin.size();
    return NVPTXCOMPILE_SUCCESS;
  });
}

nvPTXCompileResult nvPTXCompilerGetCompiledProgram(nvPTXCompilerHandle compiler, void* cubin) {
  return library::withHandle(compiler, cubin != nullptr, [&] {
    if (compiler->cubin.empty()) return NVPTXCOMPILE_ERROR_COMPILER_INVOCATION_INCOMPLETE;
    std::ranges::copy(compiler->cubin, static_cast<char*>(cubin));
    return NVPTXCOMPILE_SUCCESS;
  });
}

nvPTXCompileResult nvPTXCompilerGetErrorLogSize(nvPTXCompilerHandle compiler, size_t* size) {
  return library::logSize(compiler, &nvPTXCompiler::errorLog, size);
}

nvPTXCompileResult nvPTXCompilerGetErrorLog(nvPTXCompilerHandle compiler, char* log) {
  return library::copyLog(compiler, &nvPTXCompiler::errorLog, log);
}

nvPTXCompileResult nvPTXCompilerGetInfoLogSize(nvPTXCompilerHandle compiler, size_t* size) {
  return library::logSize(compiler, &nvPTXCompiler::infoLog, size);
}

nvPTXCompileResult nvPTXCompilerGetInfoLog(nvPTXCompilerHandle compiler, char* log) {
  return library::copyLog(compiler, &nvPTXCompiler::infoLog, log);
}
