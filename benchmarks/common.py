"""Running draws on all cores, calling mgcv, and printing tables."""

import json
import os
import subprocess
import tempfile
import timeit
import warnings
from pathlib import Path

from joblib import Parallel, delayed

HERE = Path(__file__).parent
FIRST_SEED = int(os.environ.get("FIRST_SEED", 100_000))  # the method was developed on seeds below the default


def _quiet(function, arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return function(*arguments)


def run_all(function, argument_lists):
    return Parallel(-1)(delayed(_quiet)(function, arguments) for arguments in argument_lists)


def seeds(count):
    return range(FIRST_SEED, FIRST_SEED + count)


def run_r(script, options, frames, **environment):
    """One parsed line of output for each frame."""
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/{j}.csv" for j in range(len(frames))]
        for frame, file in zip(frames, files):
            frame.to_csv(file, index=False)
        command = ["Rscript", HERE / script, *options, *files]
        done = subprocess.run(command, capture_output=True, text=True, check=True, env=os.environ | environment)
    return [json.loads(line) for line in done.stdout.splitlines()]


def mgcv(samples):
    return run_r("mgcv_peer.R", ["pairs", "bam"], [sample.X.assign(y=sample.y) for sample in samples])


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


def seconds(work, repeats=1):
    """The best of ``repeats`` runs."""
    return min(timeit.repeat(work, number=1, repeat=repeats))
