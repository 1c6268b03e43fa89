// A tile is one head of one sample. It takes a band of queries at a time, whose scores stay in the cache.

#include "models/cpu/kernels.hpp"

namespace troupe::cpu {
namespace {

using Part = graph::Heads::Part;

constexpr std::size_t queries_in_a_band = 24;

class OneHead {
 public:
  OneHead(const op::Attending& op, const Call& call, const graph::Value* mask, std::size_t head)
      : op_(op),
        heads_(op.heads),
        call_(call),
        head_(head),
        mask_(mask == nullptr ? nullptr : call.in[op.sources()].as()),
        mask_stride_(mask == nullptr ? 0 : mask->sample_stride()),
        width_(round_up(heads_.keys, most_lanes) + most_lanes),
        scores_{scratch_.sums.floats(((2 * queries_in_a_band) + 1) * width_), width_} {}

  void forward() const {
    const Panels keys = pack(source(Part::key), heads_.depth, heads_.keys, true, scratch_.left);
    const Panels values = pack(source(Part::value), heads_.keys, heads_.value_depth, false, scratch_.right);
    const Strided<float> output{call_.out[0].as() + heads_.first_output(head_), heads_.output_stride()};
    for_each_band([&](Range band, std::size_t seen) {
      multiply_by_rows(source(Part::query), band, heads_.depth, keys, seen, scores_);
      for (std::size_t query = band.begin; query < band.end; ++query)
        code_.attend(row_of(query, band, seen, call_.out[1]));
      code_.multiply(
          {band.size(), heads_.value_depth, seen, {scores_.first, width_}, values, output.at(band.begin, 0)});
      for (std::size_t query = band.begin; query < band.end; ++query) {
        float* row = output.at(query, 0).first;
        code_.apply_unary({formula::Unary::Kind::affine, moments_of(query, call_.out[1])[1]}, heads_.value_depth, row,
                          nullptr, row);
      }
    });
  }

  void backward() const {
    const std::span<const Operand> given = call_.in.last(3);
    const Strided<const float> output{given[0].as() + heads_.first_output(head_), heads_.output_stride()};
    const Strided<const float> grad{given[2].as() + heads_.first_output(head_), heads_.output_stride()};
    const Panels transposed_keys = pack(source(Part::key), heads_.depth, heads_.keys, true, scratch_.left);
    const Panels transposed_values = pack(source(Part::value), heads_.value_depth, heads_.keys, true, scratch_.right);
    const Panels keys = pack(source(Part::key), heads_.keys, heads_.depth, false, scratch_.non_zeros);
    const Panels queries = pack(source(Part::query), heads_.queries, heads_.depth, false, scratch_.places);
    const Panels grads = pack(grad, heads_.queries, heads_.value_depth, false, scratch_.begins);
    for (std::size_t key = 0; key < heads_.keys; ++key) {
      std::fill_n(grad_of(Part::key).at(key, 0).first, heads_.depth, 0.0F);
      std::fill_n(grad_of(Part::value).at(key, 0).first, heads_.value_depth, 0.0F);
    }
    const Strided<float> by_scores = scores_.at(queries_in_a_band, 0);
    for_each_band([&](Range band, std::size_t seen) {
      multiply_by_rows(source(Part::query), band, heads_.depth, transposed_keys, seen, scores_);
      multiply_by_rows(grad, band, heads_.value_depth, transposed_values, seen, by_scores);
      for (std::size_t query = band.begin; query < band.end; ++query) {
        code_.attend_backward(row_of(query, band, seen, given[1]),
                              code_.dot(heads_.value_depth, grad.at(query, 0).first, output.at(query, 0).first),
                              by_scores.at(query - band.begin, 0).first);
      }
      code_.multiply(
          {band.size(), heads_.depth, seen, {by_scores.first, width_}, keys, grad_of(Part::query).at(band.begin, 0)});
      const auto add_to_each_key = [&](Part part, std::size_t depth, Strided<float> weights, Panels rows) {
        rows.first += band.begin * rows.row_stride;
        code_.multiply(
            {seen, depth, band.size(), {weights.first, 1, width_}, rows, grad_of(part), grad_of(part).to_read()});
      };
      add_to_each_key(Part::key, heads_.depth, by_scores, queries);
      add_to_each_key(Part::value, heads_.value_depth, scores_, grads);
    });
  }

 private:
  [[nodiscard]] Strided<float> rows_of(Part part, std::span<const Operand> operands) const {
    return {operands[op_.input_of(part)].as() + heads_.first(part, head_), heads_.stride(part)};
  }
  [[nodiscard]] Strided<const float> source(Part part) const { return rows_of(part, call_.in).to_read(); }
  [[nodiscard]] Strided<float> grad_of(Part part) const { return rows_of(part, call_.out); }
  [[nodiscard]] float* moments_of(std::size_t query, const Operand& moments) const {
    return moments.as() + (2 * ((head_ * heads_.queries) + query));
  }

  Panels pack(Strided<const float> from, std::size_t depth, std::size_t columns, bool transposed,
              ScratchBuffer& room) const {
    float* panels = room.floats(depth * round_up(columns, code_.panel));
    code_.pack(depth, columns, from, transposed, code_.panel, panels);
    return {panels, code_.panel, depth * code_.panel};
  }

  /// Calls `body(queries, the keys that the last of them sees)`.
  template <class Body>
  void for_each_band(const Body& body) const {
    for (std::size_t first = 0; first < heads_.queries; first += queries_in_a_band) {
      const Range band{first, std::min(first + queries_in_a_band, heads_.queries)};
      body(band, heads_.keys_seen_by(band.end - 1));
    }
  }

  /// It fills whole vectors, since panels are padded with zeros.
  void multiply_by_rows(Strided<const float> left, Range band, std::size_t depth, Panels right, std::size_t seen,
                        Strided<float> to) const {
    code_.multiply(
        {band.size(), round_up(seen, code_.lanes), depth, {left.at(band.begin, 0).first, left.stride}, right, to});
  }

  [[nodiscard]] ScoreRow row_of(std::size_t query, Range band, std::size_t seen, const Operand& moments) const {
    ScoreRow row{scores_.at(query - band.begin, 0).first,
                 seen,
                 heads_.keys_seen_by(query),
                 heads_.scale,
                 mask_ == nullptr ? nullptr : mask_ + heads_.mask_row(head_, query, mask_stride_),
                 moments_of(query, moments)};
    if (!op_.dropout.key) return row;
    const formula::Dropout dropout = op_.dropout.with(call_.pass.hyperparameters);
    const Random random = call_.random.fork(*op_.dropout.key).after(((head_ * heads_.queries) + query) * heads_.keys);
    float* factors = scores_.at(2 * queries_in_a_band, 0).first;
    for (std::size_t key = 0; key < round_up(row.seen, most_lanes); ++key) factors[key] = dropout.factor(random, key);
    row.factors = factors;
    return row;
  }

  const VectorCode& code_ = vector_code();
  Scratch& scratch_ = Scratch::own();
  const op::Attending& op_;
  const graph::Heads& heads_;
  const Call& call_;
  std::size_t head_;
  const float* mask_;
  std::size_t mask_stride_;
  std::size_t width_;
  /// A band's scores, their gradients, and one row of a dropout's factors.
  Strided<float> scores_;
};

Kernel for_each_head(const op::Attending& op, const Signature& values, std::size_t inputs,
                     void (OneHead::*pass)() const) {
  const std::optional<graph::Value> mask =
      inputs > op.sources() ? std::optional(values.in[op.sources()]) : std::nullopt;
  const auto run = [=](const Call& call) {
    const graph::Heads& heads = op.heads;
    Tiling(call.samples * heads.count, terms_in_a_tile / (heads.queries * heads.keys * heads.depth))
        .for_each([&](Range own) {
          for (std::size_t head = own.begin; head < own.end; ++head)
            (OneHead(op, call, mask ? &*mask : nullptr, head).*pass)();
        });
  };
  return {run, !op.dropout.key};
}

}  // namespace

Kernel kernel_for(const op::Attention& op, const Signature& values) {
  return for_each_head(op, values, values.in.size(), &OneHead::forward);
}

Kernel kernel_for(const op::AttentionGradient& op, const Signature& values) {
  return for_each_head(op, values, values.in.size() - 3, &OneHead::backward);
}

}  // namespace troupe::cpu
