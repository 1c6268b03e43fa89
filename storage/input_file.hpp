#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

struct gzFile_s;

namespace troupe {

/// Reads a plain or gzipped file. Every failure is an InputError that names the file and the cause.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);

  /// Refuses at once if the file cannot hold that many more bytes. Call it before allocating.
  void expect(std::uint64_t count, std::size_t bytes_each = 1) const;
  void read(void* data, std::size_t size);
  std::string read_text(std::uint64_t size);
  /// Shorter than `size` only at the end of the file.
  std::string read_at_most(std::size_t size);
  template <class Number>
  Number read_number() {
    Number number{};
    read(&number, sizeof number);
    return number;
  }
  void expect_end();

  [[noreturn]] void refuse(std::string_view cause) const;

 private:
  std::size_t read_some(char* data, std::size_t size);

  std::filesystem::path path_;
  std::shared_ptr<gzFile_s> file_;
  std::uint64_t most_bytes_left_ = 0;
};

}  // namespace troupe
