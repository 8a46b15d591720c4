"""The modeler beside scikit-learn and linfa. `cargo xtask bench model [--scale]` runs this."""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

BINARIES = sys.argv[1]
ROWS, FEATURES, BLOBS = 200_000, 11, 8
warnings.simplefilter("ignore")


def planted(rows):
    """The same eight correlated Gaussians at any size, one with 1% of the rows."""
    rng = np.random.default_rng(1)
    centres = rng.normal(0, 2, (BLOBS, FEATURES))
    shapes = np.eye(FEATURES) + rng.normal(0, 0.1, (BLOBS, FEATURES, FEATURES))
    truth = rng.choice(BLOBS, rows, p=[0.01] + [0.99 / (BLOBS - 1)] * (BLOBS - 1))
    values = rng.normal(size=(rows, FEATURES))
    for blob in range(BLOBS):
        values[truth == blob] = centres[blob] + values[truth == blob] @ shapes[blob].T
    return values, truth


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def narrows_model(values, folder):
    """Seconds, peak bytes and labels of the whole command, reading and writing included."""
    pq.write_table(pa.table({f"x{index}": column for index, column in enumerate(values.T)}), f"{folder}/in.parquet")
    # A forked child's peak memory starts at its parent's, so `time` stands between.
    command = ["/usr/bin/time", "-f", "%M", f"{BINARIES}/narrows", "model", f"{folder}/in.parquet", "-o", f"{folder}/out"]
    seconds, done = timed(lambda: subprocess.run(command, check=True, capture_output=True, text=True))
    labels = pq.read_table(f"{folder}/out/labels.parquet", columns=["blob"])["blob"].fill_null(0).to_numpy()
    return seconds, 1024 * int(done.stderr.split()[-1]), labels


def scikit_pass_ns(values):
    """Two fits that differ only in their number of passes."""
    fit = lambda passes: GaussianMixture(BLOBS, max_iter=passes, tol=0, init_params="random_from_data", random_state=0).fit(values)
    best = lambda passes: min(timed(lambda: fit(passes))[0] for _ in range(2))
    return 1e9 * (best(6) - best(1)) / 5 / len(values)


def compare(folder):
    values, truth = planted(ROWS)
    values.tofile(f"{folder}/rows.f64")
    ours = json.loads(subprocess.check_output([f"{BINARIES}/examples/em_pass", f"{folder}/rows.f64", str(FEATURES), str(BLOBS)]))
    peers = {"linfa": ours["linfa_ns"], "scikit-learn f64": scikit_pass_ns(values), "scikit-learn f32": scikit_pass_ns(values.astype("f4"))}
    print(f"One EM pass, {ROWS} rows by {FEATURES}, {BLOBS} blobs, {os.cpu_count()} cores: {ours['narrows_ns']:.0f} ns a row")
    for name, cost in peers.items():
        print(f"  {name}: {cost:.0f} ns a row, {cost / ours['narrows_ns']:.1f} times as long")

    seconds, _, labels = narrows_model(values, folder)
    theirs, fits = timed(lambda: [GaussianMixture(count, random_state=0).fit(values) for count in range(1, 11)])
    best = min(fits, key=lambda fit: fit.bic(values))
    print(f"narrows model: {seconds:.2f} s, {len(set(labels))} blobs, adjusted Rand index {adjusted_rand_score(truth, labels):.4f}")
    print(f"  scikit-learn's ten fits: {theirs:.2f} s, {theirs / seconds:.1f} times as long, {best.n_components} blobs by BIC,", end=" ")
    print(f"adjusted Rand index {adjusted_rand_score(truth, best.predict(values)):.4f}")


def scale(folder):
    for rows in (1_000_000, 10_000_000):
        seconds, peak, labels = narrows_model(planted(rows)[0], folder)
        print(f"{rows} rows: {seconds:.1f} s, {peak / 1e6:.0f} MB, {len(np.unique(labels))} blobs")


with tempfile.TemporaryDirectory() as scratch:
    (scale if "--scale" in sys.argv else compare)(scratch)
