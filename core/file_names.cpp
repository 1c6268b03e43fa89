#include "core/file_names.hpp"

#include <algorithm>
#include <array>

#include "core/characters.hpp"
#include "core/check.hpp"

namespace troupe {

void require_safetensors_name(const std::filesystem::path& file) {
  constexpr std::array others = {".ckpt",  ".csv",     ".engine", ".gguf",   ".gz",   ".h5",  ".hdf5", ".json",
                                 ".keras", ".mlmodel", ".npy",    ".npz",    ".onnx", ".ort", ".pb",   ".pdparams",
                                 ".pkl",   ".pt",      ".pth",    ".tflite", ".txt",  ".vec", ".zip"};
  const std::string extension = lower_case(file.extension().string());
  require(std::ranges::count(others, extension) == 0,
          "{}: weights are saved as safetensors, and not as {}; end the name in .safetensors", file.string(),
          extension);
}

}  // namespace troupe
