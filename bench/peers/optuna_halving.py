"""examples/jobs/halving.toml with Optuna's successive halving, on two processes. Usage: optuna_halving.py SEED

The time leaves out the imports and reading the data. Trials are validated only at their rungs and at their end.
"""

import json
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import optuna
import torch
from optuna.storages.journal import JournalFileBackend, JournalStorage
from torch import nn
from torch_dense import read_split

DATA = Path("/usr/share/datasets/fashion-mnist")
TRIALS, RUNGS, PROCESSES = 27, [100, 300, 900, 2700], 2

torch.set_num_threads(1)
torch.set_flush_denormal(True)
optuna.logging.set_verbosity(optuna.logging.ERROR)
(inputs, labels), (test_inputs, test_labels) = read_split(DATA, "train"), read_split(DATA, "t10k")


def accuracy_of(trial: optuna.Trial) -> float:
    first = trial.suggest_categorical("first", [64, 128, 256, 512])
    second = trial.suggest_categorical("second", [32, 64, 128, 256])
    batch = trial.suggest_categorical("batch", [32, 64, 128])
    layers = [nn.Linear(784, first), nn.ReLU(), nn.Linear(first, second), nn.ReLU(), nn.Linear(second, 10)]
    model = nn.Sequential(nn.Flatten(), *layers)
    optimizer = torch.optim.Adam(model.parameters(), trial.suggest_float("lr", 1e-5, 1e-1, log=True), fused=True)
    for before, rung in zip([0, *RUNGS], RUNGS, strict=False):
        for samples in torch.randint(len(inputs), (rung - before, batch)):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs[samples]), labels[samples]).backward()
            optimizer.step()
        with torch.no_grad():
            accuracy = float((model(test_inputs).argmax(1) == test_labels).float().mean())
        trial.report(accuracy, rung)
        if rung < RUNGS[-1] and trial.should_prune():
            raise optuna.TrialPruned
    return accuracy


def study_in(journal: str, seed: int) -> optuna.Study:
    return optuna.create_study(
        storage=JournalStorage(JournalFileBackend(journal)),
        sampler=optuna.samplers.RandomSampler(seed),
        pruner=optuna.pruners.SuccessiveHalvingPruner(RUNGS[0], reduction_factor=3),
        study_name="halving",
        direction="maximize",
        load_if_exists=True,
    )


def work(journal: str, seed: int) -> None:
    torch.manual_seed(seed)
    study_in(journal, seed).optimize(accuracy_of, callbacks=[optuna.study.MaxTrialsCallback(TRIALS, states=None)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        # The first optimizer imports much of PyTorch.
        torch.optim.Adam(nn.Linear(1, 1).parameters())
        began = time.perf_counter()
        study = study_in(f"{scratch}/journal", 0)
        with multiprocessing.get_context("fork").Pool(PROCESSES) as pool:
            pool.starmap(work, [(f"{scratch}/journal", PROCESSES * int(sys.argv[1]) + i) for i in range(PROCESSES)])
        steps = sum(trial.last_step or 0 for trial in study.trials)
        print(json.dumps({"seconds": time.perf_counter() - began, "accuracy": study.best_value, "steps": steps}))
