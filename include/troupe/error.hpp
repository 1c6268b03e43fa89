#pragma once

#include <stdexcept>

#include "troupe/export.hpp"

namespace troupe {

/// The base of every exception that Troupe throws.
class TROUPE_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A job, option or file is wrong: trying again without changing it cannot help.
class TROUPE_API InputError : public Error {
 public:
  using Error::Error;
};

}  // namespace troupe
