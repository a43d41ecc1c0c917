"""Run the fuzz target that the command line names, on a corpus that starts from its seeds."""

import sys
from pathlib import Path

import atheris


def run_named(targets, **setup):
    if len(sys.argv) < 2 or sys.argv[1] not in targets:
        sys.exit(f"name a target: {', '.join(targets)}")
    target, seeds = targets[sys.argv[1]]
    corpus = Path(".fuzz", sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    defaults = ["-max_total_time=180", "-timeout=20", f"-artifact_prefix={corpus}-"]
    atheris.Setup([sys.argv[0], *defaults, *sys.argv[2:], str(corpus)], target, **setup)
    atheris.Fuzz()
