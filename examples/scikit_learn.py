"""Fit a scikit-learn pipeline on the device and on NumPy: python scikit_learn.py [SAMPLES]"""

import os
import sys
import time

os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads this when it is imported

import numpy as np
import sklearn
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import clcommons.array as xp


def fit(namespace, features, labels):
    """The accuracy, and the seconds that it took."""
    started = time.perf_counter()
    x, y = namespace.asarray(features), namespace.asarray(labels)
    accuracy = make_pipeline(StandardScaler(), LogisticRegression()).fit(x, y).score(x, y)
    return accuracy, time.perf_counter() - started


if __name__ == "__main__":
    features, labels = make_classification(int((sys.argv[1:] or [500_000])[0]), 64, random_state=0)
    features = features.astype(np.float32)
    with sklearn.config_context(array_api_dispatch=True):
        expected, on_numpy = fit(np, features, labels)
        _, first = fit(xp, features, labels)
        accuracy, again = fit(xp, features, labels)
    print(f"NumPy: {on_numpy:.2f} s. The device: {again:.2f} s, and {first:.2f} s the first time")
    np.testing.assert_allclose(accuracy, expected, atol=0.01)
    print(f"accuracy {accuracy:.3f}; NumPy agrees")
