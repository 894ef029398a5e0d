#include "sim/specimen.h"

#include <fmt/core.h>

#include <array>
#include <stdexcept>

#include "common/environment.h"
#include "cubin/reader.h"
#include "mercury/codec.h"

namespace ptxng::test {

std::string specimenPtx(std::string_view body) {
  return fmt::format(R"(.version 8.8
.target sm_90
.address_size 64
.visible .global .u32 counter = 5;
.visible .entry k(.param .u64 data, .param .u32 count) {{
  .reg .b32 tid, n, a, b, c;
  .reg .b64 base, own, w;
  .reg .pred p;
  mov.u32 tid, %tid.x;
  ld.param.u32 n, [count];
  ld.param.u64 base, [data];
  mad.wide.u32 own, tid, 4, base;
  {}
  ret;
}}
)",
                     body);
}

Specimen::Specimen(std::string_view body, const std::string& level)
    : cubin_(referenceCubin(specimenPtx(body), {"-arch=sm_90", level})) {}

Specimen& Specimen::edit(std::string_view text, const std::function<void(mercury::Instruction&)>& change) {
  const cubin::File file(cubin_);
  const cubin::Kernel& kernel = file.kernels().front();
  const mercury::Isa& isa = mercury::sm90Isa();
  bool found = false;
  for (uint32_t address = 0; address < kernel.code.size(); address += mercury::kInstructionBytes) {
    char* bytes = &cubin_[kernel.codeFileOffset + address];
    std::array<uint64_t, 2> halves{};
    std::memcpy(halves.data(), bytes, sizeof halves);
    std::optional<mercury::Instruction> instruction = decode(isa, {halves[0], halves[1]}, address);
    if (!instruction || print(isa, *instruction).find(text) == std::string::npos) continue;
    change(*instruction);
    const std::optional<mercury::Word> word = encode(isa, *instruction, address);
    if (!word) throw std::runtime_error("cannot encode " + describe(*instruction));
    std::memcpy(bytes, &*word, sizeof *word);
    found = true;
  }
  if (!found) throw std::runtime_error(fmt::format("no instruction contains '{}'", text));
  return *this;
}

Specimen& Specimen::remove(std::string_view text) {
  return edit(text, [](mercury::Instruction& instruction) {
    instruction = mercury::Instruction{.control = {.waitMask = instruction.control.waitMask}};
  });
}

Specimen& Specimen::declareRegisters(int change) {
  char& count = cubin_.at(cubin::File(cubin_).kernels().front().registerCountFileOffset);
  count = static_cast<char>(count + change);
  return *this;
}

sim::Outcome Specimen::run(uint32_t threads, uint32_t count, const sim::RunOptions& options) const {
  const std::string line = fmt::format("k grid=(1,1,1) block=({},1,1) smem=0 args: u32[64]=0 u32:{}", threads, count);
  return sim::Program(cubin_).run(sim::parseLaunch(line), options);
}

std::vector<uint32_t> Specimen::words(uint32_t threads, uint32_t count, const sim::RunOptions& options) const {
  const sim::Outcome outcome = run(threads, count, options);
  if (outcome.fault) throw std::runtime_error(outcome.fault->message);
  return outcome.arguments[0].as<uint32_t>();
}

std::string Specimen::save(std::string_view name) const {
  std::string path = scratchPath(name);
  writeFile(path, cubin_);
  return path;
}

Specimen unmodelledSpecimen() {
  constexpr int64_t kOrderingTicket = 15;
  return Specimen("st.global.u32 [own], tid;").edit("SR_TID.X", [](mercury::Instruction& read) {
    read.uses()[0].value = kOrderingTicket;
  });
}

}  // namespace ptxng::test
