/* Trains a model that is written in C, and predicts with it: logistic regression on points in a plane.
 *
 *   cc -std=c99 from_c.c $(pkg-config --cflags --libs troupe) -lm
 */

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <troupe/troupe.h>

static float logit(const float* weights, const float* point) {
  return (weights[0] * point[0]) + (weights[1] * point[1]) + weights[2];
}

/* The loss and the gradient are sums over the samples, not means. */
static int gradient(void* user, const troupe_pass* pass, double* loss, float* sums) {
  (void)user;
  for (size_t i = 0; i < pass->samples; ++i) {
    const float* point = &pass->inputs[2 * i];
    const float z = logit(pass->weights, point);
    const float error = (1 / (1 + expf(-z))) - pass->targets[i];
    *loss += fmaxf(z, 0) - (z * pass->targets[i]) + log1pf(expf(-fabsf(z)));
    sums[0] += error * point[0];
    sums[1] += error * point[1];
    sums[2] += error;
  }
  return 0;
}

static int predict(void* user, const troupe_pass* pass, float* outputs) {
  (void)user;
  for (size_t i = 0; i < pass->samples; ++i) outputs[i] = logit(pass->weights, &pass->inputs[2 * i]);
  return 0;
}

/* `user` points to the number of the split's first point. */
static int read_point(void* user, uint64_t index, float* input, float* target) {
  const float number = (float)(*(const uint64_t*)user + index);
  input[0] = sinf(number);
  input[1] = cosf(2.3F * number);
  *target = input[1] > (2 * input[0]) + 0.5F ? 1 : 0;
  return 0;
}

static int print_scores(void* user, const troupe_event* event) {
  (void)user;
  for (size_t i = 0; i < event->score_count; ++i)
    printf("step %llu: %s %.3f\n", (unsigned long long)event->step, event->score_names[i], event->scores[i]);
  return 0;
}

static void check(troupe_status status) {
  if (status == TROUPE_OK) return;
  (void)fprintf(stderr, "%s\n", troupe_last_error());
  abort();
}

int main(void) {
  const troupe_tensor tensors[] = {{"weight", {{2}}}, {"bias", {{1}}}};
  const troupe_model model = {.tensors = tensors,
                              .tensor_count = 2,
                              .inputs = 2,
                              .targets = 1,
                              .outputs = 1,
                              .loss = "logistic",
                              .gradient = gradient,
                              .predict = predict};
  uint64_t first_points[] = {0, 5000};
  const troupe_data train = {.user = &first_points[0], .samples = 5000, .input = {{2}}, .read = read_point};
  const troupe_data validation = {.user = &first_points[1], .samples = 1000, .input = {{2}}, .read = read_point};

  troupe_job* job = NULL;
  check(troupe_job_parse("epochs = 5\n batch = 32\n optimizer.lr = 0.1\n listeners.progress = false", &job));
  check(troupe_job_set_model(job, &model));
  check(troupe_job_set_data(job, "train", &train));
  check(troupe_job_set_data(job, "validation", &validation));
  check(troupe_job_add_listener(job, print_scores, NULL));

  troupe_runtime* runtime = NULL;
  troupe_run* run = NULL;
  check(troupe_runtime_create("trainers = 2", &runtime));
  check(troupe_run_start(runtime, job, &run));
  while (troupe_run_wait(run, 0.01) == TROUPE_RUNNING) {
    /* The host's own work goes here. */
  }
  check(troupe_run_wait(run, 0));
  troupe_weights* weights = NULL;
  check(troupe_run_snapshot(run, &weights));
  troupe_run_free(run);
  troupe_runtime_free(runtime);

  troupe_predictor* predictor = NULL;
  const float points[] = {0, 1, 0, 0};
  float logits[2];
  check(troupe_predictor_create(job, weights, &train.input, &predictor));
  check(troupe_predict(predictor, points, 2, logits, 2));
  printf("(0, 1) is %s and (0, 0) is %s\n", logits[0] > 0 ? "above" : "below", logits[1] > 0 ? "above" : "below");
  troupe_predictor_free(predictor);
  troupe_weights_free(weights);
  troupe_job_free(job);
  return 0;
}
