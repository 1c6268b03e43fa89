"""DeepWalk on BlogCatalog in gensim, and the scorer for anyone's embeddings.

The score follows the DeepWalk paper: half the nodes train one-vs-rest logistic regression, and each other node gets as
many labels as it really has.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from gensim.models import Word2Vec
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier

Vector = NDArray[np.float64]
WALKS, LENGTH = 10, 40


def train(folder: Path) -> tuple[dict[str, Vector], float]:
    edges = np.loadtxt(folder / "edges.csv", delimiter=",", dtype=int)
    edges = np.vstack([edges, edges[:, ::-1]])
    edges = edges[edges[:, 0].argsort()]
    degree = np.bincount(edges[:, 0])
    first = degree.cumsum() - degree
    rng = np.random.default_rng(0)
    steps = [np.concatenate([rng.permutation(degree.nonzero()[0]) for _ in range(WALKS)])]
    while len(steps) < LENGTH:
        steps.append(edges[first[steps[-1]] + rng.integers(degree[steps[-1]]), 1])
    walks = np.stack(steps, 1).astype(str).tolist()
    model = Word2Vec(vector_size=128, window=10, negative=5, sg=1, sample=0, min_count=0, workers=2)
    model.build_vocab(walks)
    start = time.perf_counter()
    model.train(walks, total_examples=len(walks), epochs=1)
    return {key: model.wv[key] for key in model.wv.index_to_key}, time.perf_counter() - start


def score(folder: Path, vectors: dict[str, Vector]) -> dict[str, float]:
    pairs = np.loadtxt(folder / "group-edges.csv", delimiter=",", dtype=int)
    labels = np.zeros(pairs.max(0), int)
    labels[pairs[:, 0] - 1, pairs[:, 1] - 1] = 1
    x = np.stack([vectors[str(node + 1)] for node in range(len(labels))])
    known, unknown = np.array_split(np.random.default_rng(0).permutation(len(x)), 2)
    classifier = OneVsRestClassifier(LogisticRegression(max_iter=500)).fit(x[known], labels[known])
    rank = (-classifier.predict_proba(x[unknown])).argsort(1).argsort(1)
    guess = rank < labels[unknown].sum(1, keepdims=True)
    return {f"{kind}_f1": round(f1_score(labels[unknown], guess, average=kind), 4) for kind in ("micro", "macro")}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with edges.csv and group-edges.csv")
    parser.add_argument("--score", type=Path, help="score these embeddings, in word2vec's text, and do not train")
    arguments = parser.parse_args()
    if arguments.score:
        rows = (line.split() for line in arguments.score.read_text().splitlines()[1:])
        print(json.dumps(score(arguments.folder, {row[0]: np.array(row[1:], float) for row in rows})))
    else:
        trained, seconds = train(arguments.folder)
        print(json.dumps({"seconds": seconds, **score(arguments.folder, trained)}))
