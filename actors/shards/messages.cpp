#include "actors/shards/messages.hpp"

#include "comm/message_types.hpp"

namespace troupe {

void add_shard_messages(Codec& codec) {
  add_message_types<Pull, Pulled, Push, Pushed, Apply, ListCopies, Arrange, Move, ShardPart, PartReceived, ShardLayout,
                    SaveRows, RemoveOldRows, Answer>(codec);
}

}  // namespace troupe
