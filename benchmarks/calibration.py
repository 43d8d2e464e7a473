"""Accuracy and calibration error of `score` on CoDEx-S's true and false test triples."""

import argparse
from pathlib import Path

import numpy as np

import kgtrain
from measure import header, row

BINS = 10


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="trained on codex-s")
    parser.add_argument("data", type=Path, help="the codex-s folder, with its *_negatives.txt files")
    options = parser.parse_args()
    run, data = kgtrain.Run(options.run), options.data
    header("Calibrated against", "Accuracy at 0.5", "Expected calibration error")
    for label, negatives in [
        ("swapped ends (default)", None),
        ("`--negatives valid_negatives.txt`", data / "valid_negatives.txt"),
    ]:
        true, false = (
            kgtrain.score(run, data / name, negatives=negatives)["probability"].to_numpy()
            for name in ("test.txt", "test_negatives.txt")
        )
        probability, truth = np.concatenate([true, false]), np.arange(len(true) + len(false)) < len(true)
        gaps = np.bincount(np.minimum(probability * BINS, BINS - 1).astype(int), probability - truth)
        row(label, f"{((probability > 0.5) == truth).mean():.3f}", f"{np.abs(gaps).sum() / len(truth):.3f}")


if __name__ == "__main__":
    main()
