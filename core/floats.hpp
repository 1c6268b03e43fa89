#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace troupe {

struct Mirror;

/// A shared handle to floats, or to a part of them. Whoever fills a buffer does so before passing it on.
/// Mirrored floats may be on a node's GPUs: they have no `data`, and are read through `on_host`.
class Floats {
 public:
  Floats() = default;
  Floats(std::shared_ptr<float> data, std::size_t size) : data_(std::move(data)), size_(size) {}
  /// Uninitialized, and aligned to a cache line.
  static Floats allocate(std::size_t size);

  /// Mirrored floats for GPUs to fill.
  static Floats on_cards(std::size_t size, std::size_t cards);
  /// These floats, mirrored. With no GPUs, they stay as they are.
  [[nodiscard]] Floats mirrored(std::size_t cards) const;
  /// Waits for a copy if they are only on GPUs, so it is not for a handler.
  [[nodiscard]] Floats on_host() const;
  [[nodiscard]] bool is_on_host() const { return mirror_ == nullptr; }
  [[nodiscard]] Mirror* mirror() const { return mirror_.get(); }

  /// Whether no other handle shares the buffer, which may then be written again.
  [[nodiscard]] bool is_only_handle() const;

  [[nodiscard]] float* data() const { return data_.get(); }
  [[nodiscard]] const std::shared_ptr<float>& owner() const { return data_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] std::span<float> span() const { return {data(), size_}; }

  [[nodiscard]] Floats slice(std::size_t begin, std::size_t end) const {
    return {{data_, data() + begin}, end - begin};
  }

 private:
  std::shared_ptr<float> data_;
  std::shared_ptr<Mirror> mirror_;
  std::size_t size_ = 0;
};

/// Hands out buffers that come back when their last handle goes, so that a steady step allocates none.
/// Any thread may use it, and buffers may outlive it.
class FloatPool {
 public:
  FloatPool();
  [[nodiscard]] Floats take(std::size_t size) const;

 private:
  struct FreeList;
  std::shared_ptr<FreeList> free_list_;
};

}  // namespace troupe
