#pragma once

// It is apart from codec.hpp because Cereal is slow to compile.

#include "comm/codec.hpp"
#include "core/archive.hpp"

namespace troupe {

template <class... Bodies>
void add_message_types(Codec& codec) {
  (codec.add({[] { return std::any(Bodies()); },
              [](Writer& writer, const std::any& body) {
                if constexpr (!std::is_empty_v<Bodies>) writer(std::any_cast<const Bodies&>(body));
              },
              [](Reader& reader, std::any& body) {
                if constexpr (!std::is_empty_v<Bodies>) reader(std::any_cast<Bodies&>(body));
              }}),
   ...);
}

}  // namespace troupe
