"""PPO against one written in PyTorch, through onnxruntime, and on processes."""

import json
import os
import socket
import subprocess

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.torch import load_file
from support import BUILD, Background, troupe, wait_until
from torch.distributions import Categorical, Normal

HOST = BUILD / "bin/ppo_host"
# As in tests/support/mazes.hpp.
ROLLOUT, ENVIRONMENTS, PASSES, SEQUENCE = 32, 4, 2, 4
RATE, ENTROPY, DISCOUNT, LAMBDA, CLIP, TARGET_KL = 0.02, 0.02, 0.99, 0.95, 0.2, 0.002


def weights_after(folder, step):
    return {name.removeprefix("policy."): x.double() for name, x in load_file(folder / f"{step}.safetensors").items()}


def network(weights, prefix, row, state):
    """The outputs for one observation, and the next state."""
    x = (torch.tensor(row["seen"]) - weights["observations.mean"]) / weights["observations.deviation"]
    features = torch.tanh(weights[f"{prefix}0.weight"] @ x.clamp(-10, 10) + weights[f"{prefix}0.bias"])
    outputs = weights[f"{prefix}2.weight"] @ features + weights[f"{prefix}2.bias"]
    if f"{prefix}memory.bias" not in weights:
        return outputs, None
    own = {name: weights[f"{prefix}memory.{name}"] for name in ["weight_ih", "weight_hh", "bias", "weight_out"]}
    state = state or [torch.zeros(1, own["weight_hh"].shape[1], dtype=torch.double)] * 2
    state = torch.lstm_cell(features[None], state, own["weight_ih"], own["weight_hh"], own["bias"], 0 * own["bias"])
    return outputs + own["weight_out"] @ state[0][0], state


def likelihood(weights, outputs, row):
    """The log probability of the row's action, and the entropy."""
    logits = outputs[:5].masked_fill(~torch.tensor(row["allowed"]), -1e30)
    parts = [Categorical(logits=logits[:3]), Categorical(logits=logits[3:])]
    parts.append(Normal(outputs[5], weights["log_deviation"][0].exp()))
    taken = [*row["choices"], (row["number"] - 1) / 3]
    return sum(part.log_prob(torch.tensor(x)) for part, x in zip(parts, taken)), sum(part.entropy() for part in parts)


def rows_of(moves):
    """A row for each move, and one more for what an episode that was cut off saw last."""
    for move in moves:
        yield dict(move)
        if move["cut_off"] and not move["ended"]:
            yield {"seen": move["next"], "is_last": True}


def add_moments(weights, name, rows, most_earlier):
    mean, deviation, count = (weights[f"{name}.{part}"] for part in ["mean", "deviation", "count"])
    share = len(rows) / (len(rows) + min(count.item(), most_earlier))
    shift = rows.mean(0) - mean
    variance = (1 - share) * deviation**2 + share * rows.var(0, unbiased=False) + share * (1 - share) * shift**2
    weights |= {
        f"{name}.mean": mean + share * shift,
        f"{name}.deviation": variance.sqrt(),
        f"{name}.count": count + len(rows),
    }


class Reference:
    """Each update has all of the rollout, so the order of the moves does not matter."""

    def __init__(self, weights):
        self.weights = weights
        trained = [name for name in weights if not name.startswith(("observations", "returns"))]
        self.parameters = {
            prefix: [weights[name].requires_grad_() for name in trained if name.startswith("critic.") == bool(prefix)]
            for prefix in ["", "critic."]
        }
        self.optimizers = {prefix: torch.optim.Adam(own, RATE, eps=1e-5) for prefix, own in self.parameters.items()}
        self.states = {}
        self.ratios = []

    def unroll(self, agent, rows):
        """Notes each row's value, and the states before it."""
        weights = self.weights
        states, position = self.states.get(agent, {}), 0
        for row in rows:
            row["states"], row["begins_sequence"] = dict(states), position % SEQUENCE == 0
            outputs, states[""] = network(weights, "", row, states.get(""))
            value, states["critic."] = network(weights, "critic.", row, states.get("critic."))
            row["value"] = (value * weights["returns.deviation"] + weights["returns.mean"]).item()
            if "choices" in row:
                row["now"] = likelihood(weights, outputs, row)[0]
                row["importance"] = min(1, (row["now"] - row.get("then", row["now"])).exp().item())
            position += 1
            if row.get("ended") or row.get("is_last"):
                states, position = {}, 0
        self.states[agent] = {} if rows[-1].get("ended") or rows[-1].get("is_last") else rows[-1]["states"]

    def estimate(self, rows):
        """Returns the rows that are learnt from."""
        for row, after in reversed(list(zip(rows, [*rows[1:], None]))):
            if "choices" in row and (row["ended"] or after):
                future = 0 if row["ended"] else after["value"] + LAMBDA * after.get("gain", 0)
                row["advantage"] = row["reward"] + DISCOUNT * future - row["value"]
                row["gain"] = row["importance"] * row["advantage"]
        return [row for row in rows if "advantage" in row]

    def normalize(self, all_rows, learnt):
        weights = self.weights
        mean, deviation, count = (weights[f"returns.{part}"] for part in ["mean", "deviation", "count"])
        add_moments(weights, "returns", torch.tensor([[row["value"] + row["gain"]] for row in learnt]), 9 * len(learnt))
        if count > 0:
            for name in {"critic.2.weight", "critic.2.bias", "critic.memory.weight_out"} & set(weights):
                weights[name] *= deviation / weights["returns.deviation"]
            weights["critic.2.bias"] += (mean - weights["returns.mean"]) / weights["returns.deviation"]
        add_moments(weights, "observations", torch.tensor([row["seen"] for row in all_rows]).double(), np.inf)

    def loss(self, prefix, row, outputs, advantage):
        if prefix:
            target = (row["value"] + row["gain"] - self.weights["returns.mean"]) / self.weights["returns.deviation"]
            return (outputs - target) ** 2 / 2
        log_probability, entropy = likelihood(self.weights, outputs, row)
        ratio = (log_probability - row["now"]).exp()
        self.ratios.append(ratio.item())
        gain = torch.min(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
        return -row["importance"] * gain - ENTROPY * entropy

    def step(self, rows_by_agent):
        with torch.no_grad():
            if self.weights["returns.count"] == 0:
                moves = [row for rows in rows_by_agent for row in rows if "choices" in row]
                reward, ended = (np.mean([move[key] for move in moves]) for key in ["reward", "ended"])
                self.weights["returns.mean"] += reward / (1 - DISCOUNT * (1 - ended))
            for agent, rows in enumerate(rows_by_agent):
                self.unroll(agent, rows)
            learnt = [row for rows in rows_by_agent for row in self.estimate(rows)]
            self.normalize([row for rows in rows_by_agent for row in rows], learnt)
        advantages = torch.tensor([row["advantage"] for row in learnt])
        advantages = (advantages - advantages.mean()) / advantages.std(unbiased=False)
        for prefix, optimizer in PASSES * list(self.optimizers.items()):
            total, state = 0, None
            for row, advantage in zip(learnt, advantages):
                before = row["states"].get(prefix) if row["begins_sequence"] else state
                outputs, state = network(self.weights, prefix, row, before)
                total = total + self.loss(prefix, row, outputs, advantage) / len(learnt)
            optimizer.zero_grad()
            total.backward()
            torch.nn.utils.clip_grad_norm_(self.parameters[prefix], 0.5)
            optimizer.step()
        last = np.array(self.ratios[-len(learnt) :])
        divergence, actor = np.mean(last - 1 - np.log(last)), self.optimizers[""].param_groups[0]
        actor["lr"] = min(actor["lr"] * 1.5 ** (int(divergence < TARGET_KL / 2) - int(divergence > TARGET_KL)), RATE)


def moves_of(mode, memory, folder):
    printed = subprocess.run([HOST, mode, str(memory), folder], check=True, stdout=subprocess.PIPE).stdout
    moves = [json.loads(line) for line in printed.splitlines()]
    assert any(move["ended"] for move in moves)
    assert any(move["cut_off"] and not move["ended"] for move in moves)
    return moves


def expect_same(reference, folder, step):
    for name, found in weights_after(folder, step).items():
        torch.testing.assert_close(found, reference.weights[name].detach(), rtol=1e-4, atol=1e-4, msg=f"{step} {name}")


@pytest.mark.parametrize("memory", [0, 5])
def test_steps_match_pytorch(tmp_path, memory):
    moves = moves_of("moves", memory, tmp_path)
    reference = Reference(weights_after(tmp_path, 0))
    for step in range(3):
        rollout = []
        for agent in range(ENVIRONMENTS):
            own = [move for move in moves if move["agent"] == agent][step * ROLLOUT // ENVIRONMENTS :]
            own, later = own[: ROLLOUT // ENVIRONMENTS], own[ROLLOUT // ENVIRONMENTS :]
            goes_on = not own[-1]["ended"] and not own[-1]["cut_off"]
            rollout.append([*rows_of(own), {"seen": own[-1]["next"] if goes_on else later[0]["seen"]}])
        reference.step(rollout)
        expect_same(reference, tmp_path, step + 1)
    assert max(abs(ratio - 1) for ratio in reference.ratios) > CLIP
    assert reference.optimizers[""].param_groups[0]["lr"] < RATE


@pytest.mark.parametrize("memory", [0, 5])
def test_a_streams_old_moves_are_corrected_as_in_pytorch(tmp_path, memory):
    rows = list(rows_of(moves_of("stream", memory, tmp_path)))
    first, state = weights_after(tmp_path, 0), None
    for row in rows:
        outputs, state = network(first, "", row, state)
        if "choices" in row:
            row["then"] = likelihood(first, outputs, row)[0]
        if row.get("ended") or row.get("is_last"):
            state = None
    reference, waiting = Reference(weights_after(tmp_path, 0)), []
    for step in range(3):
        own = waiting + rows[step * ROLLOUT : (step + 1) * ROLLOUT]
        reference.step([own])
        expect_same(reference, tmp_path, step + 1)
        waiting = [own[-1]] if "choices" in own[-1] and not own[-1]["ended"] else []
    assert min(row.get("importance", 1) for row in rows) < 0.7


@pytest.mark.parametrize("memory", [0, 5])
def test_an_exported_policy_has_its_normalization(tmp_path, memory):
    moves = moves_of("moves", memory, tmp_path)
    troupe("export", "--weights", tmp_path / "model.safetensors", "--out", tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    weights = weights_after(tmp_path, "model")
    given, states = ({"state": np.zeros((2, 4 * memory), np.float32)} if memory else {}), {}
    for move in [*moves[:6], {"seen": [1e4, -1e4, 1e4]}]:
        given["observation"] = np.array([[0, 0, 0], move["seen"]], np.float32)
        action, value, *state = session.run(["action", "value", "next_state"][: 2 + bool(memory)], given)
        given |= dict(zip(["state"], state))
        outputs, states[""] = network(weights, "", move, states.get(""))
        standardized, states["critic."] = network(weights, "critic.", move, states.get("critic."))
        np.testing.assert_allclose(action[1], [*outputs[:5], 1 + 3 * outputs[5].clamp(-1, 1)], atol=1e-4)
        np.testing.assert_allclose(
            value[1], standardized * weights["returns.deviation"] + weights["returns.mean"], atol=1e-3
        )


@pytest.mark.parametrize("killed", [0, 2])
def test_three_processes_with_one_killed_end_as_one_trainer_does(tmp_path, killed):
    (tmp_path / "calm").mkdir()
    subprocess.run([HOST, "cluster", "5", tmp_path / "calm"], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        launch = {"TROUPE_COORDINATOR": f"127.0.0.1:{probe.getsockname()[1]}", "TROUPE_NODES": "3"}
    nodes = [
        Background(
            [HOST, "cluster", "5", tmp_path],
            env=os.environ | launch | {"TROUPE_RANK": str(rank)},
            start_new_session=True,
        )
        for rank in range(3)
    ]
    try:
        wait_until((tmp_path / "10.safetensors").exists)
        nodes[killed].kill()
        assert not (tmp_path / "model.safetensors").exists()
        survivors = [node for node in nodes if node is not nodes[killed]]
        assert [node.wait() for node in survivors] == [0, 0]
        assert "nodes: 3" in "".join(node.said_so_far() for node in survivors)
    finally:
        for node in nodes:
            node.end()
    assert (tmp_path / "model.safetensors").read_bytes() == (tmp_path / "calm/model.safetensors").read_bytes()
