#pragma once

// IWYU pragma: begin_exports
#include "troupe/csv.hpp"
#include "troupe/cuda.hpp"
#include "troupe/data.hpp"
#include "troupe/error.hpp"
#include "troupe/gradient_check.hpp"
#include "troupe/graph.hpp"
#include "troupe/images.hpp"
#include "troupe/job_file.hpp"
#include "troupe/layers.hpp"
#include "troupe/listeners.hpp"
#include "troupe/method.hpp"
#include "troupe/network.hpp"
#include "troupe/onnx.hpp"
#include "troupe/predictor.hpp"
#include "troupe/run_folder.hpp"
#include "troupe/runtime.hpp"
#include "troupe/sequences.hpp"
#include "troupe/simulator.hpp"
#include "troupe/sparse_models.hpp"
#include "troupe/text.hpp"
// IWYU pragma: end_exports
