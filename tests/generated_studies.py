"""Run directories with generated scores, for testing reports without training."""

import itertools
import json
import zlib

import numpy as np
import yaml

from deepergcn.results.records import write_record

DEFAULTS = {
    "data": "toy",
    "model": "deepergcn",
    "depth": 7,
    "width": 32,
    "residual": "res+",
    "aggregator": "softmax",
    "msg_norm": "none",
    "optimizer": "adam",
    "optimizer.lr": 0.01,
    "seed": 0,
}
# Text with metacharacters of HTML, Markdown, LaTeX or matplotlib.
SPECIAL_TEXTS = ["<b>&amp;|~~x~~", r"$\frac{$ 5% #1 ^^M", "_own_ `x`", r"\input{x}\\", "[a](b)", "*c*"]


def make_grid(**axes):
    """Every combination. A double underscore stands for the dot in a key."""
    keys = [key.replace("__", ".") for key in axes]
    return [dict(zip(keys, values, strict=True)) for values in itertools.product(*axes.values())]


def add_run(study, settings=(), *, series=False, length=30, **fields):
    """Write a run's directory. status="unfinished" writes no record; `series` adds curves and diagnostics."""
    config = DEFAULTS | dict(settings)
    identity = zlib.crc32(repr((config, fields)).encode())
    directory = study / f"run-{identity:08x}"
    directory.mkdir(parents=True)
    (directory / "config.yaml").write_text(yaml.dump(config, Dumper=yaml.CSafeDumper), encoding="utf-8")
    rng = np.random.default_rng(identity)
    depth = config["depth"]
    decay = {"plain": 0.06, "res": 0.004}.get(config["residual"], 0)
    score = 0.52 + (0.41 - 0.12 / depth) * np.exp(-decay * depth) + rng.normal(0, 0.004 + decay / 4)
    if series:
        _write_series(directory, config, score, decay, length, rng)
    record = {
        "status": "done",
        "config": config,
        "metric": "rocauc",
        "higher_is_better": True,
        "valid": float(score + rng.normal(0.004, 0.002)),
        "test": float(score),
        "best_epoch": length // 2,
        "epochs": length,
        "params": 1200 * depth + 300,
        "train_seconds_per_epoch": 0.01 * depth,
        "peak_memory_mb": 400.0 + 3 * depth,
        "evaluation": "exact",
        "data_fingerprint": "0123456789abcdef",
        "generated_data": True,
    } | fields
    if record["status"] != "unfinished":
        write_record(directory, record)
    return directory


def _write_series(directory, config, score, decay, length, rng):
    progress = 1 - np.exp(-5 * np.arange(length) / length)
    valid = 0.5 + (score - 0.5) * progress + rng.normal(0, 0.005, length)
    rows = [f"{epoch},{1.7 * (1 - v):.5f},{v:.5f},0.01,0.1\n" for epoch, v in enumerate(valid)]
    (directory / "metrics.csv").write_text("epoch,train_loss,valid,lr,seconds\n" + "".join(rows))
    fade = np.exp(-3 * decay * np.arange(config["depth"]) + rng.normal(0, 0.1, config["depth"]))
    layers = {
        "dirichlet_energy": fade**2,
        "neighbour_distance": 0.4 * fade,
        "effective_rank": 1 + 20 * fade,
        "gradient_norm": 0.1 * fade[::-1],
    }
    if config["aggregator"] == "softmax_learned":
        layers["t"] = rng.normal(0.6, 0.3, len(fade))
    if config["msg_norm"] == "learned":
        layers["msg_scale"] = rng.normal(2, 0.5, len(fade))
    layers = {name: values.tolist() for name, values in layers.items()}
    (directory / "diagnostics.json").write_text(json.dumps({"epoch": length // 2, "layers": layers}))
