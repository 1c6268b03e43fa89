#include "models/cuda/stepper.hpp"

#include <limits>

namespace troupe::gpu {

Stepper::Stepper(const GpuJob& job, cudaStream_t stream)
    : job_(job),
      stream_(stream),
      pieces_(allocate(job.blocks.size() * sizeof(Piece))),
      measures_(allocate((job.blocks.size() + 1) * sizeof(double))),
      news_(allocate_pinned(sizeof(StepResult) + (job.blocks.size() * sizeof(double)))) {
  std::vector<Piece> pieces;
  for (const Block& block : job.blocks) {
    const auto group = static_cast<std::int32_t>(job.group_of[block.tensor]);
    pieces.push_back({block.range, job.spec.tensors[block.tensor].trained ? group : Piece::untrained});
    groups_.insert(group);
  }
  copy(pieces_.get(), pieces.data(), std::span(pieces).size_bytes(), stream);
  wait_on_host(stream);
}

void Stepper::begin(const GpuStep& step, StepLaunch vectors, CudaModel& model) {
  // A step that was given up may still have news to write.
  check(cudaEventSynchronize(finished_.get()), "on the card");
  const std::size_t square_bytes = job_.blocks.size() * sizeof(double);
  vectors.pieces = {as<Piece>(pieces_), job_.blocks.size()};
  vectors.bound = job_.clip.value > 0 ? static_cast<float>(job_.clip.value) : std::numeric_limits<float>::max();
  vectors.news = std::construct_at(as<StepResult>(news_));
  has_measured_ = step.measures;
  if (step.measures) {
    measure(stream_, vectors, job_.clip.norm, as<double>(measures_), as<float>(measures_, square_bytes));
    copy(as<double>(news_, sizeof(StepResult)), measures_.get(), square_bytes, stream_);
    vectors.scale = as<float>(measures_, square_bytes);
  }
  for (const std::int32_t group : groups_)
    apply_step(stream_, vectors, group, group == *groups_.begin(), step.formulas[group]);
  if (job_.spec.statistics > 0) {
    const std::span weights(vectors.weights.after, job_.size);
    model.cuda_update_state(stream_, weights, vectors.gradient.sums.subspan(Gradient::first_statistic));
    check_launches(model);
    check_finite(stream_, weights, vectors.news);
  }
  record(finished_, stream_);
}

std::optional<GpuOutcome> Stepper::outcome() const {
  if (!has_happened(finished_)) return std::nullopt;
  const StepResult& news = *as<StepResult>(news_);
  const double* squares = as<double>(news_, sizeof(StepResult));
  return GpuOutcome{
      news.is_finite, news.weight, news.loss, {squares, squares + (has_measured_ ? job_.blocks.size() : 0)}};
}

}  // namespace troupe::gpu
