#include "comm/codec.hpp"

#include "comm/greeting.hpp"
#include "core/archive.hpp"

namespace troupe {

void Codec::add(const Type& type) {
  numbers_[type.make().type()] = static_cast<std::uint16_t>(types_.size());
  types_.push_back(type);
}

Payload Codec::encode(const Message& message) const {
  const auto number = numbers_.find(message.body.type());
  if (number == numbers_.end()) throw Error(std::string("no node can be sent a ") + message.body.type().name());
  Payload payload;
  Writer writer(payload);
  writer(message.to, message.term, number->second);
  types_[number->second].write(writer, message.body);
  return payload;
}

Message Codec::decode(const Payload& payload) const {
  Message message;
  std::uint16_t number = 0;
  Reader reader(payload);
  reader(message.to, message.term, number);
  if (number >= types_.size()) throw Error("it sent a message that is not of this topology");
  types_[number].read(reader, message.body = types_[number].make());
  if (!reader.at_end()) throw Error("there is data past the end");
  return message;
}

Payload encode(const Greeting& greeting) { return pack(greeting); }

Greeting decode_greeting(const Payload& payload) {
  Greeting greeting;
  unpack(payload, greeting);
  return greeting;
}

}  // namespace troupe
