// Matrices on the host, for the tests of the tensor cores.
#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <vector>

namespace ptxng::test {

/// A PTX type of matrix elements.
struct MatrixType {
  explicit MatrixType(std::string name);

  bool isFloat() const { return name[0] != 's' && name[0] != 'u' && name != "b1"; }
  /// Exactly; an integer wraps.
  uint64_t encode(double value) const;
  /// Any integer of the type, or a float so small and round that no sum is rounded.
  double draw(std::mt19937& random) const;
  /// A float below 2 that uses all its bits, or any integer.
  uint64_t drawRough(std::mt19937& random) const;

  std::string name;
  uint32_t bits;
};

struct HostMatrix {
  HostMatrix(uint32_t rows, uint32_t columns, const MatrixType& type, std::mt19937& random);

  double& at(uint32_t row, uint32_t column) { return values[row * columns + column]; }
  double at(uint32_t row, uint32_t column) const { return values[row * columns + column]; }

  uint32_t rows;
  uint32_t columns;
  std::vector<double> values;
};

/// A x B + C, with the `.xor` or `.satfinite` that `instruction` has.
HostMatrix hostProduct(const std::string& instruction, const HostMatrix& a, const HostMatrix& b, HostMatrix c);

/// Sets element `index` of an array of `bits` wide ones.
void putElement(std::vector<uint32_t>& words, size_t index, uint32_t bits, uint64_t value);

/// `{%a0, %a1}`
std::string registerList(char name, uint32_t count);
/// Moves those registers between themselves and the lane's 64 bytes of the buffer in parameter `name`.
std::string transferRegisters(bool store, char name, uint32_t count, uint32_t bits);
inline constexpr size_t kFragmentWords = 16;

/// A kernel with the buffers `a` to `e`, and registers of those names. If `wide`, all but `%e` have 64 bits,
/// and the kernel asks for the registers that products of doubles need.
std::string matrixKernel(size_t number, const std::string& body, bool wide);

}  // namespace ptxng::test
