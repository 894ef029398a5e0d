// What only a person gets: the line that a message is about, a likely fix, and progress.
#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

#include "driver/hooks.h"

namespace ptxng::cli {

/// Whether standard error is a terminal.
bool personIsWatching();

/// A line with `fix`, or nothing if that is empty.
std::string formatFix(std::string_view fix);

/// Fills `hooks` for one compilation, and from a thread of its own keeps a line of progress on standard error once that
/// takes long. The destructor erases the line.
class Terminal {
 public:
  explicit Terminal(driver::Hooks& hooks);
  ~Terminal();

 private:
  void explain(const ptx::Module& module, const Diagnostic& message, std::string& text);
  void showProgress();

  size_t explained_ = 0;
  std::mutex mutex_;
  std::condition_variable stopping_;
  bool stopped_ = false;
  driver::Progress progress_;
  std::thread painter_;
};

}  // namespace ptxng::cli
