#pragma once

#include <any>
#include <typeindex>
#include <unordered_map>

#include "comm/node_id.hpp"
#include "core/payload.hpp"

namespace troupe {

class Reader;
class Writer;

struct Message {
  ActorId to{};
  std::any body{};
  /// Of the leader that the sender follows.
  std::uint64_t term = 0;
};

/// The types of message that may travel between a run's nodes. A type is sent as its place in the list, so all nodes
/// must add the same ones in the same order. comm/message_types.hpp adds them.
class Codec {
 public:
  struct Type {
    std::any (*make)();
    void (*write)(Writer&, const std::any&);
    void (*read)(Reader&, std::any&);
  };

  void add(const Type& type);
  [[nodiscard]] const std::vector<Type>& types() const { return types_; }

  /// Throws if the message's type has not been added.
  [[nodiscard]] Payload encode(const Message& message) const;
  /// Throws if the payload is not a whole message.
  [[nodiscard]] Message decode(const Payload& payload) const;

 private:
  std::vector<Type> types_;
  std::unordered_map<std::type_index, std::uint16_t> numbers_;
};

}  // namespace troupe
