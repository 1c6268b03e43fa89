troupe_folder(actors
  SOURCES actor.cpp averager.cpp checked_job.cpp feeder.cpp listener.cpp member.cpp replica.cpp trainer.cpp tree.cpp
          update.cpp
          coordinator/audience.cpp coordinator/coordinator.cpp coordinator/dealer.cpp coordinator/doorkeeper.cpp
          coordinator/ledger.cpp
          stage/actor_system.cpp stage/live_stage.cpp stage/worker.cpp
          topologies/sync.cpp
  USES troupe_core CAF::CAF)
