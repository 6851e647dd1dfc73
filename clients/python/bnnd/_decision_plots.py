"""Plots of an explanation and of an effect, from the frames that a fit gives."""

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes

_MOST_BARS = 12


def _name_of(target: str, label: Any) -> str:
    return target if label is None else f"probability that {target} is {label}"


def explanation(frame: pd.DataFrame, row: int, values: Mapping[Any, Any], ax: Axes | None) -> Axes:
    """Of several targets it shows the first, and of several classes the row's likeliest."""
    target, labels = next(iter(frame.attrs["outcomes"].items()))
    own = frame.iloc[row]
    suffix = max(labels, key=lambda suffix: own[f"{target}_mean{suffix}"])

    def by_feature(quantity: str) -> "pd.Series[float]":
        features = frame.attrs["features"]
        return pd.Series({name: own[f"{target}_{quantity}_{name}{suffix}"] for name in features})

    contributions, sds = by_feature("contributions"), by_feature("contributions_sd")
    shown = contributions.abs().nlargest(_MOST_BARS).index
    names = [f"{name} = {_short(values[name])}" if name in values else name for name in shown]
    lengths, errors = list(contributions[shown]), list(sds[shown])
    if len(rest := contributions.drop(shown)):
        names.append(f"the other {len(rest)}")
        lengths.append(rest.sum())
        errors.append(0)

    ax = ax or plt.subplots(layout="constrained")[1]
    colours = ["C0" if length >= 0 else "C1" for length in lengths]
    ax.barh(range(len(names)), lengths, xerr=errors, color=colours, ecolor="0.25")
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.axvline(0, color="0.5", linewidth=1)
    ax.invert_yaxis()

    mean, baseline = own[f"{target}_mean{suffix}"], own[f"{target}_baseline{suffix}"]
    title = f"{_name_of(target, labels[suffix])}: {mean:.4g}, from a baseline of {baseline:.4g}"
    ax.set_title(title, parse_math=False)
    ax.set_xlabel("contribution, with its sd")
    return ax


def _short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")


def effect(frame: pd.DataFrame, is_category: bool, ax: Axes | None) -> Axes:
    """Of several targets it shows the first."""
    target, labels = next(iter(frame.attrs["outcomes"].items()))
    ax = ax or plt.subplots(layout="constrained")[1]
    places = range(len(frame)) if is_category else frame.index

    for index, (suffix, label) in enumerate(labels.items()):
        mean, lower, upper = (
            frame[f"{target}_{key}{suffix}"] for key in ("mean", "lower", "upper")
        )
        colour = f"C{index}"
        ax.plot(places, mean, "o" if is_category else "-", color=colour, label=str(label))
        band = ax.vlines if is_category else ax.fill_between
        band(places, lower, upper, color=colour, alpha=0.3, linewidth=6 if is_category else 0)

    if is_category:
        ax.set_xticks(places, [str(level) for level in frame.index], parse_math=False)
        ax.tick_params("x", labelrotation=90 if len(frame) > 6 else 0)
    if isinstance(frame.index, pd.DatetimeIndex):
        ax.tick_params("x", labelrotation=30)
    if len(labels) > 1:
        ax.legend(frameon=False, title=target)
    ax.set_xlabel(str(frame.index.name), parse_math=False)
    ax.set_ylabel(
        "probability" if len(labels) > 1 else _name_of(target, labels[""]), parse_math=False
    )
    ax.set_title(f"The average prediction, with its {100 * frame.attrs['level']:g}% band")
    return ax
