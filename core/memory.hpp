#pragma once

#include <string_view>

namespace troupe {

/// Throws InputError if `what` needs more bytes than this process can ever have, before it fills the memory.
void require_memory(std::string_view what, double bytes);

}  // namespace troupe
