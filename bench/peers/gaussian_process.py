"""Bayesian optimisation as it is usually done: scikit-learn's Gaussian process with a Matérn 5/2
kernel, a length scale for each feature and learned noise, and expected improvement by L-BFGS."""

import warnings

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.stats import norm
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

Array = NDArray[np.float64]


def by_expected_improvement(x: Array, y: Array, random: np.random.Generator) -> Array:
    """The next point of the unit cube at which to look for a minimum."""
    size, y = x.shape[1], (y - y.mean()) / y.std()
    signal = ConstantKernel(1, (0.01, 100)) * Matern(np.full(size, 0.5), (0.03, 10), nu=2.5)
    process = GaussianProcessRegressor(
        signal + WhiteKernel(0.01, (1e-6, 1)),
        n_restarts_optimizer=1,
        random_state=int(random.integers(2**31)),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        process.fit(x, y)
    best, noise = process.predict(x).min(), process.kernel_.k2.noise_level

    def improvement(points: Array) -> Array:
        mean, sd = process.predict(np.atleast_2d(points), return_std=True)
        sd = np.sqrt(np.maximum(sd**2 - noise, 1e-12))
        z = (best - mean) / sd
        return np.asarray(sd * (z * norm.cdf(z) + norm.pdf(z)))

    def loss_and_slope(point: Array) -> tuple[float, Array]:
        step = 1e-6
        losses = -improvement(np.vstack([point, point + step * np.eye(size)])) / scale
        return losses[0], (losses[1:] - losses[0]) / step

    near = x[y.argmin()] + 0.05 * random.normal(size=(500, size))
    points = np.vstack([random.random((2000, size)), near.clip(0, 1)])
    scores = improvement(points)
    scale = max(scores.max(), 1e-300)
    climbs = [
        minimize(loss_and_slope, start, jac=True, bounds=[(0, 1)] * size, options={"maxiter": 20})
        for start in points[np.argsort(-scores)[:3]]
    ]
    return np.asarray(min(climbs, key=lambda climb: climb.fun).x)[None]
