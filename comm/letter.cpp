#include "comm/letter.hpp"

namespace troupe {

WireMessage::WireMessage() = default;
WireMessage::WireMessage(const WireMessage& other) = default;
WireMessage::WireMessage(WireMessage&& other) noexcept = default;
WireMessage& WireMessage::operator=(const WireMessage& other) = default;
WireMessage& WireMessage::operator=(WireMessage&& other) noexcept = default;
WireMessage::~WireMessage() = default;

}  // namespace troupe
