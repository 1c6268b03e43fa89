// The arithmetic of recurrent cells. The CPU includes it for vectors and the GPU for floats, each after defining
// TROUPE_CELL_FUNCTION and `CellMath`: a `Number`, and `get`, `set`, `one`, `zero`, `gate`, `squash`, `positive` and
// `if_positive`.

using CellKind = formula::Cell::Kind;

/// Returns the new hidden state.
TROUPE_CELL_FUNCTION CellMath::Number advance_cell(const CellMath& m, const formula::CellUnit& at) {
  using Number = CellMath::Number;
  const Number first = m.get(at.from_input(0)) + m.get(at.from_state(0));
  if (at.step.cell.kind != CellKind::lstm && at.step.cell.kind != CellKind::gru)
    return m.set(at.saved(0),
                 at.step.cell.kind == CellKind::tanh ? CellMath::squash(first) : CellMath::positive(first));
  const Number admitted = m.set(at.saved(0), CellMath::gate(first));
  const Number kept = m.set(at.saved(1), CellMath::gate(m.get(at.from_input(1)) + m.get(at.from_state(1))));
  if (at.step.cell.kind == CellKind::gru) {
    const Number recalled = m.set(at.saved(3), m.get(at.from_state(2)));
    const Number fresh = m.set(at.saved(2), CellMath::squash(m.get(at.from_input(2)) + (admitted * recalled)));
    return fresh + (kept * (m.get(at.state(0)) - fresh));
  }
  const Number fresh = m.set(at.saved(2), CellMath::squash(m.get(at.from_input(2)) + m.get(at.from_state(2))));
  const Number shown = m.set(at.saved(3), CellMath::gate(m.get(at.from_input(3)) + m.get(at.from_state(3))));
  const Number before = m.set(at.saved(4), m.get(at.state(1)));
  return shown * m.set(at.saved(5), CellMath::squash(m.set(at.state(1), (kept * before) + (admitted * fresh))));
}

TROUPE_CELL_FUNCTION void step_cell(const CellMath& m, const formula::CellUnit& at) {
  m.set(at.previous(), m.get(at.state(0)));
  if (at.step.is_active[at.row] == 0) return void(m.set(at.output(), CellMath::zero()));
  m.set(at.output(), m.set(at.hidden(), m.set(at.state(0), advance_cell(m, at))));
}

TROUPE_CELL_FUNCTION void set_gate_grads(const CellMath& m, const formula::CellUnit& at, std::size_t gate,
                                         CellMath::Number grad) {
  m.set(at.from_input(gate), m.set(at.from_state(gate), m.set(at.state_gate_grad(gate), grad)));
}

TROUPE_CELL_FUNCTION void step_cell_backward(const CellMath& m, const formula::CellUnit& at) {
  using Number = CellMath::Number;
  const Number one = CellMath::one();
  const Number later = m.set(at.state(0), m.get(at.state(0)) + m.get(at.hidden()));
  if (at.step.is_active[at.row] == 0) {
    for (std::size_t gate = 0; gate * at.width < at.step.cell.gates(); ++gate)
      set_gate_grads(m, at, gate, CellMath::zero());
    return;
  }
  const Number grad = later + m.get(at.output());
  const Number first = m.get(at.saved(0));
  m.set(at.state(0), CellMath::zero());
  if (at.step.cell.kind == CellKind::tanh) return set_gate_grads(m, at, 0, grad * (one - (first * first)));
  if (at.step.cell.kind == CellKind::relu) return set_gate_grads(m, at, 0, CellMath::if_positive(first, grad));
  const Number kept = m.get(at.saved(1));
  const Number fresh = m.get(at.saved(2));
  const Number fourth = m.get(at.saved(3));
  if (at.step.cell.kind == CellKind::gru) {
    const Number by_fresh = grad * (one - kept) * (one - (fresh * fresh));
    set_gate_grads(m, at, 0, by_fresh * fourth * first * (one - first));
    set_gate_grads(m, at, 1, grad * (m.get(at.previous()) - fresh) * kept * (one - kept));
    set_gate_grads(m, at, 2, by_fresh * first);
    m.set(at.from_input(2), by_fresh);
    return void(m.set(at.state(0), grad * kept));
  }
  const Number squashed = m.get(at.saved(5));
  const Number by_cell = m.get(at.state(1)) + (grad * fourth * (one - (squashed * squashed)));
  set_gate_grads(m, at, 0, by_cell * fresh * first * (one - first));
  set_gate_grads(m, at, 1, by_cell * m.get(at.saved(4)) * kept * (one - kept));
  set_gate_grads(m, at, 2, by_cell * first * (one - (fresh * fresh)));
  set_gate_grads(m, at, 3, grad * squashed * fourth * (one - fourth));
  m.set(at.state(1), by_cell * kept);
}
