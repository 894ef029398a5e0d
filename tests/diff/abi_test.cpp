// --abi must notice a planted difference of each kind, and nothing that follows from the code.
#include <llvm/BinaryFormat/ELF.h>

#include <algorithm>
#include <catch2/catch.hpp>
#include <cstddef>
#include <cstring>

#include "common/environment.h"
#include "diff/cubins.h"

namespace ptxng::test {
namespace {

namespace elf = llvm::ELF;
using Catch::Contains;
using cubin::AttributeCode;

void expectFinding(const std::string& before, const std::string& after, const std::string& expected) {
  const diff::FileDiff file = compare(before, after, {.abi = true});
  CHECK(file.verdict == diff::Verdict::Differs);
  CHECK_THAT(textOf(file, {.abi = true}), Contains(expected));
  CHECK(compare(after, before, {.abi = true}).verdict == diff::Verdict::Differs);
  CHECK(compare(before, after).verdict == diff::Verdict::Differs);
}

/// Finds fields of a cubin, and plants a difference by flipping bits of one.
class Planter {
 public:
  explicit Planter(std::string cubin) : bytes_(std::move(cubin)), file_(bytes_) {
    std::memcpy(&header_, bytes_.data(), sizeof header_);
  }

  const cubin::Section& section(std::string_view name) const {
    REQUIRE(file_.findSection(name) != nullptr);
    return *file_.findSection(name);
  }
  size_t contents(std::string_view name) const { return section(name).fileOffset; }
  size_t sectionHeader(std::string_view name) const {
    return header_.e_shoff + section(name).index * sizeof(elf::Elf64_Shdr);
  }
  size_t segment(size_t index) const { return header_.e_phoff + index * sizeof(elf::Elf64_Phdr); }
  size_t symbol(std::string_view name) const {
    return contents(".symtab") + (file_.findSymbol(name) - file_.symbols().data()) * sizeof(elf::Elf64_Sym);
  }
  size_t record(AttributeCode code, std::string_view name = ".nv.info.busy") const {
    const auto found = std::ranges::find(section(name).attributes, code, &cubin::Attribute::code);
    REQUIRE(found != section(name).attributes.end());
    return found->fileOffset;
  }
  const cubin::Kernel& kernel() const { return *file_.findKernel("busy"); }

  void expect(size_t offset, uint8_t bits, const std::string& finding) const {
    std::string altered = bytes_;
    altered.at(offset) ^= static_cast<char>(bits);
    CAPTURE(offset, finding);
    expectFinding(bytes_, altered, finding);
  }

 private:
  std::string bytes_;
  cubin::File file_;
  elf::Elf64_Ehdr header_{};
};

TEST_CASE("Other code for the same PTX has the same ABI") {
  const std::string ptx = specimenText();
  for (const std::string_view kind : {"-m64", "-c"}) {
    const std::string plain = compiled(ptx, {"-arch=sm_90", "-O0", kind});
    const std::string optimized = compiled(ptx, {"-arch=sm_90", kind});
    CHECK(compare(plain, optimized).verdict == diff::Verdict::Differs);
    const diff::FileDiff file = compare(plain, optimized, {.abi = true});
    INFO(textOf(file));
    CHECK(file.verdict == diff::Verdict::Same);
    if (!haveNvidiaTool("ptxas")) continue;
    const diff::FileDiff withPtxas =
        compare(referenceCubin(ptx, {"-arch=sm_90", std::string(kind)}), optimized, {.abi = true});
    INFO(textOf(withPtxas));
    CHECK(withPtxas.verdict == diff::Verdict::Same);
  }
}

TEST_CASE("Each change of the interface in the PTX is found") {
  const std::string ptx = specimenText();
  const std::string before = compiled(ptx);
  const std::vector<std::array<std::string, 3>> edits = {
      {".param .u32 count", ".param .u64 count", "parameter 1"},
      {".param .u64 out", ".param .u64 .ptr .global .align 16 out", "points into space"},
      {"idle()", "idle(.param .u8 more)", "parameter 0"},
      {"idle", "lazy", "[added]"},
      {".visible .entry idle", ".weak .entry idle", "weak function"},
      {".maxntid 128", ".maxntid 64", "most threads per block"},
      {".maxntid 128", ".reqntid 128", "required threads per block"},
      {".maxntid 128", ".maxntid 128 .reqnctapercluster 2", "blocks per cluster"},
      {"idle()", "idle() .maxnreg 40", "register limit"},
      {"tile[512]", "tile[1024]", "contents of .nv.shared"},
      {"bar.sync 0", "bar.sync 3", "barriers"},
      {"counter = 5", "counter = 6", "initial value of counter"},
      {"{1, 2}", "{1, 3}", "initial value of limits"},
      {"zeros[4]", "zeros[5]", "symbol zeros"},
      {".visible .global", ".visible .global .attribute(.managed)", "symbol counter"},
      {"generic(counter)", "generic(zeros)", "relocation at pointer+0"},
      {"generic(counter)", "generic(counter) + 1", "generic(counter+0x1)"},
      {"call free, (argument);", "", "call of free"},
      {".target sm_90", ".target sm_90, texmode_independent", "independent textures"},
  };
  for (const auto& [from, to, expected] : edits) {
    CAPTURE(to);
    expectFinding(before, compiled(replaced(ptx, from, to)), expected);
  }
  expectFinding(before, compiled(ptx, {"-arch=sm_90a"}), "sm_90 -> sm_90a");
  expectFinding(before, compiled(ptx, {"-arch=sm_90", "-c"}), "program -> object");
}

TEST_CASE("A function pointer in data is compared by the function that it names") {
  const std::string ptx = readFile(sourcePath("tests/driver/features/pointers.ptx"));
  expectFinding(compiled(ptx), compiled(replaced(ptx, "{second, 8, first}", "{first, 8, second}")),
                "initial value of table");
}

TEST_CASE("A flipped bit in each part of a program's container is found") {
  const Planter in(compiled(specimenText()));
  in.expect(elf::EI_OSABI, 1, "ELF header");
  in.expect(offsetof(elf::Elf64_Ehdr, e_flags), 1, "ELF flags");
  in.expect(in.sectionHeader(".nv.constant3") + offsetof(elf::Elf64_Shdr, sh_addralign), 8, "section .nv.constant3");
  in.expect(in.sectionHeader(".text.busy") + offsetof(elf::Elf64_Shdr, sh_flags), 4, "section .text");
  in.expect(in.sectionHeader(".nv.constant0.busy") + offsetof(elf::Elf64_Shdr, sh_size), 4,
            "contents of .nv.constant0");
  in.expect(in.sectionHeader(".symtab") + offsetof(elf::Elf64_Shdr, sh_info), 0x80, "end of the local symbols");
  in.expect(in.symbol("busy") + offsetof(elf::Elf64_Sym, st_other), 0x10, "symbol");
  in.expect(in.symbol("limits") + offsetof(elf::Elf64_Sym, st_value), 4, "symbol limits");
  in.expect(in.contents(".rela.nv.constant4") + offsetof(elf::Elf64_Rela, r_info), 6, "in .nv.constant4");
  in.expect(in.contents(".rela.nv.constant4") + offsetof(elf::Elf64_Rela, r_offset), 8, "no slot of its own");
  in.expect(in.contents(".note.nv.cuinfo") + 28, 1, "contents of .note.nv.cuinfo");
  in.expect(in.contents(".note.nv.tkinfo") + 8, 1, "the tool's note");
  in.expect(in.contents(".nv.compat") + 6, 2, "compatibility record 0x02");
  in.expect(in.contents(".nv.callgraph") + 12, 1, "call of free");
  in.expect(in.segment(3) + offsetof(elf::Elf64_Phdr, p_flags), 1, "segment of .text");
  in.expect(in.segment(4) + offsetof(elf::Elf64_Phdr, p_memsz) + 2, 1, "for sections of");
  in.expect(in.segment(3) + offsetof(elf::Elf64_Phdr, p_offset) + 2, 1, "no segment loads .text.busy");
  in.expect(in.record(AttributeCode::ParameterBank) + 8, 0x10, "place of the parameters");
  in.expect(in.record(AttributeCode::SoftwareWorkaround) + 1, 0x40, "record 0x76");
  in.expect(in.record(AttributeCode::MinStackSize, ".nv.info") + 1, 0x60, "record of the stack size");
}

TEST_CASE("A list or count that contradicts the code is found") {
  const Planter in(compiled(specimenText()));
  in.expect(in.record(AttributeCode::ExitOffsets) + 4, 0x10, "the list of exits lacks");
  in.expect(in.record(AttributeCode::ExitOffsets) + 7, 1, "where no instruction starts");
  in.expect(in.record(AttributeCode::WarpSyncOffsets) + 4, 0x10, "the list of warp operations lacks 'SHFL");
  in.expect(in.record(AttributeCode::WarpSyncMasks) + 1, 0x40, "masks");
  in.expect(in.record(AttributeCode::MbarrierOffsets) + 4, 0x10, "the list of mbarrier instructions lacks 'SYNCS");
  in.expect(in.record(AttributeCode::MbarrierOffsets) + 12, 8, "another address");
  in.expect(in.record(AttributeCode::SyscallOffsets) + 4, 0x10, "the list of calls of the driver names");
  in.expect(in.record(AttributeCode::IndirectBranches) + 4, 0x10, "the list of indirect branches lacks 'BRX");
  in.expect(in.record(AttributeCode::IndirectBranches) + 16, 4, "leads to");
  in.expect(in.record(AttributeCode::IndirectBranches) + 16, 0x10, "bank 2 lacks");
  in.expect(in.record(AttributeCode::BarrierCount) + 2, 1, "the code uses 1 barriers, and 0 are declared");
  in.expect(in.kernel().registerCountFileOffset, in.kernel().registerCount ^ 3, "registers, and 3 are declared");
}

TEST_CASE("A flipped bit in what only a linker reads is found") {
  const Planter in(compiled(specimenText(), {"-arch=sm_90", "-c"}));
  const std::vector<cubin::Relocation>& relocations = in.section(".text.busy").relocations;
  const size_t call =
      std::ranges::find(relocations, cubin::RelocationType::Call55, &cubin::Relocation::type) - relocations.begin();
  in.expect(in.contents(".rela.text.busy") + call * sizeof(elf::Elf64_Rela), 0x10,
            "the relocation to free does not fit");
  in.expect(in.contents(".nv.callgraph") + 12, 1, "the call graph lacks the call of free");
  in.expect(in.record(AttributeCode::Externs) + 4, 1, "the list of external functions lacks free");
  in.expect(in.contents(".nv.prototype") + 4, 1, "prototype of free");
  in.expect(in.symbol("counter") + offsetof(elf::Elf64_Sym, st_other), 0xa0, "symbol counter");
}

TEST_CASE("No damaged byte crashes a comparison, and few go unnoticed") {
  const std::string intact = compiled(specimenText());
  const cubin::File file(intact);
  std::vector<bool> read(intact.size());
  for (const cubin::Section& section : file.sections()) {
    // The first holds the tool's version. The others have unused names, and padding or reserved fields.
    if (section.name == ".note.nv.tkinfo" || section.type == elf::SHT_STRTAB || section.type == elf::SHT_SYMTAB)
      continue;
    std::fill_n(read.begin() + section.fileOffset, section.data.size(), true);
    for (const cubin::Attribute& record : section.attributes)
      read[record.fileOffset + 3] = record.format != cubin::AttributeFormat::Byte;
  }
  for (size_t offset = 0; offset < intact.size(); offset += 13) {
    std::string damaged = intact;
    damaged[offset] ^= static_cast<char>(1 << offset % 8);
    try {
      const cubin::File other(damaged);
      diff::compareCubins(file, other, {.abi = true});
      const bool noticed = diff::compareCubins(file, other, {}).verdict != diff::Verdict::Same;
      CAPTURE(offset);
      CHECK((noticed || !read[offset]));
    } catch (const cubin::FormatError& error) {
      CHECK(std::strlen(error.what()) != 0);
    }
  }
}

}  // namespace
}  // namespace ptxng::test
