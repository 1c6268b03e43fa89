#pragma once

#include "actors/messages.hpp"
#include "core/overloaded.hpp"

namespace troupe {

inline void call_listener(Listener& listener, const Event& event, Control& control) {
  std::visit(Overloaded{[&](const StartEvent& start) { listener.on_start(start, control); },
                        [&](const StepEvent& step) { listener.on_step(step, control); },
                        [&](const ValidationEvent& validation) { listener.on_validation(validation, control); },
                        [&](const EpochEvent& epoch) { listener.on_epoch(epoch, control); },
                        [&](const Result& result) { listener.on_end(result, control); }},
             event);
}

}  // namespace troupe
