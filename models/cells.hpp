#pragma once

// Where the numbers lie in one step of a recurrent layer. Its arithmetic is in cells-inl.hpp.

#include <array>
#include <cstdint>

#include "models/formulas.hpp"

namespace troupe::formula {

struct Cell {
  /// A GRU applies its reset gate after the product, as PyTorch's does. The last two have no gates.
  enum class Kind : std::uint8_t { lstm, gru, tanh, relu };

  Kind kind = Kind::lstm;
  std::size_t width = 0;
  /// Which part of a row each gate is: input, forget, cell and output; or reset, update and new.
  std::array<std::size_t, 4> order = {0, 1, 2, 3};

  // The numbers in a row of gates, in the state, and in what a step saves for its gradient.
  [[nodiscard]] constexpr std::size_t gates() const { return width * by_kind(4, 3); }
  [[nodiscard]] constexpr std::size_t state() const { return width * by_kind(2, 1); }
  [[nodiscard]] constexpr std::size_t saved() const { return width * by_kind(6, 4); }

 private:
  [[nodiscard]] constexpr std::size_t by_kind(std::size_t of_lstm, std::size_t of_gru) const {
    if (kind == Kind::lstm) return of_lstm;
    return kind == Kind::gru ? of_gru : 1;
  }
};

/// One position of each sample's sequence.
struct CellStep {
  Cell cell;
  std::size_t length = 0;
  std::size_t position = 0;

  // A row for each sample and position. The backward direction writes the gates' gradients, and reads the output's.
  float* from_input = nullptr;
  float* output = nullptr;
  float* previous = nullptr;
  float* saved = nullptr;
  /// Where it is 0, the state stays as it is, and the output is 0.
  const float* is_active = nullptr;
  /// Backward only: the gradients of `from_state`.
  float* state_gate_grads = nullptr;

  // A row for each sample.
  /// The hidden state, and then an LSTM's cell state. Backward, their gradients.
  float* state = nullptr;
  /// The hidden state times the weights, plus the bias. Backward, this position's `state_gate_grads`.
  float* from_state = nullptr;
  /// The hidden state alone. Backward, what the product adds to its gradient.
  float* hidden = nullptr;

  [[nodiscard]] constexpr std::size_t row(std::size_t sample) const { return (sample * length) + position; }
};

/// Where one unit's numbers lie. On the CPU, it stands for a vector of neighbouring units.
struct CellUnit {
  constexpr CellUnit(const CellStep& of_step, std::size_t of_sample, std::size_t of_unit)
      : step(of_step), sample(of_sample), row(of_step.row(of_sample)), unit(of_unit), width(of_step.cell.width) {}

  [[nodiscard]] constexpr float* from_input(std::size_t gate) const { return in_gates(step.from_input, row, gate); }
  [[nodiscard]] constexpr float* from_state(std::size_t gate) const { return in_gates(step.from_state, sample, gate); }
  [[nodiscard]] constexpr float* state_gate_grad(std::size_t gate) const {
    return in_gates(step.state_gate_grads, row, gate);
  }
  [[nodiscard]] constexpr float* saved(std::size_t i) const {
    return step.saved + (row * step.cell.saved()) + (i * width) + unit;
  }
  [[nodiscard]] constexpr float* state(std::size_t i) const {
    return step.state + (sample * step.cell.state()) + (i * width) + unit;
  }
  [[nodiscard]] constexpr float* hidden() const { return step.hidden + (sample * width) + unit; }
  [[nodiscard]] constexpr float* output() const { return step.output + (row * width) + unit; }
  [[nodiscard]] constexpr float* previous() const { return step.previous + (row * width) + unit; }

  const CellStep& step;
  std::size_t sample;
  std::size_t row;
  std::size_t unit;
  std::size_t width;

 private:
  [[nodiscard]] constexpr float* in_gates(float* rows, std::size_t index, std::size_t gate) const {
    return rows + (index * step.cell.gates()) + (step.cell.order[gate] * width) + unit;
  }
};

}  // namespace troupe::formula
