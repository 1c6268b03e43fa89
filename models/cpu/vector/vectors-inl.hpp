// Loads and stores. Like the other files here, it is a part of vector_code.cpp.

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Integers = hn::RebindToSigned<Floats>;
using Vector = hn::Vec<Floats>;
constexpr Floats floats;
constexpr Integers integers;
constexpr std::size_t lanes = hn::MaxLanes(floats);
constexpr std::size_t floats_in_a_line = 16;
static_assert(lanes <= most_lanes);

// After a lambda's parameters. A lambda does not inherit the instruction set of the function around it.
#undef TROUPE_INLINED
#define TROUPE_INLINED HWY_ATTR __attribute__((always_inline))

/// Vectors that stay in registers, if every loop over them is unrolled.
template <std::size_t count>
using Vectors = Vector[count];  // NOLINT(modernize-avoid-c-arrays): std::array's functions lack the instruction set

template <std::size_t value>
using Constant = std::integral_constant<std::size_t, value>;

HWY_INLINE Vector all(float value) { return hn::Set(floats, value); }
HWY_INLINE Vector zeros() { return hn::Zero(floats); }

/// The first `count` lanes. The others are zero, and their memory is not touched.
HWY_INLINE Vector load(const float* from, std::size_t count = lanes) {
  if (count == lanes) return hn::LoadU(floats, from);
#if HWY_MEM_OPS_MIGHT_FAULT
  std::array<float, lanes> padded{};
  std::memcpy(padded.data(), from, count * sizeof(float));
  return hn::LoadU(floats, padded.data());
#else
  return hn::MaskedLoad(hn::FirstN(floats, count), floats, from);
#endif
}

HWY_INLINE void store(Vector values, float* to, std::size_t count = lanes) {
  if (count == lanes) return hn::StoreU(values, floats, to);
#if HWY_MEM_OPS_MIGHT_FAULT
  std::array<float, lanes> padded{};
  hn::StoreU(values, floats, padded.data());
  std::memcpy(to, padded.data(), count * sizeof(float));
#else
  hn::BlendedStore(values, hn::FirstN(floats, count), floats, to);
#endif
}

constexpr hn::Rebind<std::uint16_t, Floats> halves;
constexpr hn::RebindToUnsigned<Floats> words;

HWY_INLINE Vector load_bf16(const std::uint16_t* from) {
  return hn::BitCast(floats, hn::ShiftLeft<16>(hn::PromoteTo(words, hn::LoadU(halves, from))));
}

/// To the nearest, with ties to even. A NaN could carry into infinity or zero, so it is set apart.
HWY_INLINE void store_bf16(Vector values, std::uint16_t* to) {
  const auto bits = hn::BitCast(words, values);
  const auto rounded = bits + hn::Set(words, 0x7FFF) + hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
  const auto upper =
      hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(values)), hn::Set(words, 0x7FC0), hn::ShiftRight<16>(rounded));
  hn::StoreU(hn::DemoteTo(halves, hn::BitCast(integers, upper)), halves, to);
}

// These two go through memory, and not through registers, so that the loops that call them stay small.
HWY_NOINLINE void widen_some(const std::uint16_t* from, std::size_t count, float* to) {
  std::array<std::uint16_t, lanes> padded{};
  std::memcpy(padded.data(), from, count * 2);
  store(load_bf16(padded.data()), to);
}

HWY_NOINLINE void narrow_some(const float* from, std::size_t count, std::uint16_t* to) {
  std::array<std::uint16_t, lanes> padded{};
  store_bf16(load(from), padded.data());
  std::memcpy(to, padded.data(), count * 2);
}

HWY_INLINE Vector load(const std::uint16_t* from, std::size_t count) {
  if (count == lanes) return load_bf16(from);
  std::array<float, lanes> widened;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  widen_some(from, count, widened.data());
  return load(widened.data());
}

HWY_INLINE Vector load(Numbers from, std::size_t at, std::size_t count) {
  if (HWY_LIKELY(!from.is_bf16)) return load(static_cast<const float*>(from.data) + at, count);
  return load(static_cast<const std::uint16_t*>(from.data) + at, count);
}

/// Calls `body` with a pointer of the numbers' type, for a loop in which a branch for each load would count.
template <class Body>
HWY_INLINE void with_type(Numbers numbers, const Body& body) {
  numbers.is_bf16 ? body(static_cast<const std::uint16_t*>(numbers.data))
                  : body(static_cast<const float*>(numbers.data));
}

/// Keeps an address in one register. The compiler would give each load from it a base and an index, which is slower.
template <class Number>
HWY_INLINE const Number* settled(const Number* address) {
  asm("" : "+r"(address));
  return address;
}

HWY_INLINE void store(Vector values, Numbers to, std::size_t at, std::size_t count) {
  if (HWY_LIKELY(!to.is_bf16)) return store(values, static_cast<float*>(to.data) + at, count);
  auto* first = static_cast<std::uint16_t*>(to.data) + at;
  if (count == lanes) return store_bf16(values, first);
  std::array<float, lanes> wide;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  store(values, wide.data());
  narrow_some(wide.data(), count, first);
}

/// Calls `body(first, count)` for each vector's worth of `size` numbers.
template <class Body>
HWY_INLINE void for_each_vector(std::size_t size, const Body& body) {
  std::size_t first = 0;
  for (; first + lanes <= size; first += lanes) body(first, lanes);
  if (first < size) body(first, size - first);
}

/// Calls `body(vectors, first, count)`: for four whole vectors while there are so many, and then for one at a time.
/// Four sums in flight hide the latency of an addition.
template <class Body>
HWY_INLINE void for_each_group(std::size_t size, const Body& body) {
  std::size_t first = 0;
  for (; first + (4 * lanes) <= size; first += 4 * lanes) body(Constant<4>(), first, lanes);
  for (; first < size; first += lanes) body(Constant<1>(), first, std::min(lanes, size - first));
}
