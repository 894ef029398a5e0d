#include "crash_report.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "support/activity.h"

namespace ptxng::cli {
namespace {

const std::string* crashAdvice = nullptr;
int crashStatus = 0;
std::atomic_flag crashed;
/// A full stack leaves no room for the handler.
std::array<char, 1 << 16> handlerStack;

void say(std::initializer_list<std::string_view> pieces) {
  for (const std::string_view piece : pieces) {
    if (::write(STDERR_FILENO, piece.data(), piece.size()) < 0) return;
  }
}

void onCrash(int signal) {
  // The thread that came first ends the process.
  while (crashed.test_and_set()) ::pause();
  const Activity* activity = Activity::current();
  say({"ptxas fatal   : ", kInternalError});
  if (activity != nullptr && !activity->function.empty()) {
    say({" in function '", activity->function, "'"});
  } else {
    say({" in the module"});
  }
  say({", phase ", activity != nullptr ? activity->phase : "Driver", ": ", sigdescr_np(signal), "\n", *crashAdvice});
  std::_Exit(crashStatus);
}

}  // namespace

void reportCrashes(std::string advice, int status) {
  static const std::string kept = std::move(advice);
  crashAdvice = &kept;
  crashStatus = status;
  const stack_t stack = {.ss_sp = handlerStack.data(), .ss_size = handlerStack.size()};
  ::sigaltstack(&stack, nullptr);
  struct sigaction action = {};
  action.sa_handler = onCrash;
  action.sa_flags = SA_ONSTACK;
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) ::sigaction(signal, &action, nullptr);
}

}  // namespace ptxng::cli
