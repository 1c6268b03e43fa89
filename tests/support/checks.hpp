#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "troupe/data.hpp"
#include "troupe/error.hpp"
#include "troupe/random.hpp"

namespace troupe::test {

using testing::ElementsAre;
using testing::ElementsAreArray;
using testing::HasSubstr;

/// The message of the InputError that the call throws.
inline std::string refusal(const std::function<void()>& call) {
  try {
    call();
  } catch (const InputError& error) {
    return error.what();
  }
  return "(it was accepted)";
}

inline std::vector<float> to_vector(std::span<const float> values) { return {values.begin(), values.end()}; }

inline Batch all_of(const Data& data) {
  std::vector<std::uint64_t> indices(data->size());
  std::iota(indices.begin(), indices.end(), 0);
  Batch batch(data->schema(), indices.size());
  data->read({.indices = indices}, batch);
  return batch;
}

/// Normal values, of which only the share `density` are not zero.
inline std::vector<float> random_values(std::size_t size, Random& random, float density = 1) {
  std::vector<float> values(size);
  for (float& value : values) value = random.uniform() < density ? random.normal() : 0;
  return values;
}

inline auto near(const std::vector<float>& expected, float tolerance) {
  return testing::Pointwise(testing::FloatNear(tolerance), expected);
}

/// A folder that is removed with this object.
class Scratch {
 public:
  Scratch() {
    std::string name = std::filesystem::temp_directory_path() / "troupe-test-XXXXXX";
    path_ = mkdtemp(name.data());
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { std::filesystem::remove_all(path_); }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

  [[nodiscard]] std::filesystem::path write(const std::string& name, const std::string& bytes) const {
    std::ofstream(path_ / name, std::ios::binary) << bytes;
    return path_ / name;
  }

  [[nodiscard]] std::string read(const std::string& name) const {
    std::ostringstream bytes;
    bytes << std::ifstream(path_ / name, std::ios::binary).rdbuf();
    return bytes.str();
  }

 private:
  std::filesystem::path path_;
};

}  // namespace troupe::test
