"""Cross-validates the default fit beside scikit-learn's logistic regression and random forest.

Five stratified folds, over five fixed shuffles. Exits with 1 unless bnnd reaches each table's
accuracy, with a log-likelihood no worse than either peer's.
"""

import argparse
import csv
import io
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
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

ROOT = Path(__file__).resolve().parents[1]
BINARY = Path(os.environ.get("BNND_BINARY", ROOT / "build/bnnd")).resolve()
DATA = Path(os.environ.get("BNND_SHARED", ROOT.parent / "shared")) / "data"
TABLES = {"ionosphere": ("good", 0.90), "penguins": ("species", 0.97)}
FOLDS = 5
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


def write_rows(path: Path, rows: Rows) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def run_bnnd(folder: Path, *arguments: str) -> str:
    done = subprocess.run(
        [BINARY, *arguments], cwd=folder, capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done.stdout


def by_bnnd(fold: Fold) -> Probabilities:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_rows(folder / "train.csv", fold.train)
        write_rows(folder / "test.csv", fold.test)
        (folder / "job.json").write_text(json.dumps({"seed": fold.seed, "validate": False}))
        run_bnnd(
            folder, "fit", "train.csv", "--target", fold.target, "--job", "job.json", "-o", "fit"
        )
        predicted = csv.DictReader(io.StringIO(run_bnnd(folder, "predict", "fit", "test.csv")))
    columns = [f"{fold.target}_probability_{name}" for name in fold.classes]
    return np.array([[float(row[column]) for column in columns] for row in predicted])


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


METHODS: dict[str, Callable[[Fold], Probabilities]] = {
    "bnnd": by_bnnd,
    "logistic regression": lambda fold: by_peer(LogisticRegression(max_iter=1000), fold),
    "random forest": lambda fold: by_peer(RandomForestClassifier(random_state=fold.seed), fold),
}


def cross_validate(rows: Rows, target: str, shuffle: int, method: str) -> tuple[float, float]:
    """The accuracy and the mean log-likelihood, each row being held out once."""
    classes, seen = np.unique([row[target] for row in rows], return_inverse=True)
    probability = np.zeros((len(rows), len(classes)))
    splits = StratifiedKFold(FOLDS, shuffle=True, random_state=shuffle).split(rows, seen)
    for train, test in splits:
        fold = Fold(
            [rows[i] for i in train], [rows[i] for i in test], target, list(classes), shuffle
        )
        probability[test] = METHODS[method](fold)
    of_seen = probability[np.arange(len(rows)), seen]
    return float(np.mean(probability.argmax(axis=1) == seen)), float(np.log(of_seen).mean())


def report(table: str, shuffles: int) -> bool:
    target, least_accuracy = TABLES[table]
    with (DATA / f"{table}.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    means = {}
    for method in METHODS:
        means[method] = np.mean(
            [cross_validate(rows, target, s, method) for s in range(shuffles)], axis=0
        )
        print(
            f"| {table} | {method} | {means[method][0]:.1%} | {means[method][1]:.4f} |", flush=True
        )
    accuracy, log_likelihood = means["bnnd"]
    return bool(accuracy >= least_accuracy and log_likelihood >= max(m[1] for m in means.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--shuffles", type=int, default=5)
    options = parser.parse_args()
    print("| Table | Method | Accuracy | Log-likelihood |\n|---|---|---|---|")
    missed = [table for table in options.tables if not report(table, options.shuffles)]
    if missed:
        sys.exit(f"bnnd misses its goal on {' and '.join(missed)}.")


if __name__ == "__main__":
    main()
