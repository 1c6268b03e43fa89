"""Makes up data for the small jobs in examples/jobs, and writes it to examples/data or to the folder given."""

import argparse
import gzip
import math
import random
from collections.abc import Iterable, Iterator
from pathlib import Path

SLOTS = ["user", "ad", "word"]
NODES, GROUPS, FEATURES = 600, 4, 40


def write(path: Path, lines: Iterable[str]) -> None:
    text = "".join(f"{line}\n" for line in lines).encode()
    path.write_bytes(gzip.compress(text, mtime=0) if path.suffix == ".gz" else text)


def impressions(count: int, effects: list[float]) -> Iterator[tuple[int, float, list[tuple[str, int]]]]:
    """A click, a price and some ids, each of which has a hidden effect on the odds."""
    for _ in range(count):
        slots = [0, 1, *[2] * random.randrange(4)]
        ids = [(SLOTS[slot], 1000 * slot + int(1000 ** random.random())) for slot in slots]
        price = round(random.random(), 2)
        odds = math.exp(sum(effects[key] for _, key in ids) - price)
        yield int(random.random() < odds / (1 + odds)), price, ids


def write_clicks(folder: Path) -> None:
    effects = [random.gauss(0, 1.5) for _ in range(1000 * len(SLOTS))]
    for split, count in [("train", 40000), ("validation", 4000)]:
        rows = list(impressions(count, effects))
        write(
            folder / f"clicks-{split}.txt.gz",
            (
                " ".join(f"{slot}:{value}" for slot, value in [("click", click), ("price", price), *ids])
                for click, price, ids in rows
            ),
        )
        write(
            folder / f"clicks-{split}.svm",
            (" ".join([str(click), *(f"{key}:1" for _, key in ids)]) for click, _, ids in rows),
        )


def write_graph(folder: Path) -> None:
    """Node n is of the group n % GROUPS, as are most of its neighbours and some of its features."""

    def near(node: int, count: int, chance: float) -> int:
        other = random.randrange(count)
        return other - other % GROUPS + node % GROUPS if random.random() < chance else other

    write(folder / "edges.txt", (f"{node} {near(node, NODES, 0.8)}" for node in range(NODES) for _ in range(4)))
    words = [sorted({near(node, FEATURES, 0.3) + 1 for _ in range(5)}) for node in range(NODES)]
    write(
        folder / "nodes.svm",
        (" ".join([str(node % GROUPS), *(f"{word}:1" for word in own)]) for node, own in enumerate(words)),
    )
    write(folder / "split.txt", (["train", "validation", "test"][3 * node // NODES] for node in range(NODES)))


def write_rankings(folder: Path) -> None:
    """In each query, the right candidate is the one whose features have the highest hidden worth."""
    worth = [random.gauss(0, 1) for _ in range(FEATURES + 1)]

    def lines(queries: int) -> Iterator[str]:
        for query in range(queries):
            candidates = [sorted(random.sample(range(1, FEATURES + 1), 4)) for _ in range(random.randint(2, 6))]
            right = max(candidates, key=lambda features: sum(worth[index] for index in features))
            for features in candidates:
                yield " ".join([str(int(features == right)), f"qid:{query}", *(f"{index}:1" for index in features)])

    write(folder / "rankings-train.svm", lines(4000))
    write(folder / "rankings-validation.svm", lines(500))


def write_parcels(folder: Path) -> None:
    """As a spreadsheet saves it where the decimal mark is a comma."""
    speeds = {"Express": 900, "Standard": 500, "Freight": 300}

    def row(number: int) -> str:
        service, kilos, distance = random.choice(list(speeds)), random.uniform(0, 30), random.randrange(1000)
        arrival = "late" if distance + 3 * kilos > speeds[service] else "on time"
        weighed = f"{kilos:.1f}".replace(".", ",") if random.random() > 0.05 else ""
        return f"P{number};{service};{weighed};{distance};{arrival}\r"

    write(folder / "parcels.csv", ["\ufeffParcel;Service;Kilos;Distance;Arrival\r", *map(row, range(2000))])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent / "data")
    target = parser.parse_args().folder
    target.mkdir(parents=True, exist_ok=True)
    random.seed(0)
    write_clicks(target)
    write_graph(target)
    write_rankings(target)
    write_parcels(target)
