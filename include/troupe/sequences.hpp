#pragma once

// Layers and models for sequences. A sample of a sequence has the shape [length, width], and one of tokens [length].
//
// Some layers take a further input of the shape [length] that marks padding: the tokens themselves, or a mask. A
// position is padding where that input equals the layer's `padding`.

#include <optional>

#include "troupe/layers.hpp"

namespace troupe {

struct EmbeddingOptions {
  /// Tokens count from 0 to below this.
  std::size_t tokens = 0;
  std::size_t width = 0;
  /// This token's row starts as zeros, and gets no gradient.
  std::optional<std::size_t> padding{};
};

struct LayerNormOptions {
  double eps = 1e-5;
  bool bias = true;
};

struct AttentionOptions {
  std::size_t heads = 1;
  /// No position sees a later one.
  bool causal = false;
  bool bias = true;
  double dropout = 0;
  std::size_t padding = 0;
};

struct RecurrentOptions {
  std::size_t width = 0;
  std::size_t layers = 1;
  /// The output then has both directions' numbers, side by side.
  bool bidirectional = false;
  /// It gives only the final hidden state, and not a sequence.
  bool last = false;
  std::size_t padding = 0;
};

TROUPE_API LayerFactory embedding(EmbeddingOptions options);
/// Adds a learnt row to each position, for sequences of up to `length`. 0 means the length of its input.
TROUPE_API LayerFactory position_embedding(std::size_t length = 0);
// These two normalize the last dimension.
TROUPE_API LayerFactory layer_norm(LayerNormOptions options = {});
TROUPE_API LayerFactory rms_norm(double eps = 1e-5);
/// PyTorch's MultiheadAttention. Its keys and values come from a further input that is a sequence, or else from its
/// own. It may take the padding of those.
TROUPE_API LayerFactory attention(AttentionOptions options);
// These two may take the padding, which they pass over.
TROUPE_API LayerFactory lstm(RecurrentOptions options);
TROUPE_API LayerFactory gru(RecurrentOptions options);
/// The mean over a sequence's positions. It may take the padding, which it leaves out.
TROUPE_API LayerFactory mean_position(std::size_t padding = 0);
TROUPE_API LayerFactory first_position();

struct GptOptions {
  std::size_t tokens = 0;
  /// The longest sequence.
  std::size_t context = 0;
  std::size_t depth = 4;
  std::size_t heads = 4;
  std::size_t width = 128;
  bool bias = true;
  double dropout = 0;
};

/// A transformer that scores each position's next token: learnt positions, norms first, the exact GELU, and an output
/// that is tied to the embedding.
TROUPE_API ModelFactory gpt(GptOptions options, std::shared_ptr<const Loss> loss = cross_entropy());

}  // namespace troupe
