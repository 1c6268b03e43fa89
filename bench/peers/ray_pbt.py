"""examples/jobs/pbt.toml in Ray Tune. Actors are reused, and Ray's own start-up is left out of the time.

Ray looks for cloud services when it starts, so the benchmark runs it where only loopback exists.
"""

import json
import os
import tempfile
import time
from pathlib import Path

import ray
import torch
from ray import tune
from ray.tune.schedulers import PopulationBasedTraining
from torch import nn
from torch_dense import build, read_split

DATA = Path("/usr/share/datasets/fashion-mnist")
MEMBERS, ROUNDS, STEPS, BATCH = 8, 10, 100, 128


class Member(tune.Trainable):  # type: ignore[misc]
    def setup(self, config: dict[str, float]) -> None:
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
        self.train_data, self.test_data = read_split(DATA, "train"), read_split(DATA, "t10k")
        self.reset_config(config)

    def reset_config(self, config: dict[str, float]) -> bool:
        self.model = build("mlp")
        self.optimizer = torch.optim.Adam(self.model.parameters(), fused=True)
        return True

    def step(self) -> dict[str, float]:
        self.optimizer.param_groups[0]["lr"] = self.config["lr"]
        x, y = self.train_data
        for batch in torch.randint(len(x), (STEPS, BATCH)):
            self.optimizer.zero_grad()
            nn.functional.cross_entropy(self.model(x[batch]), y[batch]).backward()
            self.optimizer.step()
        x, y = self.test_data
        with torch.no_grad():
            return {"accuracy": (self.model(x).argmax(1) == y).float().mean().item()}

    def save_checkpoint(self, folder: str) -> None:
        torch.save((self.model.state_dict(), self.optimizer.state_dict()), f"{folder}/state")

    def load_checkpoint(self, folder: str) -> None:
        weights, moments = torch.load(f"{folder}/state")
        self.model.load_state_dict(weights)
        self.optimizer.load_state_dict(moments)


if __name__ == "__main__":
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "PYTHONPATH": str(Path(__file__).resolve().parent)}
    ray.init(num_cpus=2, include_dashboard=False, log_to_driver=False, _node_ip_address="127.0.0.1")
    rates = tune.loguniform(1e-5, 1e-1)
    scheduler = PopulationBasedTraining(
        time_attr="training_iteration", perturbation_interval=1, hyperparam_mutations={"lr": rates}, synch=True
    )
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        results = tune.Tuner(
            Member,
            param_space={"lr": rates},
            tune_config=tune.TuneConfig(
                metric="accuracy", mode="max", scheduler=scheduler, num_samples=MEMBERS, reuse_actors=True
            ),
            run_config=tune.RunConfig(storage_path=scratch, stop={"training_iteration": ROUNDS}, verbose=0),
        ).fit()
        seconds = time.perf_counter() - start
    print(json.dumps({"seconds": seconds, "accuracy": results.get_best_result().metrics["accuracy"]}))
