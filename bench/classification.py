"""Cross-validates the default fit beside scikit-learn's logistic regression and random forest.

Five stratified folds, over five fixed shuffles.
"""

import csv
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bench.daemon import Daemon, serve
from bench.figures import Figure
from bench.machine import SHARED

TABLES = {"ionosphere": ("good", 90), "penguins": ("species", 97)}
FOLDS = SHUFFLES = 5
# A forest may give the true class no vote, so the peers are forgiven below this. bnnd is not.
LEAST_PEER_PROBABILITY = 1e-3

Rows = list[dict[str, str]]
Probabilities = NDArray[np.float64]


@dataclass
class Fold:
    train: Rows
    test: Rows
    target: str
    classes: list[str]
    seed: int


def as_csv(rows: Rows) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0])
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def by_bnnd(daemon: Daemon, fold: Fold) -> Probabilities:
    fit = daemon.fit(daemon.upload(as_csv(fold.train)), target=fold.target, seed=fold.seed).fit
    predicted = daemon.post(f"/v1/fits/{fit}/predict", as_csv(fold.test))["targets"][fold.target]
    assert list(map(str, predicted["classes"])) == fold.classes
    return np.array(predicted["probability"])


def features(rows: Rows, target: str) -> list[dict[str, float | str]]:
    def value(text: str) -> float | str:
        try:
            return float(text.replace("NA", "nan"))
        except ValueError:
            return text

    return [{name: value(text) for name, text in row.items() if name != target} for row in rows]


def by_peer(classifier: Any, fold: Fold) -> Probabilities:
    """With categories one-hot, gaps filled by the mean, and every column standardised."""
    steps = make_pipeline(
        DictVectorizer(sparse=False), SimpleImputer(), StandardScaler(), classifier
    )
    steps.fit(features(fold.train, fold.target), [row[fold.target] for row in fold.train])
    probability: Probabilities = steps.predict_proba(features(fold.test, fold.target))
    return np.maximum(probability, LEAST_PEER_PROBABILITY)


Method = Callable[[Fold], Probabilities]
PEERS: dict[str, Method] = {
    "logistic regression": lambda fold: by_peer(LogisticRegression(max_iter=1000), fold),
    "random forest": lambda fold: by_peer(RandomForestClassifier(random_state=fold.seed), fold),
}


def cross_validate(rows: Rows, target: str, shuffle: int, method: Method) -> tuple[float, float]:
    """The accuracy and the mean log-likelihood, each row being held out once."""
    classes, seen = np.unique([row[target] for row in rows], return_inverse=True)
    probability = np.zeros((len(rows), len(classes)))
    splits = StratifiedKFold(FOLDS, shuffle=True, random_state=shuffle).split(rows, seen)
    for train, test in splits:
        fold = Fold(
            [rows[i] for i in train], [rows[i] for i in test], target, list(classes), shuffle
        )
        probability[test] = method(fold)
    of_seen = probability[np.arange(len(rows)), seen]
    return float(np.mean(probability.argmax(axis=1) == seen)), float(np.log(of_seen).mean())


def mean_scores(rows: Rows, target: str, method: Method) -> tuple[float, float]:
    accuracy, score = np.mean(
        [cross_validate(rows, target, s, method) for s in range(SHUFFLES)], axis=0
    )
    return 100 * accuracy, score


def classification() -> Iterator[Figure]:
    for table, (target, least_accuracy) in TABLES.items():
        with (SHARED / f"data/{table}.csv").open(newline="") as file:
            rows = list(csv.DictReader(file))
        with serve(cores=2) as daemon:
            accuracy, score = mean_scores(rows, target, partial(by_bnnd, daemon))
        peers = {name: mean_scores(rows, target, method) for name, method in PEERS.items()}
        theirs = ", ".join(f"{name} {found[0]:.1f}%" for name, found in peers.items())
        yield Figure(f"{table}: accuracy", accuracy, "%", least_accuracy, theirs=theirs)
        theirs = ", ".join(f"{name} {found[1]:.3f}" for name, found in peers.items())
        best = max(found[1] for found in peers.values())
        yield Figure(f"{table}: log-likelihood", score, "", best, theirs=theirs)
