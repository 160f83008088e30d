"""`check` beside real CPU calls, on PyTorch's own samples and error inputs, and on mutants of the samples.

python benchmarks/torch_differential.py [SEED [SHARE OF THE OPERATORS [NAME ...]]]
"""

import collections
import faulthandler
import json
import os
import random
import sys
import tempfile
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import torch_samples

SECONDS = 20  # for one call


def outcomes(subjects: list[str], seed: int) -> list[list[str]]:
    """Some mutants crash PyTorch, so a child judges them, and another takes over at the next call."""
    found: list[list[str]] = []
    start = [0, 0]
    while True:
        with tempfile.TemporaryFile("w+") as log:
            if (child := os.fork()) == 0:
                for index, subject in list(enumerate(subjects))[start[0] :]:
                    for number, trial in enumerate(torch_samples.trials(subject, seed)):
                        if [index, number] >= start:
                            faulthandler.dump_traceback_later(SECONDS, exit=True)
                            for outcome in torch_samples.judge(trial):
                                print(json.dumps([index, number, *outcome, str(trial)]), file=log, flush=True)
                os._exit(0)
            status = os.waitpid(child, 0)[1]
            log.seek(0)
            lines = [json.loads(line) for line in log]
        # A call's last line says how far it came.
        found += {(index, number): rest for index, number, *rest in lines}.values()
        if status == 0:
            return found
        start = [lines[-1][0], lines[-1][1] + 1]


def main(seed: str = "0", share: str = "1", *names: str) -> None:
    torch.set_num_threads(1)
    subjects = list(torch_samples.SUBJECTS)
    found = outcomes(
        list(names) or random.Random(seed).sample(subjects, int(len(subjects) * float(share))), int(seed)
    )
    for real, verdict, why, trial in sorted(found, key=lambda outcome: (outcome[:2], outcome[3])):
        if (real, verdict) not in (("runs", "ok"), ("refused", "error")):
            print(f"{real}, {verdict}: {trial}: {why}")
    for (real, verdict), count in sorted(collections.Counter((real, v) for real, v, *_ in found).items()):
        print(f"{count:6} {real}, {verdict}")


if __name__ == "__main__":
    main(*sys.argv[1:])
