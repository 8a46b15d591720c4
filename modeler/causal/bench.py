"""Narrows beside PyPI's dagma, on graphs that dagma's own simulator draws. Run by `cargo xtask bench causal`."""

import argparse
import json
import resource
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from dagma import linear, nonlinear, utils
from tqdm import tqdm

linear.tqdm = nonlinear.tqdm = partial(tqdm, disable=True)
torch.set_num_threads(1)


def simulate(method, nodes, rows, seed, noise="gauss"):
    """A random graph with two edges a node, and rows drawn from it."""
    utils.set_random_seed(seed)
    truth = utils.simulate_dag(nodes, 2 * nodes, "ER")
    if method == "mlp":
        return truth != 0, utils.simulate_nonlinear_sem(truth, rows, "mlp")
    return truth != 0, utils.simulate_linear_sem(utils.simulate_parameter(truth), rows, noise)


def standardised(rows):
    return (rows - rows.mean(axis=0)) / rows.std(axis=0)


def peer(method, rows):
    """dagma's graph with its default options, and its CPU seconds."""
    torch.manual_seed(0)
    started = time.process_time()
    if method == "mlp":
        weights = nonlinear.DagmaNonlinear(nonlinear.DagmaMLP([rows.shape[1], 10, 1])).fit(rows.copy())
    else:
        weights = linear.DagmaLinear("l2").fit(rows.copy())
    return weights != 0, time.process_time() - started


def run(command, **options):
    """A program's JSON, and its CPU seconds."""
    spent = lambda: sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    started = spent()
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout
    return json.loads(printed), spent() - started


def our_dagma(method, rows):
    weights, seconds = run([PROGRAMS / "examples/dagma", method], input=json.dumps(rows.tolist()))
    return np.array(weights) != 0, seconds


def command(rows, *options, names=None, file=None):
    """The graph that `narrows causal` finds, its decided edges, its JSON and its CPU seconds."""
    names = names or [f"m{column}" for column in range(rows.shape[1])]
    with tempfile.TemporaryDirectory() as folder:
        if file is None:
            file = Path(folder, "table.csv")
            np.savetxt(file, rows, delimiter=",", header=",".join(names), comments="")
        line = [PROGRAMS / "narrows", "causal", file, "-o", Path(folder, "map"), "--json", *options]
        result, seconds = run(line, stderr=subprocess.DEVNULL)
    found, decided = np.zeros((2, len(names), len(names)), dtype=bool)
    for edge in result["edges"]:
        place = names.index(edge["cause"]), names.index(edge["effect"])
        found[place], decided[place] = True, edge["direction"] == "decided"
    return found, decided, result, seconds


def hamming(truth, found):
    """Pairs whose edge is missing, extra or the wrong way."""
    wrong = truth != found
    return int(np.triu(wrong | wrong.T).sum())


def f1(truth, found):
    return 2 * (truth & found).sum() / (truth.sum() + found.sum())


def skeleton_f1(truth, found):
    return f1(truth | truth.T, found | found.T)


def show(*cells):
    print(f"{cells[0]:<34}" + "".join(f"{cell:>12.3g}" if isinstance(cell, float) else f"{cell:>12}" for cell in cells[1:]), flush=True)


def race(method, length, seeds):
    show(f"{method} DAGMA, {length:,} rows", "dagma SHD", "our SHD", "dagma s", "our s", "ratio")
    for nodes in OPTIONS.nodes:
        totals = np.zeros(4)
        for seed in range(seeds):
            truth, rows = simulate(method, nodes, length, seed)
            (theirs, their_seconds), (ours, our_seconds) = peer(method, rows), our_dagma(method, rows)
            totals += hamming(truth, theirs), hamming(truth, ours), their_seconds, our_seconds
        show(f"  {nodes} nodes, mean of {seeds}", *map(float, totals / seeds), float(totals[2] / totals[3]))


def units():
    """One column of each table is the running total of its metric, and three are noise."""
    show("20 nodes, 2,000 rows, mean of 10", "skeleton F1", "directed F1")
    scores, marks = {}, np.zeros(3)
    for seed in range(10):
        truth, rows = simulate("linear", 20, 2_000, seed)
        random = np.random.default_rng(seed)
        truth, rows = np.pad(truth, (0, 3)), np.hstack([rows, random.normal(size=(len(rows), 3))])
        rescaled = rows * 10 ** random.uniform(-3, 3, rows.shape[1])
        table = rescaled.copy()
        table[:, 0] = np.cumsum(table[:, 0] - table[:, 0].min())
        found, decided, _, _ = command(table)
        marks += found.sum(), decided.sum(), (decided & truth).sum()
        for name, graph in [
            ("dagma, the simulator's units", peer("linear", rows)[0]),
            ("dagma, arbitrary units", peer("linear", rescaled)[0]),
            ("dagma, standardised", peer("linear", standardised(rows))[0]),
            ("our DAGMA, standardised", our_dagma("linear", standardised(rows))[0]),
            ("narrows causal, with the counter", found),
        ]:
            scores.setdefault(name, []).append([skeleton_f1(truth, graph), f1(truth, graph)])
    for name, values in scores.items():
        show(f"  {name}", *map(float, np.mean(values, axis=0)))
    print(f"  Directions decided: {marks[1] / marks[0]:.0%}. Of those, right: {marks[2] / marks[1]:.0%}.")


def large():
    show("117 nodes, 10,000 rows", "edges", "found", "right way", "false", "stability", "CPU s")
    for kind, method in [("linear", "linear"), ("mlp", "linear"), ("mlp", "mlp")]:
        truth, rows = simulate(kind, 117, 10_000, 0)
        found, _, result, seconds = command(rows, "--method", method)
        counts = [truth, truth & (found | found.T), truth & found, found & ~(truth | truth.T)]
        show(f"  {kind} graph, --method {method}", *(int(edges.sum()) for edges in counts), result["stability"], seconds)


def real():
    """Each table NAME_*.csv of the folder is scored against NAME_edges.csv."""
    show("Real tables", "edges", "SHD", "skeleton F1", "directed F1")
    for reference in sorted(OPTIONS.data.glob("*_edges.csv")):
        for file in sorted(set(OPTIONS.data.glob(reference.name.replace("edges", "*"))) - {reference}):
            header = file.read_text().split("\n", 1)[0].split(",")
            names = [name for name in header if name != "timestamp"]
            rows = np.loadtxt(file, delimiter=",", skiprows=1, usecols=[header.index(name) for name in names])
            truth = np.zeros((len(names), len(names)), dtype=bool)
            for cause, effect in np.loadtxt(reference, delimiter=",", skiprows=1, dtype=str):
                truth[names.index(cause), names.index(effect)] = True
            lags = [] if "timestamp" in header else ["--lags", "0"]
            show(f"  {file.name}", int(truth.sum()))
            for name, graph in [
                ("dagma", peer("linear", rows)[0]),
                ("dagma, standardised", peer("linear", standardised(rows))[0]),
                ("narrows causal", command(rows, *lags, names=names, file=file)[0]),
            ]:
                show(f"    {name}", int(graph.sum()), hamming(truth, graph), skeleton_f1(truth, graph), f1(truth, graph))


PARTS = {"linear": lambda: race("linear", 1_000, 5), "units": units, "large": large, "real": real, "mlp": lambda: race("mlp", 500, 1)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="cargo xtask bench causal")
    parser.add_argument("programs", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--nodes", nargs="+", type=int, default=[20, 50, 100], help="for the parts linear and mlp")
    parser.add_argument("--data", type=Path, help="a folder of tables and their reference graphs, for the part real")
    OPTIONS = parser.parse_args()
    PROGRAMS = OPTIONS.programs
    for part in OPTIONS.only:
        if part == "real" and OPTIONS.data is None:
            print("Real tables: NOT RUN, for want of --data DIR")
        else:
            PARTS[part]()
