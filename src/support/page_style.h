// The style sheet that our HTML pages start from. Each adds the rules for its own parts.
#pragma once

#include <string_view>

namespace ptxng {

inline constexpr std::string_view kPageStyle = R"(
:root { color-scheme: light dark; --page: #f6f7f9; --card: #fff; --text: #1c2128; --faint: #656d78; --line: #d9dde3;
  --band: #eef2f8; --link: #0b5cc4; --good: #17753a; --bad: #c3272f; --note: #8a5a00;
  --mono: ui-monospace, "SF Mono", Menlo, Consolas, "DejaVu Sans Mono", monospace }
@media (prefers-color-scheme: dark) { :root { --page: #0f1319; --card: #171c24; --text: #dfe4ec; --faint: #909aa8;
  --line: #2f3743; --band: #1e2634; --link: #6db0ff; --good: #58c878; --bad: #ff8580; --note: #e0b050 } }
* { box-sizing: border-box }
body { margin: 0 auto; padding: 24px; max-width: 1500px; background: var(--page); color: var(--text);
  font: 14px/1.45 system-ui, "Segoe UI", "DejaVu Sans", sans-serif }
h1 { font-size: 22px; margin: 0 0 8px } h2 { font-size: 17px; margin: 28px 0 8px } h3 { font-size: 14px; margin: 0 }
h1, h2, h3, p { overflow-wrap: anywhere }
a { color: var(--link); text-decoration: none } a:hover { text-decoration: underline }
code { font: 12.5px/1.5 var(--mono) }
table { border-collapse: collapse }
th { color: var(--faint); font-weight: 500; text-align: left }
th, td { padding: 4px 12px }
.card { background: var(--card); border: 1px solid var(--line); border-radius: 8px; margin: 12px 0; overflow-x: auto }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
.faint { color: var(--faint) } .good { color: var(--good) } .bad { color: var(--bad) } .note { color: var(--note) }
)";

}  // namespace ptxng
