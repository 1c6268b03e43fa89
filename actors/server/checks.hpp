#pragma once

#include "actors/checked_job.hpp"

namespace troupe {

/// Checks the tables, and the topology if it is the parameter server. Throws InputError.
void check_parameter_server(CheckedJob& checked);

/// Whether trainers take steps on copies of their own.
constexpr bool steps_locally(ParameterServer::Mode mode) {
  return mode == ParameterServer::Mode::geo || mode == ParameterServer::Mode::elastic;
}

}  // namespace troupe
