"""Logistic regression on a handful of inputs. A fit is their weights, then the intercept."""

import numpy as np

from kgcore.ragged import Array

RIDGE = 1.0


def log_odds(fit: Array, x: Array) -> Array:
    return x @ fit[:-1] + fit[-1]


def sigmoid(values: Array) -> Array:
    return np.exp(-np.logaddexp(0, -values))


def fit_logistic(x: Array, y: Array) -> Array:
    """True and false count equally, whatever their numbers."""
    mean, spread = x.mean(0), x.std(0) + 1e-9
    inputs = np.column_stack([(x - mean) / spread, np.ones(len(x))])
    share, weights = np.where(y, 0.5 / y.mean(), 0.5 / (1 - y.mean())), np.zeros(inputs.shape[1])
    for _ in range(25):  # Newton's method
        p = sigmoid(inputs @ weights)
        curvature = (inputs.T * (share * p * (1 - p))) @ inputs + RIDGE * np.eye(len(weights))
        weights -= np.linalg.solve(curvature, inputs.T @ (share * (p - y)) + RIDGE * weights)
    slopes = weights[:-1] / spread
    return np.append(slopes, weights[-1] - slopes @ mean)


def fit_rising(x: Array, y: Array) -> Array:
    """`fit_logistic`, without the inputs that would get a negative weight.

    The ranker and the model agree so closely that a free fit plays one against the other, and then takes a triple
    that the model finds absurd for a certain one.
    """
    used = np.ones(x.shape[1])
    while True:
        fit = fit_logistic(x * used, y)
        if (effects := fit[:-1] * x.std(0) * used).min() >= 0:
            return fit
        used[effects.argmin()] = 0
