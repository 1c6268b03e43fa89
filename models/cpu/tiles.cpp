#include "models/cpu/tiles.hpp"

namespace troupe::cpu {

namespace {

thread_local Scratch* lent_scratch = nullptr;

}  // namespace

Scratch& Scratch::own() {
  if (lent_scratch != nullptr) return *lent_scratch;
  thread_local Scratch scratch;
  return scratch;
}

void Scratch::lend(Scratch* scratch) { lent_scratch = scratch; }

void Scratch::reserve() {
  for (ScratchBuffer* room : {&left, &right, &non_zeros, &places, &begins, &sums}) room->floats(std::size_t{5} << 18U);
}

void PartialSums::add_up() const {
  if (parts_ == 1) return;
  Tiling(total_.size(), std::max<std::size_t>(numbers_in_a_tile / parts_, 1024), most_lanes).for_each([&](Range own) {
    float* sum = &total_[own.begin];
    for (std::size_t part = 1; part < parts_; ++part)
      vector_code().add(own.size(), sum, (*this)[part] + own.begin, sum);
  });
}

void transpose_each(std::size_t count, std::size_t rows, std::size_t columns, const float* from, float* to) {
  const std::size_t size = rows * columns;
  const VectorCode& code = vector_code();
  // Bands of a matrix that is wide fit the cache.
  const Tiling bands(columns, std::max<std::size_t>(numbers_in_a_tile / rows, 64), 4);
  tiles_of_rows(count * bands.count(), rows * bands.step()).for_each([&](Range own) {
    for (std::size_t i = own.begin; i < own.end; ++i) {
      const std::size_t matrix = i / bands.count() * size;
      const Range band = bands[i % bands.count()];
      code.transpose(rows, band.size(), {from + matrix + band.begin, columns},
                     {to + matrix + (band.begin * rows), rows});
    }
  });
}

}  // namespace troupe::cpu
