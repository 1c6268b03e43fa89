#pragma once

// A C host's callbacks, as a model, a data source and a listener. Each throws InputError if one that it needs is null.

#include "troupe/data.hpp"
#include "troupe/listener.hpp"
#include "troupe/troupe.h"

namespace troupe::c {

Shape shape_of(const troupe_shape& shape);
ModelFactory model_of(const troupe_model& model);
Data data_of(const troupe_data& data);
std::shared_ptr<Listener> listener_of(troupe_listener listener, void* user);

}  // namespace troupe::c
