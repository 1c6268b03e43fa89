"""Stable-Baselines3's PPO, with RL Baselines3 Zoo's tuned settings. Prints JSON. The time leaves out validation."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

WALKER = Path(__file__).resolve().parents[2] / "examples/walker.xml"
EPISODES = 50

# The environment, how many of them, the return to reach, and the settings.
TASKS: dict[str, tuple[str, int, float, dict[str, Any]]] = {
    "pendulum": (
        "Pendulum-v1",
        4,
        -200,
        {"n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3, "use_sde": True, "sde_sample_freq": 4},
    ),
    "cart_pole": (
        "CartPole-v1",
        8,
        475,
        {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
        | {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left},
    ),
    "walker": (
        "Walker2d-v5",
        1,
        float("inf"),
        {"n_steps": 512, "batch_size": 32, "learning_rate": 5.05041e-5, "ent_coef": 0.000585045, "clip_range": 0.1}
        | {"n_epochs": 20, "max_grad_norm": 1, "vf_coef": 0.871923},
    ),
}


class StopAtTarget(BaseCallback):  # type: ignore[misc]
    """Validates after an update, once so many moves have been made since the last time."""

    def __init__(self, environments: VecEnv, target: float, every: int) -> None:
        super().__init__()
        self.environments, self.target, self.every = environments, target, every
        self.moves, self.score, self.seconds = 0, float("-inf"), 0.0

    def validate(self) -> None:
        began = time.perf_counter()
        if isinstance(self.training_env, VecNormalize):
            self.environments.obs_rms = self.training_env.obs_rms
        self.environments.seed(1000)
        self.score = float(evaluate_policy(self.model, self.environments, EPISODES)[0])
        self.moves = self.model.num_timesteps
        self.seconds += time.perf_counter() - began

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps >= self.moves + self.every:
            self.validate()

    def _on_step(self) -> bool:
        return self.score < self.target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("seed", type=int)
    parser.add_argument("--moves", type=int, default=100_000)
    parser.add_argument("--untuned", action="store_true", help="use Stable-Baselines3's own defaults")
    arguments = parser.parse_args()
    # More threads are slower for networks this small.
    torch.set_num_threads(1)

    name, count, target, settings = TASKS[arguments.task]
    is_walker = arguments.task == "walker"
    options = {"xml_file": str(WALKER)} if is_walker else {}
    training = make_vec_env(name, count, arguments.seed, env_kwargs=options)
    validation = make_vec_env(name, EPISODES, env_kwargs=options)
    if is_walker:
        training, validation = VecNormalize(training), VecNormalize(validation, training=False, norm_reward=False)
    model = PPO("MlpPolicy", training, seed=arguments.seed, **({} if arguments.untuned else settings))
    stop = StopAtTarget(validation, target, arguments.moves if is_walker else 1024)
    began = time.perf_counter()
    model.learn(arguments.moves, stop)
    if stop.score < target:
        stop.validate()
    print(
        json.dumps({"moves": stop.moves, "return": stop.score, "seconds": time.perf_counter() - began - stop.seconds})
    )


if __name__ == "__main__":
    main()
