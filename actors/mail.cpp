#include "actors/mail.hpp"

namespace troupe {

LocalMessage::LocalMessage(const LocalMessage& other) = default;
LocalMessage::LocalMessage(LocalMessage&& other) noexcept = default;
LocalMessage& LocalMessage::operator=(LocalMessage&& other) noexcept = default;
LocalMessage::~LocalMessage() = default;

}  // namespace troupe
