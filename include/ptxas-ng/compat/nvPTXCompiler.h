/* The C interface of ptxas-ng. Its names, numbers and behaviour are those of the nvPTXCompiler library of CUDA 13.0, so
 * a program that was written or compiled for that library links against this one. Any thread may call any function. */
#pragma once

/* NOLINTBEGIN: this is C, and the names are not ours to choose. */
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct nvPTXCompiler* nvPTXCompilerHandle;

typedef enum {
  NVPTXCOMPILE_SUCCESS = 0,
  NVPTXCOMPILE_ERROR_INVALID_COMPILER_HANDLE = 1, /* The handle is null. */
  NVPTXCOMPILE_ERROR_INVALID_INPUT = 2,           /* Another pointer is null, or there is no PTX. */
  NVPTXCOMPILE_ERROR_COMPILATION_FAILURE = 3,     /* The error log says why. */
  NVPTXCOMPILE_ERROR_INTERNAL = 4,                /* The system refused something, such as a thread. */
  NVPTXCOMPILE_ERROR_OUT_OF_MEMORY = 5,
  NVPTXCOMPILE_ERROR_COMPILER_INVOCATION_INCOMPLETE = 6, /* No compilation has succeeded yet. */
  NVPTXCOMPILE_ERROR_UNSUPPORTED_PTX_VERSION = 7,
  NVPTXCOMPILE_ERROR_UNSUPPORTED_DEVSIDE_SYNC = 8, /* The PTX calls cudaDeviceSynchronize. */
  NVPTXCOMPILE_ERROR_CANCELLED = 9                 /* The flow callback returned 1. */
} nvPTXCompileResult;

/* The release of CUDA that the library stands in for. */
nvPTXCompileResult nvPTXCompilerGetVersion(unsigned int* major, unsigned int* minor);

/* The values of `.version` that it accepts, rising, as pairs of major and minor. */
nvPTXCompileResult nvPTXCompilerGetNumSupportedVersions(int* count);
nvPTXCompileResult nvPTXCompilerGetSupportedVersions(int (*versions)[2]);

/* Copies `length` bytes of `ptx`, or those before its first NUL. */
nvPTXCompileResult nvPTXCompilerCreate(nvPTXCompilerHandle* compiler, size_t length, const char* ptx);
/* Sets `*compiler` to null. */
nvPTXCompileResult nvPTXCompilerDestroy(nvPTXCompilerHandle* compiler);

/* `callback(payload, NULL)` is called between the steps of each later compilation, perhaps from other threads, and
 * cancels it by returning 1. It must not use the handle. */
nvPTXCompileResult nvPTXCompilerSetFlowCallback(nvPTXCompilerHandle compiler, int (*callback)(void*, void*),
                                                void* payload);

/* `options` are words of the command line, such as "--gpu-name=sm_90". */
nvPTXCompileResult nvPTXCompilerCompile(nvPTXCompilerHandle compiler, int count, const char* const* options);

/* The cubin of the latest compilation that succeeded. */
nvPTXCompileResult nvPTXCompilerGetCompiledProgramSize(nvPTXCompilerHandle compiler, size_t* size);
nvPTXCompileResult nvPTXCompilerGetCompiledProgram(nvPTXCompilerHandle compiler, void* cubin);

/* The errors, and the other messages, of all compilations with this handle. A size counts the final NUL, but is 0 for
 * an empty log. The NUL is written even then. */
nvPTXCompileResult nvPTXCompilerGetErrorLogSize(nvPTXCompilerHandle compiler, size_t* size);
nvPTXCompileResult nvPTXCompilerGetErrorLog(nvPTXCompilerHandle compiler, char* log);
nvPTXCompileResult nvPTXCompilerGetInfoLogSize(nvPTXCompilerHandle compiler, size_t* size);
nvPTXCompileResult nvPTXCompilerGetInfoLog(nvPTXCompilerHandle compiler, char* log);

#ifdef __cplusplus
}
#endif
/* NOLINTEND */
