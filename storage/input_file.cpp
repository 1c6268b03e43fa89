#include "storage/input_file.hpp"

#include <zlib.h>

#include <algorithm>
#include <cerrno>

#include "core/check.hpp"
#include "core/text.hpp"

namespace troupe {

InputFile::InputFile(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code error;
  const std::uint64_t size = std::filesystem::file_size(path_, error);
  if (error) refuse(error.message());
  if (size == 0) refuse("the file is empty");
  gzFile opened = gzopen(path_.c_str(), "rbe");
  if (opened == nullptr) refuse(system_message(errno));
  file_ = {opened, gzclose};
  gzbuffer(opened, 1U << 17U);
  constexpr std::uint64_t best_deflate_ratio = 1032;
  most_bytes_left_ = gzdirect(opened) == 1 ? size : size * best_deflate_ratio;
}

void InputFile::refuse(std::string_view cause) const { reject("{}: {}", path_.string(), cause); }

void InputFile::expect(std::uint64_t count, std::size_t bytes_each) const {
  if (count > most_bytes_left_ / bytes_each) refuse("the file is truncated: it is shorter than its header says");
}

std::size_t InputFile::read_some(char* data, std::size_t size) {
  const std::size_t got = gzfread(data, 1, size, file_.get());
  int code = Z_OK;
  gzerror(file_.get(), &code);
  if (code == Z_ERRNO) refuse(system_message(errno));
  if (code == Z_BUF_ERROR) refuse("the file is truncated: its compressed data ends early");
  if (code != Z_OK) refuse("the file is damaged: its compressed data is not valid");
  most_bytes_left_ -= std::min<std::uint64_t>(got, most_bytes_left_);
  return got;
}

void InputFile::read(void* data, std::size_t size) {
  if (read_some(static_cast<char*>(data), size) < size) refuse("the file is truncated");
}

std::string InputFile::read_text(std::uint64_t size) {
  expect(size);
  std::string text(size, '\0');
  read(text.data(), size);
  return text;
}

std::string InputFile::read_at_most(std::size_t size) {
  std::string text(size, '\0');
  text.resize(read_some(text.data(), size));
  return text;
}

void InputFile::expect_end() {
  if (!read_at_most(1).empty()) refuse("the file is longer than its header says");
}

}  // namespace troupe
