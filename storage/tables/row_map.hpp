#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

namespace troupe {

/// What each record begins with. Records are aligned only as floats are.
struct [[gnu::packed, gnu::may_alias]] RowHead {
  std::uint64_t key;
  /// Sightings, less what shrinking has taken off.
  float count;
  /// The low bits of a step.
  std::uint32_t changed_at;

  static constexpr std::size_t floats = 4;
  // NOLINTNEXTLINE(readability-non-const-parameter): the head is written through the result
  static RowHead& of(float* record) { return *reinterpret_cast<RowHead*>(record); }
};

/// Zeroed memory that grows without being copied, and costs nothing until it is touched.
class Pages {
 public:
  Pages() = default;
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages() { release(); }

  void reserve(std::size_t bytes);
  void release();
  template <class Number>
  [[nodiscard]] Number* as() const {
    return static_cast<Number*>(memory_);
  }

 private:
  void* memory_ = nullptr;
  std::size_t bytes_ = 0;
};

/// Records of one length, by key. They lie side by side, and the index costs 5 to 10 bytes for each: a slot holds a
/// record's number and, in the bits that are left, some of its key's hash.
class RowMap {
 public:
  static constexpr std::uint32_t absent = std::numeric_limits<std::uint32_t>::max();

  /// `floats` follow each head.
  explicit RowMap(std::size_t floats) : stride_(RowHead::floats + floats) {}

  [[nodiscard]] std::uint32_t size() const { return size_; }
  [[nodiscard]] std::size_t stride() const { return stride_; }
  /// These last until a record is added.
  [[nodiscard]] float* record(std::uint32_t number) const { return records_.as<float>() + (number * stride_); }
  [[nodiscard]] RowHead& head(std::uint32_t number) const { return RowHead::of(record(number)); }
  [[nodiscard]] float* values(std::uint32_t number) const { return record(number) + RowHead::floats; }

  [[nodiscard]] std::uint32_t find(std::uint64_t key) const;
  /// Much faster than one by one, because it waits for many cache misses at once.
  void find(std::span<const std::uint64_t> keys, std::vector<std::uint32_t>& numbers) const;
  /// The key must be absent. Its count and step are 0, and its values are unspecified.
  std::uint32_t add(std::uint64_t key);
  std::uint32_t find_or_add(std::uint64_t key);

  /// `keeps` gets each record's number, and may change the record. Numbers change afterwards.
  template <class Predicate>
  void keep_if(Predicate keeps) {
    std::uint32_t kept = 0;
    for (std::uint32_t number = 0; number < size_; ++number) {
      if (keeps(number)) move(number, kept++);
    }
    size_ = kept;
    build_index();
  }
  void clear();

 private:
  [[nodiscard]] std::uint32_t* slots() const { return index_.as<std::uint32_t>(); }
  /// The first slot from the hash's own on that is empty or has its tag.
  [[nodiscard]] std::uint32_t probe(std::uint32_t hash, std::uint32_t from) const;
  void enter(std::uint32_t hash, std::uint32_t number);
  void move(std::uint32_t from, std::uint32_t to) const;
  void build_index();

  std::size_t stride_;
  std::uint32_t size_ = 0;
  std::uint32_t mask_ = 0;
  Pages records_;
  Pages index_;
};

}  // namespace troupe
