// The emulator's textures are a fixed function of their operands, so ptxas's cubins are the reference for fetches.
#include <fmt/format.h>
#include <llvm/ADT/StringExtras.h>

#include <algorithm>
#include <catch2/catch.hpp>
#include <set>

#include "common/environment.h"
#include "execute/harness.h"
#include "execute/shapes.h"
#include "sim/random.h"
#include "sim/textures.h"

namespace ptxng::test {
namespace {

using Forms = std::vector<std::string>;

constexpr uint32_t kTextureLanes = 32;
constexpr uint32_t kTextureInputs = 16;
constexpr uint32_t kWordsPerForm = 8;

/// Ways to set the handle `h` and the sampler `s`, and to guard the instruction.
struct HandleSource {
  std::string_view setup;
  std::string_view guard;
};
constexpr auto kHandleSources = std::to_array<HandleSource>({
    {"ld.param.b64 h, [first]; ld.param.b64 s, [second];", ""},
    {"ld.param.b64 h, [second]; ld.param.b64 s, [first];", "@some"},
    {"ld.param.b64 h, [first]; add.s64 h, h, 2; mov.b64 s, 7;", ""},
    {"rem.u32 t, lane, 3; cvt.u64.u32 h, t; ld.param.b64 s, [second];", ""},
    {"rem.u32 t, lane, 3; cvt.u64.u32 h, t; shr.u32 t, lane, 4; cvt.u64.u32 s, t;", "@some"},
    {"ld.param.b64 h, [first]; shr.u32 t, lane, 3; cvt.u64.u32 s, t;", ""},
});

/// A form reads `a0` to `a15`, `w0` and `w1`, and writes some of `d0` to `d3`, `e0` to `e3`, `q0`, `q1` and `p`.
std::string formKernel(const Forms& forms, size_t firstSource, std::string_view name = "k") {
  std::string text = fmt::format(R"(.entry {}(.param .b64 out, .param .b64 in, .param .b64 first, .param .b64 second) {{
    .reg .b32 a<16>, d<4>, t, lane, x, y, z; .reg .b16 e<4>; .reg .b64 h, s, o, i, w<2>, q<2>; .reg .pred p, some;
    mov.u32 lane, %tid.x; and.b32 t, lane, 5; setp.ne.u32 some, t, 1;
    shl.b32 x, lane, 4; and.b32 y, lane, 15; and.b32 z, lane, 3;
    ld.param.b64 o, [out]; mad.wide.u32 o, lane, {}, o; ld.param.b64 i, [in]; mad.wide.u32 i, lane, 64, i;
  )",
                                 name, forms.size() * kWordsPerForm * 4);
  for (uint32_t at = 0; at < kTextureInputs; ++at) text += fmt::format("ld.global.b32 a{}, [i+{}];\n", at, at * 4);
  text += "mov.b64 w0, {a8, a9}; mov.b64 w1, {a10, a11};\n";
  for (size_t index = 0; index < forms.size(); ++index) {
    const std::string& form = forms[index];
    const HandleSource& source = kHandleSources.at((firstSource + index) % kHandleSources.size());
    text += fmt::format("{}\n", source.setup);
    if (!source.guard.empty()) text += fmt::format("@!some bra skip{};\n", index);
    text += form + ";\n";
    const auto keep = [&](std::string_view reg, std::string_view type, uint32_t offset) {
      if (form.find(reg, form.find(' ')) == std::string::npos) return;
      text += fmt::format("st.global.{} [o+{}], {};\n", type, index * kWordsPerForm * 4 + offset, reg);
    };
    for (uint32_t part = 0; part < 4; ++part) {
      keep(fmt::format("d{}", part), "b32", 4 * part);
      keep(fmt::format("e{}", part), "b16", 4 * part);
      keep(fmt::format("q{}", part), "b64", 8 * part);
    }
    if (form.find("|p") != std::string::npos || form.starts_with("istypep")) {
      text += fmt::format("selp.b32 t, 1, 2, p; st.global.b32 [o+{}], t;\n", index * kWordsPerForm * 4 + 16);
    }
    text += fmt::format("skip{}:\n", index);
  }
  return text + "}\n";
}

/// Floats and small integers of both signs. `a3`, the layer, is sometimes past the last one.
std::vector<uint32_t> textureInputs() {
  sim::Random random(1);
  std::vector<uint32_t> inputs(size_t{kTextureLanes} * kTextureInputs);
  for (size_t index = 0; index < inputs.size(); ++index) {
    const int32_t number = static_cast<int32_t>(random.below(2000)) - 1000;
    const bool isInteger = index % kTextureInputs >= 3 && index % kTextureInputs <= 7;
    inputs[index] = isInteger ? number : std::bit_cast<uint32_t>(static_cast<float>(number) / 7.3F);
  }
  return inputs;
}

sim::Launch formLaunch(size_t formCount, const std::vector<uint32_t>& inputs = textureInputs()) {
  return {.kernel = "k",
          .block = {kTextureLanes},
          .arguments = {zeros<uint32_t>(formCount * kWordsPerForm * kTextureLanes), buffer(inputs),
                        scalar<uint64_t>(0x6000'0000'0000'000b), scalar<uint64_t>(0x8000'0000'0000'0015)}};
}

std::string textureHeader(bool independent) {
  return fmt::format(".version 8.8\n.target sm_90{}\n.address_size 64\n", independent ? ", texmode_independent" : "");
}

/// With -O0 -c, ptxas adds a name's place in bank 0 twice. With -O0 it sends a quad's offsets through a float sum.
void checkForms(const Forms& forms, bool independent, size_t firstSource = 0, std::string_view declarations = "",
                bool linked = false, const std::vector<uint32_t>& only = {}) {
  const bool usesQuads = (only.empty() ? testedSm() : only.front()) < 90 &&
                         llvm::any_of(forms, [](llvm::StringRef form) { return form.contains(".grad"); });
  const Compiled module(
      fmt::format("{}{}\n{}", textureHeader(independent), declarations, formKernel(forms, firstSource)),
      {.linked = linked,
       .without = linked || usesQuads ? "ptxas-O0" : "",
       .only = only,
       .tightLimit = usesQuads ? 32U : 24U});
  const std::vector<Run> runs = module.run(formLaunch(forms.size()));
  for (const Run& run : runs) {
    const std::vector<uint32_t> expected = runs.front().buffer<uint32_t>(0);
    const std::vector<uint32_t> actual = run.buffer<uint32_t>(0);
    std::set<std::string> wrong;
    for (size_t word = 0; word < actual.size(); ++word) {
      if (actual[word] != expected[word]) wrong.insert(forms[word / kWordsPerForm % forms.size()]);
    }
    INFO(run.compiler << " against " << runs.front().compiler << ":\n" << llvm::join(wrong, "\n"));
    CHECK(wrong.empty());
    if (wrong.empty()) CHECK(sim::findDifference(run.outcome, runs.front().outcome).value_or("") == "");
  }
}

struct TextureShape {
  std::string_view name;
  std::string_view coordinates;
  uint32_t axes;

  bool is(std::string_view part) const { return name.find(part) != std::string_view::npos; }
  /// One register for each axis, from this one.
  std::string vector(uint32_t first) const {
    if (axes == 3) return fmt::format(", {{a{0}, a{1}, a{2}, a{2}}}", first, first + 1, first + 2);
    return axes == 2 ? fmt::format(", {{a{}, a{}}}", first, first + 1) : fmt::format(", {{a{}}}", first);
  }
};

constexpr auto kTextureShapes = std::to_array<TextureShape>({
    {"1d", "a0", 1},
    {"2d", "a0, a1", 2},
    {"3d", "a0, a1, a2, a2", 3},
    {"a1d", "a3, a0", 1},
    {"a2d", "a3, a0, a1, a1", 2},
    {"cube", "a0, a1, a2, a2", 3},
    {"acube", "a3, a0, a1, a2", 3},
    {"2dms", "a4, a0, a1, a1", 2},
    {"a2dms", "a4, a3, a0, a1", 2},
});

/// The optional operands that a shape allows.
Forms optionalOperands(const TextureShape& shape, bool floatCoordinates) {
  Forms tails = {""};
  if (!shape.is("cube")) tails.push_back(shape.vector(5));
  if (floatCoordinates && !shape.is("3d")) {
    for (const std::string& tail : Forms(tails)) tails.push_back(tail + ", a8");
  }
  return tails;
}

/// Each geometry, coordinate type, way to choose a level and set of operands. Result types go round.
Forms fetchForms(bool independent, size_t firstResult = 0) {
  constexpr auto kResults = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"v4.f32", "{d0, d1, d2, d3}"},
      {"v4.s32", "{d0, d1, d2, d3}|p"},
      {"v4.u32", "{d0, d1, d2, d3}"},
      {"v4.f16", "{e0, e1, e2, e3}|p"},
      {"v2.f16x2", "{d0, d1}"},
  });
  Forms forms;
  const auto add = [&](const TextureShape& shape, std::string_view opcode, std::string_view type,
                       const std::string& tail) {
    const auto [resultType, results] = kResults.at((forms.size() + firstResult) % (opcode.starts_with("tld4") ? 3 : 5));
    forms.push_back(fmt::format("{}.{}.{}.{} {}, [h, {}{{{}}}]{}", opcode, shape.name, resultType, type, results,
                                independent ? "s, " : "", shape.coordinates, tail));
  };
  for (const TextureShape& shape : kTextureShapes) {
    for (const std::string_view type : {"f32", "s32"}) {
      if (shape.is(type == "f32" ? "ms" : "cube")) continue;
      for (const std::string& tail : optionalOperands(shape, type == "f32")) {
        add(shape, forms.size() % 2 == 0 ? "tex" : "tex.base", type, tail);
        if (shape.is("ms")) continue;
        add(shape, "tex.level", type, ", a9" + tail);
        if (tail.empty()) add(shape, "tex.level", type, type == "f32" ? ", 0.0" : ", 0");
        add(shape, "tex.grad", type, shape.vector(10) + shape.vector(13) + tail);
        if (type == "f32" && (shape.axes == 2 || shape.is("cube")))
          add(shape, fmt::format("tld4.{}", "rgba"[forms.size() % 4]), type, tail);
      }
    }
  }
  return forms;
}

Forms queryForms() {
  Forms forms;
  for (const std::string_view property :
       {"width", "height", "depth", "channel_data_type", "channel_order", "normalized_coords", "array_size",
        "num_mipmap_levels", "num_samples", "force_unnormalized_coords", "filter_mode", "addr_mode_0", "addr_mode_1",
        "addr_mode_2"}) {
    forms.push_back(fmt::format("txq.{}.b32 d0, [h]", property));
  }
  for (const std::string_view extent : {"width", "height", "depth"})
    forms.push_back(fmt::format("txq.level.{}.b32 d0, [h], z", extent));
  for (const std::string_view property :
       {"width", "height", "depth", "channel_data_type", "channel_order", "array_size", "memory_layout"}) {
    forms.push_back(fmt::format("suq.{}.b32 d0, [h]", property));
  }
  for (const std::string_view type : {"texref", "samplerref", "surfref"}) {
    for (const std::string_view handle : {"h", "s", "w0"})
      forms.push_back(fmt::format("istypep.{} p, {}", type, handle));
  }
  return forms;
}

/// Each lane has its own texel. Geometries, cache operators and behaviour at the border go round.
Forms surfaceForms(size_t turn = 0) {
  constexpr auto kPlaces = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{"1d", "{}"}, {"2d", "{}, y"}, {"3d", "{}, y, z, z"}, {"a1d", "z, {}"}, {"a2d", "z, {}, y, y"}});
  constexpr auto kOutside = std::to_array<std::string_view>({"trap", "clamp", "zero"});
  Forms forms;
  const auto access = [&](const std::string& opcode, const std::string& type, size_t geometries) {
    const auto [geometry, place] = kPlaces.at((forms.size() / 2 + turn) % geometries);
    const std::string coordinates =
        fmt::format(fmt::runtime(place), opcode.find(".p") != std::string::npos ? "lane" : "x");
    return std::pair(fmt::format("{}.{}{}.{}", opcode, geometry, type, kOutside.at((forms.size() + turn) % 3)),
                     fmt::format("[h, {{{}}}]", coordinates));
  };
  const auto update = [&](const std::string& opcode, const std::string& type, std::string_view data) {
    const auto [head, place] = access(opcode, type, opcode.starts_with("sured") ? 3 : 5);
    forms.push_back(fmt::format("{} {}, {}", head, place, data));
  };
  const auto registers = [](std::string_view stem, uint32_t count) {
    Forms names;
    for (uint32_t index = 0; index < count; ++index) names.push_back(fmt::format("{}{}", stem, index));
    return fmt::format("{{{}}}", llvm::join(names, ", "));
  };
  for (const uint32_t count : {1, 2, 4}) {
    const std::string vector = count == 1 ? "" : fmt::format(".v{}", count);
    for (const uint32_t bits : {8, 16, 32, 64}) {
      if (count * bits > 128) continue;
      const size_t cache = (forms.size() / 2 + turn / 5) % 5;
      const std::string type = fmt::format("{}.b{}", vector, bits);
      update("sust.b", std::array{"", ".wb", ".cg", ".cs", ".wt"}.at(cache) + type,
             registers(bits == 64 ? "w" : "a", count));
      const auto [head, place] = access("suld.b", std::array{"", ".ca", ".cg", ".cs", ".cv"}.at(cache) + type, 5);
      forms.push_back(fmt::format("{} {}, {}", head,
                                  registers(bits == 64                    ? "q"
                                            : bits < 32 && cache % 2 == 0 ? "e"
                                                                          : "d",
                                            count),
                                  place));
    }
    update("sust.p", vector + ".b32", registers("a", count));
  }
  for (const std::string_view kind :
       {"b.add.u32", "b.add.s32", "b.add.u64", "b.min.u32", "b.min.s32", "b.min.u64", "b.min.s64",
        "b.max.u32", "b.max.s32", "b.max.u64", "b.max.s64", "b.and.b32", "b.or.b32",  "p.add.b32",
        "p.min.b32", "p.max.b32", "p.and.b32", "p.or.b32",  "p.min.b64", "p.max.b64"}) {
    const size_t dot = kind.rfind('.');
    update(fmt::format("sured.{}", kind.substr(0, dot)), std::string(kind.substr(dot)),
           kind.ends_with("64") ? "w0" : "a4");
  }
  return forms;
}

}  // namespace

TEST_CASE("Fetches pass the operands that ptxas passes", "[texture]") {
  checkForms(fetchForms(false), false);
  checkForms(fetchForms(true), true);
}

TEST_CASE("Queries read what ptxas reads", "[texture]") {
  checkForms(queryForms(), false);
  checkForms(queryForms(), true, 3);
}

TEST_CASE("Queries that are shared and fetches that start early read the same", "[texture][phases]") {
  const Forms forms = {"txq.width.b32 d0, [h]; txq.height.b32 d1, [h]; txq.width.b32 d2, [h]",
                       "@some bra past;" + forEachNumber(20, "mad.lo.u32 z, z, 3, y;") +
                           "past: tex.2d.v4.f32.f32 {d0, d1, d2, d3}, [h, {a0, a1}]; add.u32 d0, d0, z"};
  const std::string ptx = textureHeader(false) + formKernel(forms, 5);
  CHECK(phaseActs("OptimizeBindlessHeaderLoads", ptx));
  CHECK(phaseActs("DoTexMovement", ptx));
  checkForms(forms, false, 5);
}

TEST_CASE("Surface accesses leave what ptxas's leave", "[texture]") { checkForms(surfaceForms(), false); }

TEST_CASE("Handles that are packed into one word reach fetches, queries and surfaces", "[texture]") {
  if (testedSm() != 90) return;
  for (const bool independent : {false, true}) checkForms(fetchForms(independent), independent, 0, "", false, {80});
  checkForms(queryForms(), true, 0, "", false, {80});
  checkForms(surfaceForms(), false, 0, "", false, {75});
}

TEST_CASE("Before sm_90, idle lanes help with a gradient and keep their own values", "[texture]") {
  constexpr uint32_t kWords = 44;
  const std::string fetch = R"({ .reg .pred in; .reg .b64 h; cvt.u64.u32 h, n;
    tex.grad.a2d.v4.f32.f32 {r, u1, u2, u3}|in, [h, {n, x, x, x}], {x, 1.0}, {2.0, x}, {n, n}, x; @in not.b32 r, r; })";
  const std::string ends = ".reg .b32 u<4>, x; cvt.rn.f32.u32 x, n;" + fetch;
  const bool called = GENERATE(false, true);
  // The recursion keeps the function from being inlined.
  const std::string ptx = fmt::format(
      R"(.func (.reg .b32 r) texel(.reg .b32 n) {{
      .reg .pred again; setp.eq.u32 again, n, 99; @again call (r), texel, (0); @again ret; {0}
    }}
    .entry k(.param .b64 data, .param .b32 chosen) {{
      .reg .b32 n, r, m, v<{1}>; .reg .b64 o; .reg .pred idle, odd;
      mov.u32 n, %tid.x; ld.param.b64 o, [data]; mad.wide.u32 o, n, {2}, o; {3}
      ld.param.b32 m, [chosen]; bfe.u32 m, m, n, 1; setp.eq.u32 idle, m, 0; mov.b32 r, 0; setp.lt.s32 odd, v1, 0;
      @idle bra past; {4}
    past:
      bar.warp.sync -1; selp.b32 v0, r, r, odd; @odd add.u32 v1, v1, 1; {5}
    }})",
      ends, kWords, 4 * kWords, forEachNumber(kWords, "ld.volatile.global.b32 v{n}, [o+4*{n}];"),
      called ? "call (r), texel, (n);" : ends, forEachNumber(kWords, "st.volatile.global.b32 [o+4*{n}], v{n};"));
  // With -c, ptxas takes the handle to be the same in all lanes.
  const bool linked = called && GENERATE(false, true);
  const Compiled module(
      ptx, {.oursOnly = linked, .linked = linked, .without = "ptxas-O0", .only = {80, 75, 86, 89}, .tightLimit = 32});
  std::vector<uint32_t> words(size_t{kTextureLanes} * kWords);
  std::ranges::generate(words, [random = sim::Random(2)]() mutable { return static_cast<uint32_t>(random.next()); });
  const auto run = [&](uint32_t chosen) {
    return module.run({.kernel = "k", .block = {kTextureLanes}, .arguments = {buffer(words), scalar(chosen)}});
  };
  const std::vector<Run> everyLane = run(~0U);
  if (everyLane.empty()) return;
  constexpr uint32_t kChosen = 0xf0e96421;
  std::vector<uint32_t> expected = words;
  for (size_t lane = 0; lane < kTextureLanes; ++lane) {
    expected[lane * kWords] = (kChosen >> lane & 1) != 0 ? everyLane.front().buffer<uint32_t>(0)[lane * kWords] : 0;
    expected[lane * kWords + 1] += words[lane * kWords + 1] >> 31;
  }
  CHECK(expected[0] != 0);
  for (const Run& each : run(kChosen)) {
    INFO(each.compiler);
    CHECK((each.buffer<uint32_t>(0) == expected));
  }
}

TEST_CASE("A gradient that has too few registers for its quad is an error", "[texture]") {
  const std::string input = scratchPath("quad.ptx");
  writeFile(input,
            ".version 8.8\n.target sm_80\n.address_size 64\n" +
                formKernel({"tex.grad.2d.v4.f32.f32 {d0, d1, d2, d3}, [h, {a0, a1}], {a2, a3}, {a4, a5}, a6"}, 0));
  const ProgramResult result =
      runProgram({programPath("ptxas-ng"), "-arch=sm_80", "--maxrregcount=24", input, "-o", scratchPath("quad.cubin")});
  CHECK(result.status != 0);
  CHECK_THAT(result.err, Catch::Contains("line 27; error") && Catch::Contains("needs a limit of at least 32"));
}

TEST_CASE("A gradient that would park registers in the memory of alloca is an error", "[texture]") {
  const std::string input = scratchPath("quad.ptx");
  writeFile(input, R"(.version 8.8 .target sm_80 .address_size 64
    .visible .func (.reg .b32 r) f(.reg .b64 h, .reg .b32 n) {
      .reg .b32 u<4>; .reg .b64 p; alloca.u64 p, h; st.local.b32 [p], n;
      tex.grad.2d.v4.f32.f32 {r, u1, u2, u3}, [h, {n, n}], {n, n}, {n, n}, n;
    })");
  const ProgramResult result =
      runProgram({programPath("ptxas-ng"), "-arch=sm_80", "-c", input, "-o", scratchPath("quad.cubin")});
  CHECK(result.status != 0);
  CHECK_THAT(result.err, Catch::Contains("line 4; error") && Catch::Contains("beside alloca"));
}

TEST_CASE("Each texture form works with each result type and kind of handle", "[.][texture-long]") {
  for (size_t turn = 0; turn < 30; ++turn) {
    if (turn < kHandleSources.size()) {
      for (const bool independent : {false, true}) {
        checkForms(fetchForms(independent, turn), independent, turn);
        checkForms(queryForms(), independent, turn);
      }
    }
    checkForms(surfaceForms(turn), false, turn);
  }
}

TEST_CASE("A fetch keeps any set of channels", "[texture]") {
  Forms forms;
  for (uint32_t mask = 0; mask < 16; ++mask) {
    const auto channel = [&](uint32_t index) {
      return fmt::format("{}{}", (mask >> index & 1) != 0 ? "d" : "u", index);
    };
    forms.push_back(
        fmt::format("{{ .reg .b32 u<4>; {}.2d.v4.f32.f32 {{{}, {}, {}, {}}}|p, [h, {{a0, a{}}}]; }} mov.b32 t, 0",
                    mask % 3 == 0 ? "tld4.g" : "tex", channel(0), channel(1), channel(2), channel(3), mask));
  }
  checkForms(forms, false);
}

TEST_CASE("Each operand and modifier of a fetch changes its result", "[texture]") {
  const Forms forms = fetchForms(true);
  const Compiled module(textureHeader(true) + formKernel(forms, 0),
                        {.oursOnly = true, .tightLimit = testedSm() < 90 ? 32U : 24U});
  const auto results = [&](const sim::Launch& launch) { return module.run(launch).back().buffer<uint32_t>(0); };
  // Lane 0 runs every form, and its layer is in range.
  std::vector<uint32_t> inputs = textureInputs();
  inputs[3] = 5;
  const std::vector<uint32_t> before = results(formLaunch(forms.size(), inputs));
  const auto texelOf = [](const std::vector<uint32_t>& words, size_t form) {
    return std::pair(words[form * kWordsPerForm], words[form * kWordsPerForm + 1]);
  };
  std::set<std::pair<uint32_t, uint32_t>> distinct;
  for (size_t form = 0; form < forms.size(); ++form) distinct.insert(texelOf(before, form));
  CHECK(distinct.size() == forms.size());

  for (uint32_t input = 0; input < kTextureInputs; ++input) {
    std::vector<uint32_t> changed = inputs;
    changed[input] ^= input >= 3 && input <= 7 ? 1 : 0x100000;
    const std::vector<uint32_t> after = results(formLaunch(forms.size(), changed));
    for (size_t form = 0; form < forms.size(); ++form) {
      const std::string operands = forms[form].substr(forms[form].find('[')) + ",";
      const bool named = operands.find(fmt::format("a{},", input)) != std::string::npos ||
                         operands.find(fmt::format("a{}}}", input)) != std::string::npos;
      INFO(forms[form] << ", changing a" << input);
      CHECK((texelOf(before, form) != texelOf(after, form)) == named);
    }
  }
}

TEST_CASE("Named textures, samplers and surfaces get their own handles", "[texture]") {
  const bool linked = GENERATE(false, true);
  // Before sm_90, ptxas -c adds a name's place twice where it computes with the handle.
  const bool misplaces = linked && testedSm() < 90;
  const auto recorded = [&](const char* property) { return misplaces ? "height" : property; };
  const Forms common = {"mov.u64 q0, depths; mov.u64 q1, canvas",
                        "txq.width.b32 d0, [depths]",
                        fmt::format("txq.{}.b32 d0, [colours]", recorded("channel_order")),
                        fmt::format("suq.{}.b32 d0, [canvas]", recorded("array_size")),
                        "sust.b.2d.b32.trap [canvas, {x, y}], {a0}",
                        "suld.b.1d.b32.trap {d0}, [canvas, {x}]",
                        "call (d0), measure, (lane)"};
  // Recursion keeps the function from being inlined.
  const std::string declarations = R"(.global .texref unused, depths; .global .texref colours = {width = 4};
    .visible .global .surfref canvas;
    .func (.reg .b32 r) measure(.reg .b32 n) {
      .reg .b32 t; .reg .pred more;
      txq.)" + std::string(recorded("num_samples")) +
                                   R"(.b32 r, [depths]; txq.level.width.b32 t, [colours], n; add.s32 r, r, t;
      setp.gt.u32 more, n, 1; shr.u32 t, n, 2; @more call (t), measure, (t); add.s32 r, r, t;
      ret;
    })";
  Forms unified = common;
  unified.emplace_back("tex.2d.v4.f32.f32 {d0, d1, d2, d3}, [colours, {a0, a1}]");
  unified.emplace_back(
      "tex.grad.cube.v4.f32.f32 {d0, d1, d2, d3}, [depths, {a0, a1, a2, a2}], {a4, a5, a6, a6}, {a7, a8, a9, a9}");
  checkForms(unified, false, 0, declarations, linked);
  Forms independent = common;
  if (!misplaces) {
    independent.emplace_back("tex.2d.v4.f32.f32 {d0, d1, d2, d3}, [colours, smooth, {a0, a1}]");
    independent.emplace_back("tld4.r.2d.v4.f32.f32 {d0, d1, d2, d3}, [h, smooth, {a0, a1}]");
    independent.emplace_back("txq.filter_mode.b32 d0, [smooth]");
  }
  checkForms(independent, true, 0, declarations + ".global .samplerref smooth = {filter_mode = linear};", linked);
}

TEST_CASE("Kernel parameters can name textures and surfaces", "[texture]") {
  // ptxas 13.0 loads such a handle from a misaligned place in some kernels.
  const Compiled module(R"(.global .texref other;
  .entry k(.param .texref source, .param .b64 out, .param .surfref target, .param .b8 odd) {
    .reg .b32 v<4>; .reg .b64 o;
    txq.width.b32 v0, [source]; suq.width.b32 v1, [target]; txq.width.b32 v2, [other]; ld.param.u8 v3, [odd];
    ld.param.b64 o, [out]; st.global.v4.b32 [o], {v0, v1, v2, v3};
  })",
                        {.oursOnly = true, .linked = GENERATE(false, true)});
  const auto widthOf = [](std::string_view name) { return sim::extentsOf(sim::handleOfName(name))[0]; };
  for (const Run& run : module.run({.kernel = "k", .arguments = {{}, zeros<uint32_t>(4), {}, scalar<uint8_t>(7)}})) {
    CHECK(run.buffer<uint32_t>(1) == std::vector<uint32_t>{widthOf("source"), widthOf("target"), widthOf("other"), 7});
  }
}

TEST_CASE("Surfaces hold what was stored, and treat their border as asked", "[texture]") {
  const Compiled module(R"(.entry k(.param .b64 out, .param .b64 surface, .param .b32 beyond) {
    .reg .b32 lane, x, far, last, v<8>; .reg .b64 h, o;
    mov.u32 lane, %tid.x; shl.b32 x, lane, 3; ld.param.b64 h, [surface]; ld.param.b32 far, [beyond];
    ld.param.b64 o, [out]; mad.wide.u32 o, lane, 32, o; sub.s32 v0, lane, 9;
    sust.b.2d.v2.b32.trap [h, {x, 0}], {lane, v0};
    sured.b.add.2d.u32.trap [h, {x, 0}], 0x1200;
    add.s32 last, x, 4; sured.b.max.2d.s32.trap [h, {last, 0}], -2;
    sust.b.2d.b32.zero [h, {x, -1}], {77};
    suld.b.2d.v2.b32.trap {v0, v1}, [h, {x, 0}];
    suld.b.2d.v2.b8.clamp {v2, v3}, [h, {x, -5}];
    suld.b.2d.b32.zero {v4}, [h, {x, 1000}];
    suq.width.b32 v5, [h]; suq.height.b32 v6, [h]; txq.level.width.b32 v7, [h], 2;
    st.global.v4.b32 [o], {v0, v1, v2, v3}; st.global.v4.b32 [o+16], {v4, v5, v6, v7};
    sust.b.2d.b32.trap [h, {x, far}], {lane};
  })");
  const auto launch = [](uint32_t row) -> sim::Launch {
    return {.kernel = "k", .block = {32}, .arguments = {zeros<uint32_t>(256), scalar<uint64_t>(9), scalar(row)}};
  };
  const std::array<uint32_t, 3> extents = sim::extentsOf(9);
  std::vector<uint32_t> expected;
  for (uint32_t lane = 0; lane < 32; ++lane) {
    const auto greater = static_cast<uint32_t>(std::max(static_cast<int32_t>(lane) - 9, -2));
    expected.insert(expected.end(), {lane + 0x1200, greater, lane, 0x12, 0, extents[0], extents[1], extents[0] / 4});
  }
  const std::vector<Run> runs = module.run(launch(1));
  for (const Run& run : runs) {
    INFO(run.compiler);
    CHECK(run.buffer<uint32_t>(0) == expected);
  }
  sim::Outcome otherRow = module.run(launch(2)).front().outcome;
  otherRow.arguments = runs.front().outcome.arguments;
  CHECK_THAT(sim::findDifference(runs.front().outcome, otherRow).value_or(""), Catch::Contains("2D surface 9"));
  for (const Run& run : module.runAllowingFaults(launch(extents[1]))) CHECK(run.outcome.fault.has_value());
}

}  // namespace ptxng::test
