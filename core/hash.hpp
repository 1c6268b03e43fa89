#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

struct XXH3_state_s;

namespace troupe {

/// XXH3, for checksums and fingerprints.
class Hash {
 public:
  Hash();

  template <class Range>
  Hash& add(const Range& values) {
    return add_bytes(std::as_bytes(std::span(values)));
  }
  [[nodiscard]] std::uint64_t value() const;

 private:
  Hash& add_bytes(std::span<const std::byte> bytes);

  std::shared_ptr<XXH3_state_s> state_;
};

}  // namespace troupe
