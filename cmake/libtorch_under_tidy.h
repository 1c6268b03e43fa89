#pragma once

// LibTorch 1.13 uses a vector of an incomplete type, which clang-tidy can parse only if vector is not constexpr.
#ifdef __clang_analyzer__
#pragma clang system_header
#include <memory>
#include <string>
#pragma push_macro("_GLIBCXX20_CONSTEXPR")
#undef _GLIBCXX20_CONSTEXPR
#define _GLIBCXX20_CONSTEXPR
// <memory> has declared this one constexpr.
#define __fill_a1 __fill_bits
#include <vector>
#undef __fill_a1
#pragma pop_macro("_GLIBCXX20_CONSTEXPR")
#endif
