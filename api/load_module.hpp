#pragma once

#include <dlfcn.h>

#include "core/check.hpp"
#include "troupe/runtime.hpp"

namespace troupe {

/// Throws InputError. The version is in the file's name, because a module shares the library's private types.
template <class Entry>
auto& load_module(std::string_view title, const char* name) {
  void* module = dlopen(fmt::format("lib{}-{}.so", name, version()).c_str(), RTLD_NOW | RTLD_NODELETE);
  void* entry = module == nullptr ? nullptr : dlsym(module, name);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the message for each thread
  if (entry == nullptr) reject("Troupe was built without {0}, or cannot find {0}'s libraries: {1}", title, dlerror());
  return *reinterpret_cast<Entry*>(entry)();
}

}  // namespace troupe
