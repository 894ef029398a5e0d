// The emulator's memory is always in order, so a missing fence would go unnoticed there. Here ptxas is the reference.
#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallVector.h>

#include <catch2/catch.hpp>
#include <cstring>

#include "common/environment.h"
#include "cubin/reader.h"
#include "mercury/codec.h"
#include "ptxas-ng/compile.h"

namespace ptxng {
namespace {

/// Each combination of the `<a|b>` in `pattern`.
std::vector<std::string> expandChoices(std::string pattern) {
  std::vector<std::string> texts = {std::move(pattern)};
  for (size_t index = 0; index < texts.size();) {
    const std::string text = texts[index];
    const size_t open = text.find('<');
    if (open == std::string::npos) {
      ++index;
      continue;
    }
    const size_t close = text.find('>');
    texts.erase(texts.begin() + static_cast<ptrdiff_t>(index));
    llvm::SmallVector<llvm::StringRef> choices;
    llvm::StringRef(text).slice(open + 1, close).split(choices, '|');
    for (const llvm::StringRef choice : choices)
      texts.push_back(text.substr(0, open) + choice.str() + text.substr(close + 1));
  }
  return texts;
}

/// The ordering instructions of a kernel, then the kinds of its mbarrier records and their count.
std::string orderingOf(const cubin::File& file, const std::string& kernel) {
  using enum mercury::Mnemonic;
  std::string text;
  const cubin::Bytes code = file.findKernel(kernel)->code;
  for (uint32_t address = 0; address < code.size(); address += mercury::kInstructionBytes) {
    mercury::Word word;
    std::memcpy(&word, &code[address], sizeof word);
    const mercury::Instruction instruction = decode(mercury::sm90Isa(), word, address).value();
    if (!llvm::is_contained({MEMBAR, ERRBAR, CGAERRBAR, FENCE, CCTL, UTMACCTL, DEPBAR, SYNCS, ARRIVES, UCGABAR_ARV,
                             UCGABAR_WAIT, BAR, PREEXIT, ACQBULK, LDS, LDGSTS},
                            instruction.mnemonic)) {
      continue;
    }
    text += fmt::format(" {}", spelling(instruction.mnemonic));
    for (const mercury::Mod mod : instruction.mods) text += fmt::format(".{}", spelling(mod));
  }
  for (const cubin::Section& section : file.sections()) {
    if (section.name != ".nv.info." + kernel) continue;
    for (const cubin::Attribute& record : section.attributes) {
      if (record.code == cubin::AttributeCode::MbarrierCount) text += fmt::format(" count {}", record.value);
      if (record.code != cubin::AttributeCode::MbarrierOffsets) continue;
      for (size_t at = 3; at < record.words.size(); at += 4)
        text += fmt::format(" use {:x}", record.words[at] & 0xffff);
    }
  }
  return text;
}

TEST_CASE("Fences and mbarriers have the instructions and records that ptxas gives them") {
  if (!test::haveNvidiaTool("ptxas")) return;
  std::vector<std::string> forms;
  for (const char* pattern : {
           "membar.<cta|gl|sys>",
           "fence.<sc|acq_rel|acquire|release>.<cta|cluster|sys>",
           "fence.proxy.async<|.global|.shared::cta|.shared::cluster>",
           "fence.proxy.tensormap::generic.<release.cta|release.sys|acquire.gpu [%a], 128>",
           "fence<|.proxy.async::generic>.acquire.sync_restrict::shared::cluster.cluster",
           "fence<|.proxy.async::generic>.release.sync_restrict::shared::cta.cluster",
           "griddepcontrol.<wait|launch_dependents>",
           "barrier.cluster.<arrive|arrive.relaxed|wait>",
           "mbarrier.init.b64 [%a], 3; mbarrier.init.b64 [%a+8], %r; mbarrier.inval.b64 [%a]",
           "L: .pragma \"nounroll\"; mbarrier.init.b64 [%a], 3; add.u64 %a, %a, 8; setp.ne.u64 %p, %a, 0; @%p bra L",
           "mbarrier.<expect_tx|complete_tx>.b64 [%a], %r",
           "mbarrier.arrive<|_drop><|.release.cluster|.relaxed.cluster><|.shared|.shared::cluster>.b64 _, [%a]",
           "mbarrier.arrive<|_drop><|.expect_tx|.noComplete>.shared.b64 _, [%a], %r",
           "mbarrier.<test|try>_wait<|.parity><|.acquire.cluster|.relaxed.cluster>.b64 %p, [%a], 1",
           "mbarrier.arrive.b64 _, [%a]; <membar.gl|fence.sc.cta|fence.proxy.async|st.release.sys.u32 [%a+8], %r>",
           ("cp.async.ca.shared.global [%r+4], [%a], 4; bar.sync 0; <membar.cta|cp.async.cg.shared.global [%r], [%a], "
            "16>"),
           "cp.async.mbarrier.arrive<|.noinc>.b64 [%a]",
       }) {
    llvm::append_range(forms, expandChoices(pattern));
  }
  std::string ptx = ".version 8.8\n.target sm_90\n.address_size 64\n";
  for (size_t index = 0; index < forms.size(); ++index) {
    ptx += fmt::format(R"(.entry k{}(.param .u64 a, .param .u32 r) {{
      .reg .pred %p; .reg .b32 %r; .reg .b64 %a; ld.param.u64 %a, [a]; ld.param.u32 %r, [r]; mov.pred %p, 1;
      st.u32 [%a], %r; st.shared.u32 [%r], %r; {}; @%p st.u32 [%a+4], %r; }}
    )",
                       index, forms[index]);
  }
  const CompileResult result = compile(ptx, {"-arch=sm_90"});
  INFO(result.log);
  REQUIRE(result.succeeded);
  const std::string reference = test::referenceCubin(ptx, {"-arch=sm_90"});
  const cubin::File ours(result.cubin);
  const cubin::File theirs(reference);
  for (size_t index = 0; index < forms.size(); ++index) {
    INFO(forms[index]);
    const std::string kernel = fmt::format("k{}", index);
    CHECK(orderingOf(ours, kernel) == orderingOf(theirs, kernel));
  }
}

}  // namespace
}  // namespace ptxng
