/* A program for nvPTXCompiler. NVIDIA's library passes it too; with an argument it also tries what only ours promises.
 */
#include <nvPTXCompiler.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define HEADER ".version 8.5\n.target sm_90\n.address_size 64\n"
#define KERNEL(name) ".entry " name "(.param .u64 p) { .reg .b64 %p; ld.param.u64 %p, [p]; st.global.u32 [%p], 1; }\n"
#define EXPECT(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

enum { kThreads = 8, kRounds = 10, kLogBytes = 4096 };
static const char kModule[] = HEADER KERNEL("first") KERNEL("second");
static const char* const kOptions[] = {"--gpu-name=sm_90", "--split-compile=2"};

static nvPTXCompilerHandle create(const char* ptx) {
  nvPTXCompilerHandle compiler = NULL;
  EXPECT(nvPTXCompilerCreate(&compiler, strlen(ptx), ptx) == NVPTXCOMPILE_SUCCESS);
  return compiler;
}

static void destroy(nvPTXCompilerHandle compiler) {
  EXPECT(nvPTXCompilerDestroy(&compiler) == NVPTXCOMPILE_SUCCESS && compiler == NULL);
}

static void expectLog(nvPTXCompilerHandle compiler, int errors, const char* part) {
  char log[kLogBytes];
  size_t size = 1;
  memset(log, '#', sizeof log);
  EXPECT((errors ? nvPTXCompilerGetErrorLogSize : nvPTXCompilerGetInfoLogSize)(compiler, &size) == 0);
  EXPECT(size < sizeof log);
  EXPECT((errors ? nvPTXCompilerGetErrorLog : nvPTXCompilerGetInfoLog)(compiler, log) == 0);
  EXPECT(part == NULL ? size == 0 && log[0] == '\0' : size == strlen(log) + 1 && strstr(log, part) != NULL);
}

static void testOutcomes(void) {
  static const struct {
    const char* ptx;
    const char* option;
    nvPTXCompileResult result;
    const char* error;
    const char* info;
  } kRows[] = {
      {kModule, "-m64", NVPTXCOMPILE_SUCCESS, NULL, NULL},
      {kModule, "--compile-only", NVPTXCOMPILE_SUCCESS, NULL, NULL},
      {kModule, "-v", NVPTXCOMPILE_SUCCESS, NULL, "properties for first\nptxas         .     0 bytes stack frame"},
      {kModule, "--foo", NVPTXCOMPILE_ERROR_COMPILATION_FAILURE, "ptxas fatal   : Unknown option '-foo'\n", NULL},
      {kModule, "-maxrregcount=8", NVPTXCOMPILE_SUCCESS, NULL, "ptxas warning : For profile sm_90 adjusting"},
      {HEADER ".entry k() { mvo; }", "-m64", NVPTXCOMPILE_ERROR_COMPILATION_FAILURE,
       "ptxas application ptx input, line 4; error   : Not a name of any known instruction: 'mvo'\n"
       "ptxas fatal   : Ptx assembly aborted due to errors\n",
       NULL},
      {".version 9.9\n.target sm_90\n", "-m64", NVPTXCOMPILE_ERROR_UNSUPPORTED_PTX_VERSION, ".version 9.9", NULL},
      {HEADER ".extern .func cudaDeviceSynchronize();\n.entry k() { call cudaDeviceSynchronize; }", "-c",
       NVPTXCOMPILE_ERROR_UNSUPPORTED_DEVSIDE_SYNC, "line 5; fatal   : Unsupported Function", NULL},
  };
  for (size_t row = 0; row < sizeof kRows / sizeof kRows[0]; ++row) {
    const char* options[] = {"--gpu-name", "sm_90", kRows[row].option};
    nvPTXCompilerHandle compiler = create(kRows[row].ptx);
    size_t size = 0;
    EXPECT(nvPTXCompilerCompile(compiler, 3, options) == kRows[row].result);
    EXPECT(nvPTXCompilerGetCompiledProgramSize(compiler, &size) ==
           (kRows[row].result == 0 ? NVPTXCOMPILE_SUCCESS : NVPTXCOMPILE_ERROR_COMPILER_INVOCATION_INCOMPLETE));
    expectLog(compiler, 1, kRows[row].error);
    expectLog(compiler, 0, kRows[row].info);
    destroy(compiler);
  }
}

static void testVersionsAndMisuse(void) {
  unsigned major = 0, minor = 1;
  int count = 0, versions[100][2];
  size_t size = 0;
  nvPTXCompilerHandle none = NULL;
  EXPECT(nvPTXCompilerGetVersion(&major, &minor) == 0 && major == 13 && minor == 0);
  EXPECT(nvPTXCompilerGetNumSupportedVersions(&count) == 0 && count == 44);
  EXPECT(nvPTXCompilerGetSupportedVersions(versions) == 0 && versions[1][1] == 1 && versions[43][0] == 9);
  EXPECT(nvPTXCompilerGetVersion(NULL, &minor) == NVPTXCOMPILE_ERROR_INVALID_INPUT);
  EXPECT(nvPTXCompilerCreate(&none, 0, kModule) == NVPTXCOMPILE_ERROR_INVALID_INPUT);
  EXPECT(nvPTXCompilerCreate(&none, 3, NULL) == NVPTXCOMPILE_ERROR_INVALID_INPUT);
  EXPECT(nvPTXCompilerDestroy(&none) == NVPTXCOMPILE_ERROR_INVALID_COMPILER_HANDLE);
  EXPECT(nvPTXCompilerCompile(none, 1, kOptions) == NVPTXCOMPILE_ERROR_INVALID_COMPILER_HANDLE);
  EXPECT(nvPTXCompilerGetErrorLogSize(none, &size) == NVPTXCOMPILE_ERROR_INVALID_COMPILER_HANDLE);
}

static void testLengths(void) {
  static const char kText[] = HEADER KERNEL("k") "\0junk";
  const size_t lengths[] = {sizeof kText, strlen(kText) + 1, strlen(kText), strlen(kText) - 3};
  for (int i = 0; i < 4; ++i) {
    nvPTXCompilerHandle compiler = NULL;
    EXPECT(nvPTXCompilerCreate(&compiler, lengths[i], kText) == 0);
    EXPECT(nvPTXCompilerCompile(compiler, 1, kOptions) == (i < 3 ? 0 : NVPTXCOMPILE_ERROR_COMPILATION_FAILURE));
    destroy(compiler);
  }
}

struct Flow {
  int calls, allowed;
};

static int countDown(void* payload, void* unused) {
  struct Flow* flow = payload;
  EXPECT(unused == NULL);
  return flow->calls++ >= flow->allowed;
}

static void testCancelling(void) {
  const int allowed[] = {0, 1, 1000};
  for (int i = 0; i < 3; ++i) {
    struct Flow flow = {0, allowed[i]};
    nvPTXCompilerHandle compiler = create(kModule);
    EXPECT(nvPTXCompilerSetFlowCallback(compiler, NULL, NULL) == NVPTXCOMPILE_ERROR_INVALID_INPUT);
    EXPECT(nvPTXCompilerSetFlowCallback(compiler, countDown, &flow) == 0);
    EXPECT(nvPTXCompilerCompile(compiler, 1, kOptions) == (i < 2 ? NVPTXCOMPILE_ERROR_CANCELLED : 0));
    EXPECT(flow.calls > 0);
    destroy(compiler);
  }
}

struct Cubin {
  size_t size;
  char* bytes;
};

static struct Cubin compileModule(void) {
  nvPTXCompilerHandle compiler = create(kModule);
  struct Cubin cubin = {0, NULL};
  EXPECT(nvPTXCompilerCompile(compiler, 2, kOptions) == 0);
  EXPECT(nvPTXCompilerGetCompiledProgramSize(compiler, &cubin.size) == 0);
  cubin.bytes = malloc(cubin.size);
  EXPECT(nvPTXCompilerGetCompiledProgram(compiler, cubin.bytes) == 0 && memcmp(cubin.bytes, "\177ELF", 4) == 0);
  destroy(compiler);
  return cubin;
}

static void* compileRepeatedly(void* result) {
  struct Cubin* first = result;
  *first = compileModule();
  for (int round = 1; round < kRounds; ++round) {
    const struct Cubin again = compileModule();
    EXPECT(again.size == first->size && memcmp(again.bytes, first->bytes, again.size) == 0);
    free(again.bytes);
  }
  return NULL;
}

static void testThreads(void) {
  pthread_t threads[kThreads];
  struct Cubin cubins[kThreads];
  for (int i = 0; i < kThreads; ++i) EXPECT(pthread_create(&threads[i], NULL, compileRepeatedly, &cubins[i]) == 0);
  for (int i = 0; i < kThreads; ++i) EXPECT(pthread_join(threads[i], NULL) == 0);
  for (int i = kThreads; i-- > 0;) {
    EXPECT(cubins[i].size == cubins[0].size && memcmp(cubins[i].bytes, cubins[0].bytes, cubins[0].size) == 0);
    free(cubins[i].bytes);
  }
}

/* The initialised array needs 3 GB, and the process may have 1. */
static void testExhaustion(void) {
  const struct rlimit limit = {1 << 30, 1 << 30};
  nvPTXCompilerHandle compiler = create(HEADER ".global .b8 huge[3000000000] = {1};");
  EXPECT(setrlimit(RLIMIT_DATA, &limit) == 0);
  EXPECT(nvPTXCompilerCompile(compiler, 1, kOptions) == NVPTXCOMPILE_ERROR_OUT_OF_MEMORY);
  EXPECT(nvPTXCompilerCompile(compiler, -1, kOptions) == NVPTXCOMPILE_ERROR_INVALID_INPUT);
  destroy(compiler);
  free(compileModule().bytes);
}

int main(int argc, char** argv) {
  (void)argv;
  testThreads();
  testOutcomes();
  testVersionsAndMisuse();
  testLengths();
  testCancelling();
  if (argc > 1) testExhaustion();
  puts("passed");
  return 0;
}
