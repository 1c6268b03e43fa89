troupe_folder(actors
  SOURCES actor.cpp averager.cpp card_update.cpp checked_job.cpp feeder.cpp host_update.cpp listener.cpp member.cpp
          nccl_averager.cpp replica.cpp trainer.cpp tree.cpp update.cpp
          coordinator/audience.cpp coordinator/coordinator.cpp coordinator/dealer.cpp coordinator/doorkeeper.cpp
          coordinator/ledger.cpp
          stage/actor_system.cpp stage/live_stage.cpp stage/worker.cpp
          topologies/sync.cpp
  USES troupe_core CAF::CAF)
