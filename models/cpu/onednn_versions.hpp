#pragma once

// All that differs between oneDNN 2.2 and 3.x. Version 3 dropped the descriptors of operations, and passes their
// arguments straight to the primitive's descriptor.

#include <dnnl.hpp>

static_assert(DNNL_VERSION_MAJOR == 3 || (DNNL_VERSION_MAJOR == 2 && DNNL_VERSION_MINOR >= 2),
              "Troupe needs oneDNN 2.2 to 3.x");
static_assert(DNNL_CPU_RUNTIME == DNNL_RUNTIME_OMP || DNNL_CPU_RUNTIME == DNNL_RUNTIME_SEQ,
              "Troupe keeps oneDNN on the calling thread, and needs a build of it for GNU OpenMP or for one thread");

namespace troupe::onednn {

/// oneDNN's own scratch memory ties a primitive to the thread that made it.
inline dnnl::primitive_attr with_own_scratch() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

/// Chooses the implementation of a forward primitive.
template <class Primitive, class... Arguments>
auto choose(const dnnl::engine& engine, const Arguments&... arguments) {
  using Chosen = Primitive::primitive_desc;
#if DNNL_VERSION_MAJOR >= 3
  return Chosen(engine, arguments..., with_own_scratch());
#else
  return Chosen(typename Primitive::desc(arguments...), with_own_scratch(), engine);
#endif
}

/// Chooses the implementation of a backward primitive, to go with the forward one.
template <class Primitive, class Forward, class... Arguments>
auto choose_backward(const dnnl::engine& engine, const Forward& forward, const Arguments&... arguments) {
  using Chosen = Primitive::primitive_desc;
#if DNNL_VERSION_MAJOR >= 3
  return Chosen(engine, arguments..., forward, with_own_scratch());
#else
  return Chosen(typename Primitive::desc(arguments...), with_own_scratch(), engine, forward);
#endif
}

}  // namespace troupe::onednn
