#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"
#include "troupe/troupe.h"

namespace troupe::test {
namespace {

/// A job in which every step adds 1 to the only weight.
class FromC : public testing::Test {
 protected:
  void SetUp() override { ASSERT_EQ(troupe_runtime_create("trainers = 2", &runtime), TROUPE_OK); }

  void TearDown() override {
    troupe_predictor_free(predictor);
    troupe_weights_free(weights);
    troupe_run_free(run);
    troupe_job_free(job);
    troupe_runtime_free(runtime);
  }

  void make_job(const std::string& limit) {
    troupe_job_free(job);
    const std::string text = limit + "\nbatch = 4\noptimizer = { type = 'sgd', lr = 1 }\nlisteners.progress = false";
    ASSERT_EQ(troupe_job_parse(text.c_str(), &job), TROUPE_OK) << troupe_last_error();
    ASSERT_EQ(troupe_job_set_model(job, &model), TROUPE_OK) << troupe_last_error();
    ASSERT_EQ(troupe_job_set_data(job, "train", &data), TROUPE_OK) << troupe_last_error();
    ASSERT_EQ(troupe_job_set_data(job, "validation", &data), TROUPE_OK);
  }

  troupe_status train() {
    troupe_run_free(run);
    const troupe_status status = troupe_run_start(runtime, job, &run);
    return status == TROUPE_OK ? troupe_run_wait(run, -1) : status;
  }

  float weight() {
    troupe_weights_free(weights);
    const float* values = nullptr;
    std::size_t count = 0;
    if (troupe_run_snapshot(run, &weights) != TROUPE_OK) return -1;
    EXPECT_EQ(troupe_weights_tensor(weights, "w", &values, &count), TROUPE_OK);
    return values[count - 1];
  }

  const troupe_tensor tensor{"w", {}};
  troupe_model model{nullptr,
                     &tensor,
                     1,
                     1,
                     1,
                     1,
                     nullptr,
                     [](void*, const troupe_pass* pass, double* loss, float* gradient) {
                       *loss = 2.0 * static_cast<double>(pass->samples);
                       *gradient = -static_cast<float>(pass->samples);
                       return 0;
                     },
                     nullptr,
                     [](void*, const troupe_pass* pass, float* outputs) {
                       for (std::size_t i = 0; i < pass->samples; ++i) outputs[i] = *pass->weights * pass->inputs[i];
                       return 0;
                     }};
  troupe_data data{nullptr, 8, {}, {}, [](void*, std::uint64_t index, float* input, float* target) {
                     *input = *target = static_cast<float>(index);
                     return 0;
                   }};
  troupe_runtime* runtime = nullptr;
  troupe_job* job = nullptr;
  troupe_run* run = nullptr;
  troupe_weights* weights = nullptr;
  troupe_predictor* predictor = nullptr;
};

TEST_F(FromC, TrainsScoresAndPredicts) {
  make_job("steps = 5");
  ASSERT_EQ(train(), TROUPE_OK) << troupe_last_error();
  EXPECT_EQ(weight(), 5);
  double loss = 0;
  EXPECT_EQ(troupe_run_score(run, "loss", &loss), TROUPE_OK);
  EXPECT_EQ(loss, 2);
  ASSERT_EQ(troupe_predictor_create(job, weights, &data.input, &predictor), TROUPE_OK) << troupe_last_error();
  std::array values{1.0F, 3.0F};
  EXPECT_EQ(troupe_predict(predictor, values.data(), 2, values.data(), 1), TROUPE_BAD_INPUT);
  EXPECT_EQ(troupe_predict(predictor, values.data(), 2, values.data(), 2), TROUPE_OK);
  EXPECT_THAT(values, ElementsAre(5, 15));
}

TEST_F(FromC, IsPolledAndStopped) {
  make_job("");
  ASSERT_EQ(troupe_run_start(runtime, job, &run), TROUPE_OK);
  EXPECT_TRUE(eventually([&] { return weight() > 3; }));
  EXPECT_EQ(troupe_run_wait(run, 0), TROUPE_RUNNING);
  EXPECT_EQ(troupe_run_stop(run), TROUPE_OK);
  EXPECT_EQ(troupe_run_wait(run, -1), TROUPE_CANCELLED);
}

TEST_F(FromC, AListenerStopsTheRun) {
  make_job("");
  troupe_job_add_listener(job, [](void*, const troupe_event* event) { return event->step == 7 ? 1 : 0; }, nullptr);
  EXPECT_EQ(train(), TROUPE_OK);
  EXPECT_EQ(weight(), 7);
}

TEST_F(FromC, AFolderIsResumedButNotOverwritten) {
  const Scratch scratch;
  for (const auto& [steps, resume, status] :
       {std::tuple(3, 1, TROUPE_OK), {5, 0, TROUPE_BAD_INPUT}, {5, 1, TROUPE_OK}}) {
    make_job("steps = " + std::to_string(steps));
    troupe_job_set_folder(job, scratch.path().c_str(), resume);
    EXPECT_EQ(train(), status) << troupe_last_error();
  }
  EXPECT_EQ(load_weights(scratch.path())["w"][0], 5);
  troupe_run* second = nullptr;
  EXPECT_EQ(troupe_run_start(runtime, job, &second), TROUPE_BAD_INPUT);
  EXPECT_THAT(troupe_last_error(), HasSubstr("in use"));
}

TEST_F(FromC, RowsOfTextTakeALayout) {
  const Scratch scratch;
  const Notes notes = read_csv(scratch.write("t.csv", "1,5\n2,6\n"),
                               {.regression = true, .standardize = false, .standardize_label = false})
                          .samples->notes();
  save_weights(Weights({{"w"}}, {2}).with_notes(notes), scratch / "w");
  make_job("steps = 1");
  ASSERT_EQ(troupe_weights_load((scratch / "w").c_str(), &weights), TROUPE_OK);
  ASSERT_EQ(troupe_predictor_create(job, weights, nullptr, &predictor), TROUPE_OK) << troupe_last_error();
  char* answers = nullptr;
  EXPECT_EQ(troupe_predict_csv(predictor, "kg\n4", nullptr, &answers), TROUPE_BAD_INPUT);
  EXPECT_THAT(troupe_last_error(), HasSubstr("set `header`"));
  ASSERT_EQ(troupe_predict_csv(predictor, "kg\n4", "header = true", &answers), TROUPE_OK) << troupe_last_error();
  const std::unique_ptr<char, void (*)(void*)> owned(answers, std::free);
  EXPECT_STREQ(answers, "8\n");
}

TEST_F(FromC, FailuresAreStatuses) {
  model.gradient = [](void*, const troupe_pass*, double*, float*) { return 42; };
  make_job("steps = 1");
  EXPECT_EQ(train(), TROUPE_FAILED);
  EXPECT_THAT(troupe_last_error(), HasSubstr("42"));
  model.gradient = [](void*, const troupe_pass*, double* loss, float*) {
    *loss = NAN;
    return 0;
  };
  make_job("steps = 1");
  EXPECT_EQ(train(), TROUPE_NON_FINITE);
  model.targets = 0;
  make_job("steps = 1");
  EXPECT_EQ(train(), TROUPE_BAD_INPUT);
  EXPECT_THAT(troupe_last_error(), HasSubstr("takes 0 targets"));
  model.loss = "crossentropy";
  EXPECT_EQ(troupe_job_set_model(job, &model), TROUPE_BAD_INPUT);

  troupe_job* bad = job;
  EXPECT_EQ(troupe_job_parse("epocs = 1", &bad), TROUPE_BAD_INPUT);
  EXPECT_THAT(troupe_last_error(), HasSubstr("epochs"));
  EXPECT_EQ(bad, nullptr);
  EXPECT_EQ(troupe_job_set_data(job, "training", &data), TROUPE_BAD_INPUT);
  EXPECT_EQ(troupe_run_wait(nullptr, 0), TROUPE_BAD_INPUT);
  EXPECT_EQ(troupe_weights_load("/absent", &weights), TROUPE_BAD_INPUT);
}

// Bindings declare these themselves, and the library copies them whole.
TEST(CStructures, KeepTheirLayouts) {
  EXPECT_THAT((std::array{sizeof(troupe_shape), sizeof(troupe_tensor), sizeof(troupe_pass), sizeof(troupe_model),
                          sizeof(troupe_data), sizeof(troupe_event)}),
              ElementsAre(48, 56, 56, 80, 120, 56));
}

}  // namespace
}  // namespace troupe::test
