#include "terminal.h"

#include <fmt/core.h>
#include <llvm/Support/Unicode.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>

#include "advice.h"

namespace ptxng::cli {
namespace {

using namespace std::chrono_literals;

/// Each excerpt costs a pass over the input, and nobody reads more.
constexpr size_t kMostExplained = 20;
/// The bytes that are shown on each side of the culprit in a long line.
constexpr size_t kContext = 70;
constexpr auto kPatience = 500ms;
constexpr auto kRefresh = 100ms;
constexpr std::string_view kEraseLine = "\r\x1b[K";

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool obeysEscapes() { return variable("TERM") != "dumb"; }

std::string highlighted(std::string_view text) {
  return obeysEscapes() && variable("NO_COLOR").empty() ? fmt::format("\x1b[1;32m{}\x1b[0m", text) : std::string(text);
}

/// The input must not steer the terminal.
std::string harmless(llvm::StringRef text) {
  std::string shown;
  for (const char c : text) shown += c == '\t' ? std::string(4, ' ') : std::string(1, c);
  if (llvm::sys::unicode::columnWidthUTF8(shown) >= 0) return shown;
  std::ranges::replace_if(shown, [](char c) { return c < ' ' || c > '~'; }, '?');
  return shown;
}

size_t widthOf(llvm::StringRef shown) { return std::max(llvm::sys::unicode::columnWidthUTF8(shown), 0); }

std::string formatExcerpt(const Advice& advice, uint32_t number) {
  const llvm::StringRef before = advice.text.take_front(advice.culprit.data() - advice.text.data());
  const llvm::StringRef after = advice.text.drop_front(before.size() + advice.culprit.size());
  const std::string left = (before.size() > kContext ? "..." : "") + harmless(before.take_back(kContext));
  const std::string culprit = harmless(advice.culprit);
  const std::string right = harmless(after.take_front(kContext)) + (after.size() > kContext ? "..." : "");
  const std::string gutter = fmt::format("{:5}", number);
  return fmt::format("{} | {}{}{}\n{:{}} | {:{}}{}\n", gutter, left, culprit, right, "", gutter.size(), "",
                     widthOf(left), highlighted(fmt::format("{:~<{}}", "^", widthOf(culprit))));
}

}  // namespace

bool personIsWatching() { return isatty(STDERR_FILENO) != 0; }

std::string formatFix(std::string_view fix) {
  return fix.empty() ? std::string() : fmt::format("      {} {}\n", highlighted("help:"), harmless(fix));
}

Terminal::Terminal(driver::Hooks& hooks) {
  hooks.onMessage = [this](const ptx::Module& module, const Diagnostic& message, std::string& text) {
    explain(module, message, text);
  };
  if (!obeysEscapes()) return;
  hooks.onProgress = [this](const driver::Progress& progress) {
    const std::lock_guard lock(mutex_);
    progress_ = progress;
  };
  painter_ = std::thread([this] { showProgress(); });
}

Terminal::~Terminal() {
  if (!painter_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
  }
  stopping_.notify_one();
  painter_.join();
}

void Terminal::explain(const ptx::Module& module, const Diagnostic& message, std::string& text) {
  if (message.severity == Severity::Info || explained_ == kMostExplained) return;
  const Advice advice = adviseOn(module, message);
  if (advice.line != 0) {
    text += formatExcerpt(advice, module.position(advice.line).line);
    ++explained_;
  }
  text += formatFix(advice.fix);
}

void Terminal::showProgress() {
  const auto start = std::chrono::steady_clock::now();
  std::unique_lock lock(mutex_);
  const auto stopsWithin = [&](auto time) { return stopping_.wait_for(lock, time, [&] { return stopped_; }); };
  if (stopsWithin(kPatience)) return;
  do {
    const driver::Progress now = progress_;
    lock.unlock();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    const std::string line =
        fmt::format("{}ptxas-ng: {} of {} functions, {}%, {:.1f} s", kEraseLine, now.functionsDone, now.functions,
                    100 * now.bytesDone / std::max<size_t>(now.bytes, 1), elapsed.count());
    std::fputs(line.c_str(), stderr);
    lock.lock();
  } while (!stopsWithin(kRefresh));
  std::fputs(std::string(kEraseLine).c_str(), stderr);
}

}  // namespace ptxng::cli
