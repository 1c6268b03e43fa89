troupe_folder(actors
  SOURCES actor.cpp averager.cpp card_update.cpp checked_job.cpp feeder.cpp host_update.cpp listener.cpp member.cpp
          nccl_averager.cpp replica.cpp scorer.cpp showcase.cpp sync_replica.cpp trainer.cpp tree.cpp tunables.cpp
          update.cpp workbench.cpp
          coordinator/audience.cpp coordinator/coordinator.cpp coordinator/dealer.cpp coordinator/doorkeeper.cpp
          coordinator/ledger.cpp coordinator/roll.cpp coordinator/sync_coordinator.cpp
          local/checks.cpp local/lane.cpp local/local_coordinator.cpp local/local_replica.cpp local/plans.cpp
          local/round_update.cpp
          population/checks.cpp population/coach.cpp population/evolution.cpp population/population_coordinator.cpp
          population/registry.cpp population/replay.cpp population/round.cpp population/selection.cpp population/vault.cpp
          server/checks.cpp server/dispatcher.cpp server/journal.cpp server/learner.cpp server/live_tables.cpp
          server/parameters.cpp server/placement.cpp server/reader.cpp server/server.cpp server/server_coordinator.cpp
          server/shard.cpp server/shard_trainer.cpp server/steward.cpp
          stage/actor_system.cpp stage/live_stage.cpp stage/worker.cpp
          topologies/local.cpp topologies/parameter_server.cpp topologies/population.cpp topologies/sync.cpp
          topologies/wiring.cpp
  USES troupe_core CAF::CAF)
