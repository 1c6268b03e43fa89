"""The command on real GPUs. It needs only the standard library, so that it also runs on an offline machine."""

import os
import re
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

from support import (
    ENDLESS,
    ROOT,
    TROUPE,
    Background,
    address_of,
    model_in,
    result_in,
    sets,
    train,
    troupe,
    wait_for_nodes,
)

FASHION = Path(os.environ.get("TROUPE_FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
DATA = sets(
    *(
        f"data.{split}.{key}={FASHION}/{prefix}-{name}-ubyte.gz"
        for split, prefix in [("train", "train"), ("validation", "t10k")]
        for key, name in [("inputs", "images-idx3"), ("labels", "labels-idx1")]
    )
)
MLP, CNN = (ROOT / "examples" / "jobs" / f"{name}.toml" for name in ["mlp", "cnn"])


def count_cards():
    probe = subprocess.run([TROUPE, "join", "127.0.0.1:1", "--device=cuda:99999"], capture_output=True, text=True)
    seen = re.search(r"this process sees (\d+)", probe.stderr)
    return int(seen[1]) if seen else 0


CARDS = count_cards()


class InScratch(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))


class WithoutGpu(InScratch):
    def test_cuda_is_an_error_and_not_a_fall_back(self):
        hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        done = troupe("train", MLP, "--out", self.scratch / "run", *DATA, "--device=cuda", status=2, env=hidden)
        self.assertRegex(done.stderr, 'cannot use the device "cuda": .*(no NVIDIA driver|no CUDA-capable|without CUDA)')
        self.assertFalse((self.scratch / "run").exists())

    def test_the_cpu_trains_and_says_that_it_keeps_to_float32(self):
        done = troupe("train", MLP, "--out", self.scratch, *DATA, *sets("steps=2", "precision=tf32"))
        self.assertIn("and computes in float32", done.stderr)


@unittest.skipUnless(CARDS, "there is no GPU")
class OnGpu(InScratch):
    def test_the_cnn_learns_in_each_precision(self):
        for precision in ["float32", "tf32", "bf16"]:
            with self.subTest(precision):
                result = train(CNN, self.scratch / precision, *DATA, f"--set=precision={precision}", "--device=cuda:0")
                print(f"cnn in {precision}: {result['validation']}, {result['train_seconds']:.1f} s")
                self.assertGreater(result["validation"]["accuracy"], 0.875)

    def test_two_processes_end_in_the_same_bits_as_one(self):
        for processes in ["1", "2"]:
            options = [*sets("steps=60", "precision=bf16"), "--processes", processes, "--device=cuda"]
            train(CNN, self.scratch / processes, *DATA, *options)
        self.assertEqual(model_in(self.scratch / "1"), model_in(self.scratch / "2"))

    def start_nccl_node(self, number, *arguments, exchange="nccl"):
        """NCCL refuses two ranks on one card of one host, so nodes that must share a card pose as other hosts."""
        posing = {"NCCL_HOSTID": f"host{number}", "NCCL_NET": "Socket"} if CARDS < 3 else {}
        command = [TROUPE, *map(str, arguments), f"--device=cuda:{number % CARDS}", f"--exchange={exchange}"]
        process = Background([*command, "--failure-timeout=3"], env=os.environ | posing | {"NCCL_SOCKET_IFNAME": "lo"})
        self.addCleanup(process.end)
        return process

    def test_nccl_buckets_give_the_sum_that_the_host_does(self):
        # Each of the wide layers fills a bucket, and each node has two portions.
        layers = '[{type="flatten"},' + '{type="linear",out=2100},{type="tanh"},' * 3 + '{type="linear",out=10}]'
        job = [*DATA, *sets("steps=12", "topology.portions=4", "optimizer.type=sgd", "optimizer.lr=0.1")]
        job += sets(f"model.layers={layers}", "listeners.checkpoint=false")
        expected = train(MLP, self.scratch / "host", *job, "--device=cuda:0")["validation"]["loss"]
        for exchange, tolerance in [("nccl", 1e-5), ("nccl-bf16", 5e-3)]:
            out = self.scratch / exchange
            listening = ["--out", out, "--listen=127.0.0.1:0", "--nodes=2"]
            first = self.start_nccl_node(0, "train", MLP, *job, *listening, exchange=exchange)
            second = self.start_nccl_node(1, "join", address_of(first), exchange=exchange)
            self.assertEqual([first.wait(60), second.wait(60)], [0, 0])
            self.assertAlmostEqual(result_in(out)["validation"]["loss"], expected, delta=tolerance)

    def test_nccl_goes_on_when_nodes_die_join_and_freeze(self):
        out = self.scratch
        listening = ["--out", out, "--listen=127.0.0.1:0", "--nodes=3"]
        first = self.start_nccl_node(0, "train", MLP, *DATA, *ENDLESS, "--set=topology.portions=4", *listening)
        address = address_of(first)
        killed, frozen = (self.start_nccl_node(number, "join", address) for number in [1, 2])
        wait_for_nodes(out, 3)
        killed.kill()
        wait_for_nodes(out, 2)
        late = self.start_nccl_node(1, "join", address)
        wait_for_nodes(out, 3)
        frozen.send_signal(signal.SIGSTOP)
        wait_for_nodes(out, 2)
        # The checkpoint at the end would fail if the nodes' weights differed.
        first.send_signal(signal.SIGINT)
        self.assertEqual([first.wait(30), late.wait(30)], [130, 130])
        self.assertGreaterEqual(result_in(out)["repeated_steps"], 2)
        scores = troupe("eval", MLP, *DATA, "--weights", out / "model.safetensors", "--device=cuda:0").stdout
        self.assertRegex(scores, r'"accuracy": ?0\.[5-9]')


if __name__ == "__main__":
    unittest.main()
