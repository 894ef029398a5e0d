#include "sim/launch.h"

#include <algorithm>
#include <catch2/catch.hpp>

#include "common/environment.h"

namespace ptxng::sim {
namespace {

std::vector<Argument> argumentsOf(const std::string& text) {
  return parseLaunch("k grid=(1,1,1) block=(1,1,1) smem=0 args: " + text).arguments;
}

}  // namespace

TEST_CASE("a launch line gives the geometry") {
  const Launch launch = parseLaunch("name grid=(2,3,4) block=(5, 6, 7) smem=128 args:");
  CHECK(launch.kernel == "name");
  CHECK(std::vector{launch.grid.x, launch.grid.y, launch.grid.z, launch.block.x, launch.block.y, launch.block.z,
                    launch.dynamicSharedBytes} == std::vector<uint32_t>{2, 3, 4, 5, 6, 7, 128});
  CHECK(launch.arguments.empty());
}

TEST_CASE("scalars and structs have C's layout") {
  const auto arguments = argumentsOf("i16:-5 f32:2.5 f16:1 bf16:-2 u64:0x10 {i8:-3 i32:010 f64:1.5 u16:3}");
  CHECK(arguments[0].as<int16_t>() == std::vector<int16_t>{-5});
  CHECK(arguments[1].as<float>() == std::vector{2.5F});
  CHECK(arguments[2].as<uint16_t>() == std::vector<uint16_t>{0x3c00});
  CHECK(arguments[3].as<uint16_t>() == std::vector<uint16_t>{0xc000});
  CHECK(arguments[4].as<uint64_t>() == std::vector<uint64_t>{16});
  CHECK(arguments[5].as<uint64_t>() == std::vector<uint64_t>{0x0000000a000000fd, 0x3ff8000000000000, 3});
}

TEST_CASE("buffers are filled, bounded, seeded or read") {
  const std::string path = test::scratchPath("words.bin");
  test::writeFile(path, std::string("\1\0\2\0", 4));
  const auto arguments = argumentsOf("f64[3]=-2 u8[500]<7 f32[500] f32[500] u16[]@" + path);
  CHECK(arguments[0].as<double>() == std::vector{-2.0, -2.0, -2.0});
  CHECK(std::ranges::max(arguments[1].bytes) == 6);
  const auto [least, greatest] = std::ranges::minmax(arguments[2].as<float>());
  CHECK((least >= -1 && least < -0.9 && greatest > 0.9 && greatest < 1));
  CHECK(arguments[2].bytes != arguments[3].bytes);
  CHECK(arguments[4].as<uint16_t>() == std::vector<uint16_t>{1, 2});
  CHECK(argumentsOf("u32[9]")[0].bytes == argumentsOf("u32[9]")[0].bytes);
}

TEST_CASE("structs hold buffers and tensor maps") {
  const auto arguments =
      argumentsOf("{u8:1 f32[4] f32[4] @40 u16:2 map(f16[64] size=(16,4) box=(8,2) swizzle=32)} &{u8[3]=5}");
  REQUIRE(arguments[0].members.size() == 3);
  const auto& members = arguments[0].members;
  CHECK(std::vector{members[0].offset, members[1].offset, members[2].offset} == std::vector<uint32_t>{8, 16, 64});
  CHECK(arguments[0].bytes.size() == 192);
  CHECK(arguments[0].bytes[40] == 2);
  CHECK(members[0].bytes != members[1].bytes);
  CHECK(members[2].tensor.value_or(TensorShape()).swizzle == 1);
  CHECK((arguments[1].isBuffer && arguments[1].bytes.size() == 8));
  CHECK_THROWS_WITH(argumentsOf("{u32:1 @2}"), Catch::Contains("an offset from 4"));
  CHECK_THROWS_WITH(argumentsOf("map(u8[64] size=(16,5) box=(16,1))"), Catch::Contains("fits"));
  CHECK_THROWS_WITH(argumentsOf("map(u8[64] size=(16,4) box=(16))"), Catch::Contains("each dimension"));
  CHECK_THROWS_WITH(argumentsOf("map(u8[64] size=(8,8) box=(16,1))"), Catch::Contains("16 bytes"));
  CHECK_THROWS_WITH(argumentsOf("map(u8[64] size=(64) box=(64) swizzle=32)"), Catch::Contains("swizzle"));
}

TEST_CASE("a malformed launch line says what was expected") {
  CHECK_THROWS_WITH(parseLaunch("k block=(1,1,1)"), Catch::Contains("'grid='"));
  CHECK_THROWS_WITH(argumentsOf("f31[4]"), Catch::Contains("a type"));
  CHECK_THROWS_WITH(argumentsOf("u8:256"), Catch::Contains("type u8"));
  CHECK_THROWS_WITH(argumentsOf("f32:one"), Catch::Contains("type f32"));
  CHECK_THROWS_WITH(argumentsOf("u8[4]<0"), Catch::Contains("positive"));
  CHECK_THROWS_WITH(argumentsOf("u64[4000000000]"), Catch::Contains("2 GiB"));
  CHECK_THROWS_WITH(argumentsOf("{i32:1"), Catch::Contains("a type"));
  CHECK_THROWS_WITH(argumentsOf("u8[]@missing.bin"), Catch::Contains("missing.bin"));
}

TEST_CASE("launch lines are found in a file as users save it") {
  CHECK(findLaunchLines("\xef\xbb\xbf// launch: a\r\n// caf\xc3\xa9\r\n\t//\tlaunch: b") ==
        std::vector<std::string>{"a", "b"});
}

}  // namespace ptxng::sim
