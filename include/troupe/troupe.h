/* Troupe for C99, and for any language that can call it.
 *
 * No exception passes through it. Any thread may call it, except that a job is for one thread at a time and nothing may
 * use a handle that is being freed. A callback must not wait for or free its own run or runtime. Structures are copied,
 * with what they point to, apart from `user`. Their layouts never change, so a binding may declare them itself. */
#ifndef TROUPE_TROUPE_H
#define TROUPE_TROUPE_H

/* NOLINTBEGIN(modernize-*, performance-enum-size, readability-identifier-naming): this is C */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef enum troupe_status {
  TROUPE_OK = 0,
  TROUPE_FAILED = 1,
  /* An argument, a job or a file is wrong. */
  TROUPE_BAD_INPUT = 2,
  /* The rest are about runs. */
  TROUPE_NON_FINITE = 3,
  TROUPE_CANCELLED = 4,
  TROUPE_RUNNING = 5
} troupe_status;

/* Why this thread's latest status other than TROUPE_OK was so. It lasts until the thread's next call. */
const char* troupe_last_error(void);
const char* troupe_version(void);

typedef struct troupe_runtime troupe_runtime;
typedef struct troupe_job troupe_job;
typedef struct troupe_run troupe_run;
typedef struct troupe_weights troupe_weights;
typedef struct troupe_predictor troupe_predictor;

/* Sizes from the outermost dimension inwards, up to the first 0. With none, it holds one number. */
typedef struct troupe_shape {
  size_t sizes[6];
} troupe_shape;

/* Callbacks return 0, or else fail the run. Several threads may be in those of a model or of data at once. */

typedef struct troupe_tensor {
  const char* name;
  troupe_shape shape;
} troupe_tensor;

typedef struct troupe_pass {
  /* The tensors, one after another. */
  const float* weights;
  size_t samples;
  /* One sample after another. When predicting, `targets` is null. */
  const float* inputs;
  const float* targets;
  int training;
  uint64_t step;
  /* Draw random numbers from nothing else, and results will repeat. */
  uint64_t seed;
} troupe_pass;

typedef struct troupe_model {
  void* user;
  const troupe_tensor* tensors;
  size_t tensor_count;
  /* The numbers in one sample. */
  size_t inputs;
  size_t targets;
  size_t outputs;
  /* Optional: "cross_entropy" or "logistic" says that the outputs are logits, and has accuracy reported. */
  const char* loss;
  /* Sets the loss, summed over the samples, and adds that sum's gradient to `gradient`, which arrives zeroed. */
  int (*gradient)(void* user, const troupe_pass* pass, double* loss, float* gradient);
  /* Optional: sets the first weights, which arrive zeroed. */
  int (*initialize)(void* user, uint64_t seed, float* weights);
  /* For predictors and for accuracy: sets each sample's outputs. */
  int (*predict)(void* user, const troupe_pass* pass, float* outputs);
} troupe_model;

typedef struct troupe_data {
  void* user;
  uint64_t samples;
  troupe_shape input;
  troupe_shape target;
  /* It must give the same for an index each time, and on every node. A class is one number, from 0. */
  int (*read)(void* user, uint64_t index, float* input, float* target);
} troupe_data;

typedef enum troupe_event_kind { TROUPE_STEP, TROUPE_VALIDATION, TROUPE_EPOCH } troupe_event_kind;

typedef struct troupe_event {
  troupe_event_kind kind;
  uint64_t step;
  uint64_t epoch;
  double train_loss;
  /* Of a validation. */
  size_t score_count;
  const char* const* score_names;
  const double* scores;
} troupe_event;

/* Gets one event at a time, while training waits. Any result but 0 stops the run early, which is no failure. */
typedef int (*troupe_listener)(void* user, const troupe_event* event);

/* A job file's text. Callbacks can stand in for its [model] and [data]. */
troupe_status troupe_job_parse(const char* text, troupe_job** job);
troupe_status troupe_job_set_model(troupe_job* job, const troupe_model* model);
/* `split` is "train", "validation" or "test". */
troupe_status troupe_job_set_data(troupe_job* job, const char* split, const troupe_data* data);
troupe_status troupe_job_add_listener(troupe_job* job, troupe_listener listener, void* user);
/* The run writes its model, checkpoints and logs there. With `resume`, it goes on from any checkpoint that is there.
 * No other run can use the folder until this one is freed. */
troupe_status troupe_job_set_folder(troupe_job* job, const char* folder, int resume);
void troupe_job_free(troupe_job* job);

/* `options` is null, or TOML with the names of troupe::RuntimeOptions, such as "trainers = 2". */
troupe_status troupe_runtime_create(const char* options, troupe_runtime** runtime);
/* Leaves its runs, and joins every thread. */
void troupe_runtime_free(troupe_runtime* runtime);

/* The job may be freed afterwards. What its `user` pointers point to must outlast the run. */
troupe_status troupe_run_start(troupe_runtime* runtime, const troupe_job* job, troupe_run** run);
/* Returns how the run ended, or TROUPE_RUNNING after so many seconds: 0 polls, and a negative number has no limit. */
troupe_status troupe_run_wait(const troupe_run* run, double seconds);
troupe_status troupe_run_stop(const troupe_run* run);
/* The latest weights, or the run's model once it has ended. Before there are any, it returns TROUPE_RUNNING. */
troupe_status troupe_run_snapshot(const troupe_run* run, troupe_weights** weights);
/* One of the model's validation scores, once the run has ended. */
troupe_status troupe_run_score(const troupe_run* run, const char* name, double* score);
/* What the command writes to result.json, once the run has ended. Release it with free(). */
troupe_status troupe_run_result(const troupe_run* run, char** json);
/* Leaves the run, and waits for that. */
void troupe_run_free(troupe_run* run);

troupe_status troupe_weights_load(const char* file, troupe_weights** weights);
troupe_status troupe_weights_save(const troupe_weights* weights, const char* file);
/* These two read and write ONNX files. To train one, name it in a job's model.onnx. */
troupe_status troupe_weights_load_onnx(const char* file, troupe_weights** weights);
troupe_status troupe_weights_export_onnx(const troupe_weights* weights, const char* file);
troupe_status troupe_weights_step(const troupe_weights* weights, uint64_t* step);
/* The values last as long as the handle. */
troupe_status troupe_weights_tensor(const troupe_weights* weights, const char* name, const float** values,
                                    size_t* count);
void troupe_weights_free(troupe_weights* weights);

/* Serves a model, with no runtime. `job` and `input` may be null: the weights' description then says what they are.
 * A job that contradicts it is refused. */
troupe_status troupe_predictor_create(const troupe_job* job, const troupe_weights* weights, const troupe_shape* input,
                                      troupe_predictor** predictor);
troupe_status troupe_predictor_swap_in(troupe_predictor* predictor, const troupe_weights* weights);
/* Inputs and outputs are the model's own, with no CSV coding. `output_count` is that of all the samples together.
 * For a model with several inputs, `inputs` has all samples of the first, then of the second, and so on. They then all
 * have the shape `input`, if the predictor was given one. */
troupe_status troupe_predict(const troupe_predictor* predictor, const float* inputs, size_t samples, float* outputs,
                             size_t output_count);
/* Gives a line with the answer to each row of CSV text. Release it with free(). `layout` is null, or TOML with a job's
 * keys header, separator and decimal_mark. */
troupe_status troupe_predict_csv(const troupe_predictor* predictor, const char* rows, const char* layout,
                                 char** answers);
void troupe_predictor_free(troupe_predictor* predictor);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, performance-enum-size, readability-identifier-naming) */

#endif
