#include "sim/launch.h"

#include <fmt/core.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/MathExtras.h>
#include <llvm/Support/MemoryBuffer.h>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "sim/number_format.h"
#include "sim/random.h"
#include "target/tensor_map.h"

namespace ptxng::sim {
namespace {

constexpr uint64_t kMaxBufferBytes = uint64_t{1} << 31;
constexpr uint32_t kMaxStructBytes = 1 << 20;
constexpr uint32_t kMapAlignment = 64;

struct ElementInfo {
  std::string_view name;
  uint32_t bytes;
  const FloatFormat* format = nullptr;

  bool isSigned() const { return name[0] == 'i'; }
};

constexpr std::array<ElementInfo, 12> kElements = {{{"i8", 1},
                                                    {"u8", 1},
                                                    {"i16", 2},
                                                    {"u16", 2},
                                                    {"i32", 4},
                                                    {"u32", 4},
                                                    {"i64", 8},
                                                    {"u64", 8},
                                                    {"f16", 2, &kF16},
                                                    {"bf16", 2, &kBF16},
                                                    {"f32", 4, &kF32},
                                                    {"f64", 8, &kF64}}};

const ElementInfo& infoOf(ElementType type) { return kElements.at(static_cast<size_t>(type)); }

class LaunchParser {
 public:
  explicit LaunchParser(std::string_view line) : rest_(line) {}

  Launch parse() {
    Launch launch = {.kernel = word().str()};
    if (launch.kernel.empty()) fail("a kernel's name");
    expect("grid=");
    launch.grid = size();
    expect("block=");
    launch.block = size();
    if (accept("cluster=")) launch.cluster = size();
    expect("smem=");
    launch.dynamicSharedBytes = count();
    expect("args:");
    for (; !(rest_ = rest_.ltrim()).empty(); ++seed_) launch.arguments.push_back(argument());
    return launch;
  }

 private:
  [[noreturn]] void fail(std::string_view wanted) const {
    throw std::runtime_error(fmt::format("launch line: expected {} before '{}'", wanted, rest_.take_front(40).str()));
  }
  bool accept(llvm::StringRef text) { return (rest_ = rest_.ltrim()).consume_front(text); }
  void expect(std::string_view text) {
    if (!accept(text)) fail(fmt::format("'{}'", text));
  }
  llvm::StringRef word() {
    const llvm::StringRef text =
        (rest_ = rest_.ltrim()).take_until([](char c) { return llvm::isSpace(c) || c == '}'; });
    rest_ = rest_.drop_front(text.size());
    return text;
  }
  uint32_t count() {
    uint32_t value = 0;
    if ((rest_ = rest_.ltrim()).consumeInteger(10, value)) fail("a number");
    return value;
  }

  std::vector<uint32_t> counts() {
    std::vector<uint32_t> parts;
    expect("(");
    do parts.push_back(count());
    while (accept(","));
    expect(")");
    return parts;
  }

  Dim3 size() {
    const std::vector<uint32_t> parts = counts();
    if (parts.size() != 3) fail("three numbers");
    return {parts[0], parts[1], parts[2]};
  }

  ElementType type() {
    const auto* found = std::ranges::find_if(kElements, [&](const ElementInfo& each) { return accept(each.name); });
    if (found == kElements.end()) fail("a type");
    return static_cast<ElementType>(found - kElements.begin());
  }

  uint64_t value(const ElementInfo& element) {
    const llvm::StringRef text = word();
    const unsigned radix = text.contains_insensitive("0x") ? 0 : 10;
    double real = 0;
    int64_t negative = 0;
    uint64_t positive = 0;
    if (element.format != nullptr) {
      if (!text.getAsDouble(real)) return element.format->round(real, Rounding::Nearest);
    } else if (text.starts_with("-")) {
      if (!text.getAsInteger(radix, negative) && llvm::isIntN(8 * element.bytes, negative)) return negative;
    } else if (!text.getAsInteger(radix, positive) && llvm::isUIntN(8 * element.bytes, positive)) {
      return positive;
    }
    fail(fmt::format("a value of type {}, not '{}',", element.name, text.str()));
  }

  static void append(std::vector<uint8_t>& bytes, uint64_t value, uint32_t size) {
    for (uint32_t i = 0; i < size; ++i) bytes.push_back(static_cast<uint8_t>(value >> 8 * i));
  }

  Argument structure() {
    Argument result;
    uint32_t alignment = 1;
    while (!accept("}")) {
      if (!accept("@")) {
        alignment = std::max(alignment, addMember(result));
        continue;
      }
      const uint32_t offset = count();
      if (offset < result.bytes.size() || offset > kMaxStructBytes)
        fail(fmt::format("an offset from {} to {}", result.bytes.size(), kMaxStructBytes));
      result.bytes.resize(offset);
    }
    result.bytes.resize(llvm::alignTo(result.bytes.size(), alignment));
    return result;
  }

  /// Returns the member's alignment.
  uint32_t addMember(Argument& parent) {
    Argument member = accept("map(") ? tensor() : scalarOrBuffer(seed_ | (parent.members.size() + 1) << 32);
    const uint32_t alignment = member.tensor ? kMapAlignment : member.isBuffer ? 8 : member.bytes.size();
    member.offset = llvm::alignTo(parent.bytes.size(), alignment);
    parent.bytes.resize(member.offset + (member.tensor ? target::tensor_map::kBytes : alignment));
    if (member.isBuffer) {
      parent.members.push_back(std::move(member));
    } else {
      std::ranges::copy(member.bytes, parent.bytes.begin() + member.offset);
    }
    return alignment;
  }

  /// The limits are those of the driver's `cuTensorMapEncodeTiled`.
  Argument tensor() {
    constexpr uint32_t kMaxBox = 256;
    constexpr std::array<uint32_t, 4> kSwizzles = {0, 32, 64, 128};
    Argument result = scalarOrBuffer(seed_ | ++tensors_ << 48);
    TensorShape& shape = result.tensor.emplace();
    expect("size=");
    shape.size = counts();
    uint64_t bytes = byteSize(result.type);
    for (const uint64_t extent : shape.size) bytes = llvm::SaturatingMultiply(bytes, extent);
    if (!result.isBuffer || bytes == 0 || bytes > result.bytes.size()) fail("a size that fits the map's buffer");
    if (shape.size.size() > target::tensor_map::kMaxRank) fail("at most five dimensions");
    expect("box=");
    shape.box = counts();
    if (shape.box.size() != shape.size.size() || std::ranges::min(shape.box) == 0 ||
        std::ranges::max(shape.box) > kMaxBox) {
      fail("a box of 1 to 256 elements in each dimension");
    }
    const uint32_t boxRow = shape.box[0] * byteSize(result.type);
    if (boxRow % 16 != 0 || (shape.size.size() > 1 && shape.size[0] * byteSize(result.type) % 16 != 0))
      fail("rows of a multiple of 16 bytes");
    if (accept("swizzle=")) {
      const uint32_t span = count();
      shape.swizzle = std::ranges::find(kSwizzles, span) - kSwizzles.begin();
      if (shape.swizzle == kSwizzles.size() || span < boxRow) fail("a swizzle of 32, 64 or 128 that holds a box's row");
    }
    expect(")");
    return result;
  }

  std::vector<uint8_t> fileContents(const ElementInfo& element) {
    const std::string path = word().str();
    const auto file = llvm::MemoryBuffer::getFile(path);
    if (!file) throw std::runtime_error(fmt::format("{}: {}", path, file.getError().message()));
    const llvm::StringRef bytes = (*file)->getBuffer();
    if (bytes.size() % element.bytes != 0 || bytes.size() > kMaxBufferBytes) {
      throw std::runtime_error(fmt::format("{}: {} bytes are no buffer of {}", path, bytes.size(), element.name));
    }
    return {bytes.begin(), bytes.end()};
  }

  static uint64_t randomElement(const ElementInfo& element, uint64_t bound, Random& random) {
    const uint64_t bits = random.next();
    if (element.format == nullptr) return bound == 0 ? bits : bits % bound;
    const double real = bound == 0 ? static_cast<double>(bits >> 11) * 0x1p-52 - 1 : static_cast<double>(bits % bound);
    return element.format->round(real, Rounding::Zero);
  }

  Argument argument() {
    if (accept("{")) return structure();
    Argument result;
    if (accept("&{")) {
      result = structure();
      result.isBuffer = true;
    } else if (rest_.starts_with("map(")) {
      addMember(result);
    } else {
      result = scalarOrBuffer(seed_);
    }
    return result;
  }

  Argument scalarOrBuffer(uint64_t seed) {
    Argument result = {.type = type()};
    const ElementInfo& element = infoOf(result.type);
    if (accept(":")) {
      append(result.bytes, value(element), element.bytes);
      return result;
    }
    result.isBuffer = true;
    expect("[");
    if (accept("]@")) {
      result.bytes = fileContents(element);
      return result;
    }
    const uint64_t length = count();
    if (length * element.bytes > kMaxBufferBytes) fail("a buffer of at most 2 GiB");
    expect("]");
    const bool filled = accept("=");
    const uint64_t fill = filled ? value(element) : 0;
    uint64_t bound = 0;
    if (!filled && accept("<") && (rest_.consumeInteger(10, bound) || bound == 0)) fail("a positive bound");
    Random random(seed);
    result.bytes.reserve(length * element.bytes);
    for (uint64_t i = 0; i < length; ++i)
      append(result.bytes, filled ? fill : randomElement(element, bound, random), element.bytes);
    return result;
  }

  llvm::StringRef rest_;
  uint64_t seed_ = 0;  ///< The index of the argument.
  uint64_t tensors_ = 0;
};

}  // namespace

uint32_t byteSize(ElementType type) { return infoOf(type).bytes; }

std::string formatElement(ElementType type, uint64_t bits) {
  const ElementInfo& element = infoOf(type);
  const std::string number = element.format != nullptr
                                 ? fmt::format("{:.{}g}", element.format->toDouble(bits), element.bytes == 8 ? 17 : 9)
                             : element.isSigned() ? std::to_string(llvm::SignExtend64(bits, 8 * element.bytes))
                                                  : std::to_string(bits);
  return fmt::format("{} (0x{:0{}x})", number, bits, 2 * element.bytes);
}

Launch parseLaunch(std::string_view line) { return LaunchParser(line).parse(); }

std::vector<std::string> findLaunchLines(std::string_view ptx) {
  llvm::StringRef text = ptx;
  text.consume_front("\xef\xbb\xbf");
  std::vector<std::string> lines;
  for (const llvm::StringRef raw : llvm::split(text, '\n')) {
    llvm::StringRef line = raw.trim();
    if (line.consume_front("//") && (line = line.ltrim()).consume_front("launch:")) lines.push_back(line.ltrim().str());
  }
  return lines;
}

}  // namespace ptxng::sim
