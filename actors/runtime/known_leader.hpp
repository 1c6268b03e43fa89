#pragma once

#include <mutex>
#include <vector>

#include "comm/socket.hpp"

namespace troupe {

/// Which node leads a runtime's runs. A takeover in one run also decides who begins the next. Any thread may use it.
class KnownLeader {
 public:
  struct Place {
    bool is_here = false;
    /// Where it is, if it is another node.
    std::vector<Endpoint> endpoints{};
  };

  explicit KnownLeader(Place first) : place_(std::move(first)), leads_(place_.is_here) {}

  /// The last that was known.
  [[nodiscard]] Place place() const {
    const std::scoped_lock lock(mutex_);
    return place_;
  }
  /// False also once this node has stepped down, though no successor is known.
  [[nodiscard]] bool leads() const {
    const std::scoped_lock lock(mutex_);
    return leads_;
  }
  void set(Place place) {
    const std::scoped_lock lock(mutex_);
    leads_ = place.is_here;
    if (place.is_here || !place.endpoints.empty()) place_ = std::move(place);
  }

 private:
  mutable std::mutex mutex_;
  Place place_;
  bool leads_;
};

}  // namespace troupe
