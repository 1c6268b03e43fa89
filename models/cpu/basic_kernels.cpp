#include <array>
#include <cstring>

#include "models/cpu/kernels.hpp"

namespace troupe::cpu {
namespace {

/// `body(call, first, count)` works on some of the first output's numbers.
template <class Body>
Kernel elementwise(Body body) {
  const auto run = [body](const Call& call) {
    tiles_of_numbers(call.out[0].size).for_each([&](Range own) { body(call, own.begin, own.size()); });
  };
  return {run, true};
}

void copy_columns(const Operand& from, std::size_t from_width, Range taken, const Operand& to, std::size_t to_width,
                  std::size_t place) {
  const std::size_t bytes = graph::bytes_of(from.type);
  tiles_of_rows(from.size / from_width, taken.size()).for_each([&](Range rows) {
    for (std::size_t row = rows.begin; row < rows.end; ++row) {
      std::memcpy(to.data + (((row * to_width) + place) * bytes),
                  from.data + (((row * from_width) + taken.begin) * bytes), taken.size() * bytes);
    }
  });
}

}  // namespace

Kernel kernel_for(const op::Zeros& /*op*/, const Signature& /*values*/) {
  return elementwise([](const Call& call, std::size_t first, std::size_t count) {
    std::fill_n(call.out[0].as() + first, count, 0.0F);
  });
}

Kernel kernel_for(const op::Convert& /*op*/, const Signature& values) {
  if (values.in[0].type == graph::Type::int64) {
    return elementwise([](const Call& call, std::size_t first, std::size_t count) {
      std::ranges::transform(call.in[0].span<std::int64_t>().subspan(first, count), call.out[0].as() + first,
                             [](std::int64_t number) { return static_cast<float>(number); });
    });
  }
  Kernel kernel = elementwise([](const Call& call, std::size_t first, std::size_t count) {
    vector_code().finish(1, count, {}, call.in[0].numbers() + first, 0, call.out[0].numbers() + first, 0);
  });
  kernel.spans_portions = values.in[0].per_sample;
  return kernel;
}

Kernel kernel_for(const op::Transpose& op, const Signature& values) {
  std::size_t rows = values.in[0].channels();
  std::size_t columns = values.in[0].size() / rows;
  if (op.to == Layout::channels_first) std::swap(rows, columns);
  return {[=](const Call& call) { transpose_each(call.samples, rows, columns, call.in[0].as(), call.out[0].as()); },
          true};
}

Kernel kernel_for(const op::Slice& op, const Signature& values) {
  const auto run = [taken = op.columns, all = values.in[0].size() / op.rows](const Call& call) {
    copy_columns(call.in[0], all, taken, call.out[0], taken.size(), 0);
  };
  return {run, true};
}

Kernel kernel_for(const op::Concat& op, const Signature& values) {
  const std::size_t all = values.out[0].size() / op.rows(values.out[0]);
  const auto run = [all](const Call& call) {
    for (std::size_t place = 0; const Operand& part : call.in) {
      const std::size_t columns = part.size / (call.out[0].size / all);
      copy_columns(part, columns, {0, columns}, call.out[0], all, place);
      place += columns;
    }
  };
  return {run, true};
}

Kernel kernel_for(const op::Add& /*op*/, const Signature& values) {
  Kernel kernel = elementwise([](const Call& call, std::size_t first, std::size_t count) {
    vector_code().add(count, call.in[0].numbers() + first, call.in[1].numbers() + first, call.out[0].numbers() + first);
  });
  kernel.spans_portions = values.in[0].per_sample;
  return kernel;
}

Kernel kernel_for(const op::Activation& op, const Signature& /*values*/) {
  return elementwise([function = op.function.index()](const Call& call, std::size_t first, std::size_t count) {
    vector_code().finish(1, count, {nullptr, function}, call.in[0].numbers() + first, 0, call.out[0].numbers() + first,
                         0);
  });
}

Kernel kernel_for(const op::ActivationGradient& op, const Signature& /*values*/) {
  return elementwise([function = op.function.index()](const Call& call, std::size_t first, std::size_t count) {
    vector_code().activation_gradient(count, function, call.in[0].numbers() + first, call.in[1].numbers() + first,
                                      call.out[0].numbers() + first);
  });
}

Kernel kernel_for(const op::Unary& op, const Signature& /*values*/) {
  return elementwise([op](const Call& call, std::size_t first, std::size_t count) {
    vector_code().apply_unary(op.function, count, call.in[0].as() + first, nullptr, call.out[0].as() + first);
  });
}

Kernel kernel_for(const op::UnaryGradient& op, const Signature& /*values*/) {
  return elementwise([op](const Call& call, std::size_t first, std::size_t count) {
    vector_code().apply_unary(op.function, count, call.in[1].as() + first, call.in[0].as() + first,
                              call.out[0].as() + first);
  });
}

Kernel kernel_for(const op::Binary& op, const Signature& /*values*/) {
  return elementwise([op](const Call& call, std::size_t first, std::size_t count) {
    const float* x = call.in[0].as() + first;
    const float* y = call.in[1].as() + first;
    float* result = call.out[0].as() + first;
    if (op.function.kind == formula::Binary::Kind::multiply) return vector_code().scale(count, x, y, result);
    for (std::size_t i = 0; i < count; ++i) result[i] = op.function.value(x[i], y[i]);
  });
}

Kernel kernel_for(const op::BinaryGradient& op, const Signature& /*values*/) {
  return elementwise([op](const Call& call, std::size_t first, std::size_t count) {
    for (std::size_t i = first; i < first + count; ++i)
      call.out[0].as()[i] = op.function.chain(call.in[0].as()[i], call.in[1].as()[i], call.in[2].as()[i], op.by_x);
  });
}

Kernel kernel_for(const op::Dropout& op, const Signature& /*values*/) {
  const auto run = [op](const Call& call) {
    const formula::Dropout dropout = op.with(call.pass.hyperparameters);
    const Random random = op.key ? call.random.fork(*op.key) : call.random;
    constexpr std::size_t most = numbers_in_a_tile / 4;
    Tiling(call.out[0].size, most, most_lanes).for_each([&](Range own) {
      float* factors = Scratch::own().sums.floats(most);
      for (std::size_t i = 0; i < own.size(); ++i) factors[i] = dropout.factor(random, own.begin + i);
      vector_code().scale(own.size(), call.in[0].numbers() + own.begin, factors, call.out[0].numbers() + own.begin);
    });
  };
  return {run};
}

}  // namespace troupe::cpu
