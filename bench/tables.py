"""The csv workload: reading a million rows of eight numbers, two categories and a label."""

import random

from harness import SECONDS, TROUPE, Report, Setup, compare, report_of, usage_of

JOB = """
steps = 1
data = { format = "csv", train = "table.csv", label = "label" }
model = { loss = "cross_entropy", layers = [{ type = "linear", out = 2 }] }
"""
PANDAS = """
import json, pandas, sys, time
began = time.perf_counter()
pandas.read_csv(sys.argv[1])
print(json.dumps({"seconds": time.perf_counter() - began}))
"""


def compare_csv(setup: Setup) -> None:
    table, job = setup.scratch / "table.csv", setup.scratch / "table.toml"
    job.write_text(JOB)
    draw = random.Random(0)
    with table.open("w") as file:
        print("a,b,c,d,e,f,g,h,i,j,label", file=file)
        for _ in range(1_000_000):
            numbers = (f"{draw.gauss(0, 100):.4f}" for _ in range(8))
            words = draw.choices(["alpha", "beta", "gamma", "east", "west"], k=2)
            print(*numbers, *words, draw.randrange(2), sep=",", file=file)

    def troupe(_seed: int) -> Report:
        return {"seconds": usage_of(TROUPE, "inspect", job)["whole_seconds"]}

    compare(setup, "csv", troupe, {"pandas": lambda _: report_of(setup.python, "-c", PANDAS, table)}, SECONDS, None, 1)
