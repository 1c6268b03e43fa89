#pragma once

#include <atomic>
#include <utility>

namespace troupe {

/// A list that any number of threads may search and add to, without a lock. Its items stay where they are.
template <class Item>
class AppendOnly {
 public:
  AppendOnly() = default;
  AppendOnly(const AppendOnly&) = delete;
  AppendOnly& operator=(const AppendOnly&) = delete;
  ~AppendOnly() {
    for (const Link* link = first_; link != nullptr;) delete std::exchange(link, link->next);
  }

  template <class... Arguments>
  Item& add(Arguments&&... arguments) {
    auto* link = new Link{Item(std::forward<Arguments>(arguments)...), first_};
    while (!first_.compare_exchange_weak(link->next, link)) {
    }
    return link->item;
  }

  /// The latest item that matches, or null.
  template <class Matches>
  [[nodiscard]] Item* find(const Matches& matches) const {
    for (Link* link = first_; link != nullptr; link = link->next) {
      if (matches(link->item)) return &link->item;
    }
    return nullptr;
  }

 private:
  struct Link {
    Item item;
    Link* next;
  };

  std::atomic<Link*> first_ = nullptr;
};

}  // namespace troupe
