"""The click model on Paddle Fleet's asynchronous parameter server: one server, and one trainer with two threads.

Usage: paddle_ctr.py FOLDER, where torch_sparse.py has written the data. Reading it is left out of the time.
It needs paddlepaddle 3.0.0 and protobuf 4: later CPU packages are built without the parameter server.
"""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import paddle
from paddle.distributed import fleet
from sklearn.metrics import roc_auc_score

SLOTS, WIDTH, BATCH = 26, 8, 512
CLUSTER = {
    "PADDLE_PSERVERS_IP_PORT_LIST": "127.0.0.1:36001",
    "PADDLE_TRAINER_ENDPOINTS": "127.0.0.1:36002",
    "PADDLE_TRAINERS_NUM": "1",
    "PADDLE_TRAINER_ID": "0",
    "PADDLE_PORT": "36001",
    "POD_IP": "127.0.0.1",
    "CPU_NUM": "2",
    "OMP_NUM_THREADS": "1",
    "FLAGS_enable_pir_api": "0",  # the parameter server needs the older kind of program
}


def work(folder: Path) -> None:
    paddle.enable_static()
    fleet.init()
    click = paddle.static.data("click", [None, 1], "int64")
    slots = [paddle.static.data(f"slot{i}", [None, 1], "int64") for i in range(SLOTS)]
    table = paddle.ParamAttr(name="embedding")
    rows = [paddle.static.nn.sparse_embedding(slot, [1 << 30, WIDTH], param_attr=table) for slot in slots]
    hidden = paddle.static.nn.fc(paddle.concat([row.reshape([-1, WIDTH]) for row in rows], 1), 128, activation="relu")
    logit = paddle.static.nn.fc(hidden, 1)
    loss = paddle.nn.functional.binary_cross_entropy_with_logits(logit, click.astype("float32"))
    strategy = fleet.DistributedStrategy()
    strategy.a_sync = True
    fleet.distributed_optimizer(paddle.optimizer.Adam(1e-3), strategy).minimize(loss)
    if fleet.is_server():
        fleet.init_server()
        fleet.run_server()
        return

    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(paddle.static.default_startup_program())
    fleet.init_worker()
    dataset = paddle.distributed.InMemoryDataset()
    dataset.init(batch_size=BATCH, thread_num=2, use_var=[click, *slots], pipe_command="cat")
    lines = (folder / "train.txt").read_text().splitlines(keepends=True)
    # A thread reads whole files.
    for thread in range(2):
        (folder / f"part{thread}").write_text("".join(lines[thread::2]))
    dataset.set_filelist([f"{folder}/part{thread}" for thread in range(2)])
    dataset.load_into_memory()
    start = time.perf_counter()
    executor.train_from_dataset(paddle.static.default_main_program(), dataset)
    seconds = time.perf_counter() - start

    held_out = np.loadtxt(folder / "validation.txt", np.int64)[:, 1::2]
    feed = {column.name: held_out[:, [i]] for i, column in enumerate([click, *slots])}
    (logits,) = executor.run(feed=feed, fetch_list=[logit])
    (folder / "paddle.json").write_text(json.dumps({"seconds": seconds, "auc": roc_auc_score(feed["click"], logits)}))
    fleet.stop_worker()


def is_listening() -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((CLUSTER["POD_IP"], int(CLUSTER["PADDLE_PORT"]))) == 0


def main(folder: Path) -> None:
    def start(role: str) -> subprocess.Popen[bytes]:
        environment = os.environ | CLUSTER | {"TRAINING_ROLE": role}
        return subprocess.Popen([sys.executable, __file__, folder], env=environment, cwd=folder, stdout=sys.stderr)

    server = start("PSERVER")
    try:
        while server.poll() is None and not is_listening():
            time.sleep(0.2)
        if start("TRAINER").wait() != 0:
            raise SystemExit("the trainer failed")
    finally:
        server.kill()
    print((folder / "paddle.json").read_text())


if __name__ == "__main__":
    (work if "TRAINING_ROLE" in os.environ else main)(Path(sys.argv[1]).resolve())
