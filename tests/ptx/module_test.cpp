#include <catch2/catch.hpp>

#include "parsed.h"

namespace ptxng::ptx {
namespace {

Parsed parseDeclarations(const std::string& text) { return Parsed(std::string(kTestHeader) + text); }

const Variable& variableNamed(const Parsed& parsed, std::string_view name) {
  const VariableId id = parsed.module.findVariable(name);
  REQUIRE(id.valid());
  return parsed.module.variables[id];
}

using Bytes = std::vector<uint8_t>;

}  // namespace

TEST_CASE("a comment does not swallow a file whose lines end in carriage returns") {
  const Parsed parsed(".version 9.0\r.target sm_90\r// note\r.entry k() { ret; }\r");
  CHECK_THAT(parsed.messages(), Catch::Contains("bare carriage return"));
}

TEST_CASE("the header gives version, target and options") {
  const Parsed parsed(".version 8.8 .target sm_100f, debug, texmode_independent .section .debug_info {}");
  CHECK_THAT(parsed.messages(), Catch::Equals(""));
  CHECK(parsed.module.version == 88);
  CHECK(parsed.module.targetSm == 100);
  CHECK(parsed.module.targetSuffix == 'f');
  CHECK(parsed.module.debug);
  CHECK(parsed.module.independentTextures);
}

TEST_CASE("a wrong header gets the message of ptxas") {
  const auto [text, message] = GENERATE(table<std::string, std::string>({
      {"", "1: Missing .version directive at start of file 'test.ptx'\n"},
      {".version 99.99", "1: Unsupported .version 99.99; current version is '9.0'\n"},
      {".version 7.9", "1: Unsupported .version 7.9; current version is '9.0'\n"},
      {".version 9.0\n.entry k {}", "2: Missing .target directive at start of file 'test.ptx'\n"},
      {".version 9.0\n.target sm_99", "2: Unsupported .target 'sm_99'\n"},
      {".version 9.0\n.target sm_80a", "2: Unsupported .target 'sm_80a'\n"},
      {".version 7.0\n.target sm_90\n.entry k {}", "2: PTX .version 7.0 does not support .target sm_90\n"},
  }));
  CHECK(Parsed(text).messages() == message);
}

TEST_CASE("variables have their size, alignment and bytes") {
  const Parsed parsed = parseDeclarations(R"(
    .visible .global .attribute(.managed) .align 16 .s16 a[4] = {-2, 0x1234};
    .const .f32 b[] = {1.5, 0f40000000}, c = 0.1;
    .global .v2 .u8 d[2] = {{1, 2}, {3, 4}};
    .global .u8 e[][2] = {{1}, {2, 3}};
    .extern .shared .align 8 .b8 f[];)");
  REQUIRE_THAT(parsed.messages(), Catch::Equals(""));
  const Variable& a = variableNamed(parsed, "a");
  CHECK((a.size == 8 && a.alignment == 16 && a.managed && a.linkage == Linkage::Visible));
  CHECK(a.initializer == Bytes{0xfe, 0xff, 0x34, 0x12});
  CHECK(variableNamed(parsed, "b").size == 8);
  CHECK(variableNamed(parsed, "b").initializer == Bytes{0, 0, 0xc0, 0x3f, 0, 0, 0, 0x40});
  CHECK(variableNamed(parsed, "c").initializer == Bytes{0xcd, 0xcc, 0xcc, 0x3d});
  CHECK(variableNamed(parsed, "d").alignment == 2);
  CHECK(variableNamed(parsed, "d").initializer == Bytes{1, 2, 3, 4});
  CHECK(variableNamed(parsed, "e").size == 4);
  CHECK(variableNamed(parsed, "e").initializer == Bytes{1, 2, 3});  // ptxas does not pad a short inner list.
  CHECK(variableNamed(parsed, "f").unsized);
}

TEST_CASE("addresses in initialisers become relocations") {
  const Parsed parsed = parseDeclarations(R"(
    .func f();
    .global .u32 x, y;
    .global .u64 table[] = {7, generic(y) + 4, f};
    .global .u8 packed[] = {0xff00(0x1234), 0xff0000(y + 8)};)");
  REQUIRE_THAT(parsed.messages(), Catch::Equals(""));
  const std::vector<AddressInitializer>& table = variableNamed(parsed, "table").addresses;
  REQUIRE(table.size() == 2);
  CHECK((table[0].offset == 8 && table[0].generic && table[0].addend == 4 && table[0].maskedByte == -1));
  CHECK((table[0].base == Base::ModuleVariable && table[0].index == 1));
  CHECK((table[1].offset == 16 && table[1].base == Base::Function));
  const Variable& packed = variableNamed(parsed, "packed");
  CHECK(packed.initializer == Bytes{0x12, 0});
  REQUIRE(packed.addresses.size() == 1);
  CHECK((packed.addresses[0].maskedByte == 2 && packed.addresses[0].size == 1 && packed.addresses[0].addend == 8));
}

TEST_CASE("functions have their parameters and directives") {
  const Parsed parsed = parseDeclarations(R"(
    .visible .func (.param .b32 r) f(.param .align 8 .b8 s[24]);
    .visible .entry k(.param .u64 .ptr.global.align 16 p) .reqntid 8, 4 .maxnreg 40 .reqnctapercluster 2 { ret; }
    .func (.param .b32 result) f(.param .align 8 .b8 structure[24]) { ret; }
    .func (.param .b32 r) g(.param .align 8 .b8 s[24]);
    .alias g, f;)");
  REQUIRE_THAT(parsed.messages(), Catch::Equals(""));
  const Module& module = parsed.module;
  REQUIRE(module.functions.size() == 3);
  const Function& f = module.functions[module.findFunction("f")];
  CHECK((f.defined && f.linkage == Linkage::Visible && f.parameters[0].name == "structure" &&
         f.parameters[0].size == 24));
  const Function& k = module.functions[module.findFunction("k")];
  CHECK((k.isKernel && k.reqntid == Extents{8, 4, 1} && k.maxntid == Extents{} && k.maxnreg == 40));
  CHECK(k.reqnctapercluster == Extents{2, 1, 1});
  CHECK((k.parameters[0].pointeeSpace == Space::Global && k.parameters[0].pointeeAlignment == 16 &&
         k.parameters[0].alignment == 8));
  CHECK(module.functions[module.findFunction("g")].aliasOf == module.findFunction("f"));
}

TEST_CASE("the skim finds a body's end and its static variables at any alignment") {
  const std::string padding(GENERATE(range(0, 34)), ' ');
  const Parsed parsed = parseDeclarations(".func f() {" + padding + R"(.reg .b64 a; // }
      ld.global.u64 a, [a]; /* { .global
      */ .pragma "}"; { ld.const.u64 a, [a]; } }
    .func g() {)" + padding + R"(.reg .b64 a;.const .u32 c = 1; mov.u64 a, c; }
    .func h() {})");
  REQUIRE_THAT(parsed.messages(), Catch::Equals(""));
  CHECK_FALSE(parsed.module.functions[FunctionId(0)].declaresStatics);
  CHECK(parsed.module.functions[FunctionId(1)].declaresStatics);
  CHECK(parsed.module.functions[FunctionId(1)].line == 7);
  CHECK(parsed.module.functions[FunctionId(2)].line == 8);
}

TEST_CASE("debug sections keep their bytes, labels and references") {
  const Parsed parsed = parseDeclarations(R"(
    .file 2 "a.cu", 5, 6
    .section .debug_info { .b8 1, -1 start: .b16 0x302 .b32 end - start }
    .section .debug_info { .b64 .debug_loc + 4 end: })");
  REQUIRE_THAT(parsed.messages(), Catch::Equals(""));
  CHECK((parsed.module.files.at(0).index == 2 && parsed.module.files[0].name == "a.cu" &&
         parsed.module.files[0].size == 6));
  REQUIRE(parsed.module.sections.size() == 1);
  const Section& section = parsed.module.sections[0];
  CHECK(section.bytes == Bytes{1, 0xff, 2, 3, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0});
  CHECK((section.labels.at(0).offset == 2 && section.labels.at(1).offset == 16));
  CHECK((section.references.at(0).symbol == "end" && section.references[0].minus == "start"));
  CHECK((section.references.at(1).symbol == ".debug_loc" && section.references[1].addend == 4 &&
         section.references[1].offset == 8));
}

TEST_CASE("wrong declarations are refused") {
  const auto [text, message] = GENERATE(table<std::string, std::string>({
      {".global .u32 a; .global .u32 a;", "Duplicate definition of variable 'a'"},
      {".global .u32 a[];", "Non-external variable 'a' has incomplete type"},
      {".global .u32 a[1] = {1, 2};", "Greater number of elements in array initializer"},
      {".global .f32 a = 1;", "Initial value type mismatch"},
      {".global .u64 a = b;", "Invalid initial value symbol 'b'"},
      {".shared .u32 a = 1;", "No initial value is allowed for 'a' in this state space"},
      {".global .align 3 .u32 a;", "Alignment must be a power of two"},
      {".global .u64 a[1000000000][1000000000];", "Array 'a' is too large"},
      {".func f() {} .func f() {}", "Duplicate definition of function 'f'"},
      {".func f(); .func f(.reg .b32 a) {}", "Inconsistent prototypes of 'f', number of parameters differ"},
      {".entry k() .maxntid 1 .reqntid 1 {}", "Conflicting directives: .maxntid and .reqntid cannot both be specified"},
      {".func f(); .func g(); .alias g, f;", "Aliased function 'f' must be a device function with a body"},
      {".entry k() { mov.u64 _, late; } .global .u32 late;",
       "Result discard mode is not allowed for instruction 'mov'\n4: Unknown symbol 'late'"},
      {".entry k() {", "Parsing error near '': syntax error"},
      {"#define X", "Parsing error near '#': syntax error"},
      {".global .u32 \xc3\xa9;", "Unexpected non-ASCII character encountered on line 4"},
  }));
  CHECK(parseDeclarations(text).messages() == "4: " + message + "\n");
}

TEST_CASE("a file as editors save it reads like a clean one") {
  using namespace std::string_literals;
  const Parsed parsed(
      "\xef\xbb\xbf.version 9.0\r\n.target\tsm_90 // caf\xc3\xa9\r\n\f.file 1 \"\xc3\xbc.cu\"\r\n"
      ".entry k()\r\n{ /* \xe2\x82\xac */\r\nret;\r\n}\0"s);
  REQUIRE_THAT(parsed.messages(), Catch::Equals(""));
  CHECK(parsed.module.files.at(0).name == "\xc3\xbc.cu");
  CHECK(parsed.bodies.at(0).instrs.at(0).line == 6);
}

TEST_CASE("line markers rename positions, also from inside a body") {
  const Parsed parsed = parseDeclarations("#line 100 \"a.ptx\"\n.entry k() {\n# 7 \"b.ptx\" 1 3\n\nbad;\n}");
  REQUIRE(parsed.messages() == "8: Not a name of any known instruction: 'bad'\n");
  const auto text = [&](uint32_t line) {
    return std::string(parsed.module.position(line).file) + ":" + std::to_string(parsed.module.position(line).line);
  };
  CHECK(text(3) == "test.ptx:3");
  CHECK(text(5) == "a.ptx:100");
  CHECK(text(8) == "b.ptx:8");
}

}  // namespace ptxng::ptx
