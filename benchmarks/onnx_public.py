"""Check other projects' test models, and compare with what onnxruntime did with each.

    python benchmarks/onnx_public.py FOLDER [--part tuning|held-out] [--list]

FOLDER holds the models and `verdicts.json`, with a row per model: `file`, `message`, and `onnxruntime`, which
is "runs" or says how it was refused. A hash of the name holds out every third model, so that rules can be
written against the rest. It exits with 1 on an error for a model that runs, or below the target.
"""

import argparse
import hashlib
import json
import sys
from collections import Counter
from pathlib import Path

from anftrace import InputError
from anftrace.engines import onnx as engine

TARGET = 0.97
FLAGGED = ("error", "warning", "unreadable")


def part_of(name: str) -> str:
    return "tuning" if int(hashlib.sha256(name.encode()).hexdigest(), 16) % 3 else "held-out"


def finding(path: Path) -> tuple[str, str]:
    """The worst that we say of a model, and its words."""
    try:
        report = engine.check(path)
    except InputError as error:
        return "unreadable", str(error)
    for severity in ("error", "warning"):
        for diagnostic in report.diagnostics:
            if diagnostic.severity == severity:
                return severity, f"{diagnostic.code}: {diagnostic.message}"
    return report.verdict, ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--part", choices=["tuning", "held-out"], help="check only these models")
    parser.add_argument("--list", action="store_true", help="name each model on which we disagree")
    arguments = parser.parse_args()
    counts: dict[str, Counter[str]] = {}
    for row in json.loads((arguments.folder / "verdicts.json").read_text()):
        if arguments.part in (None, part_of(row["file"])):
            theirs, (ours, words) = row["onnxruntime"], finding(arguments.folder / row["file"])
            counts.setdefault(theirs, Counter())[ours] += 1
            disagrees = ours in ("error", "unreadable") if theirs == "runs" else ours not in FLAGGED
            if arguments.list and disagrees:
                print(f"{row['file']}: {theirs}, but {ours}: {words or row['message'].strip()}")
    for theirs, ours_by_kind in counts.items():
        print(f"{theirs}: {dict(ours_by_kind.most_common())}")
    running = counts.pop("runs", Counter())
    refused = sum(counts.values(), Counter())
    found, wrong = sum(refused[kind] for kind in FLAGGED), running["error"] + running["unreadable"]
    share = found / refused.total() if refused else 1
    print(f"refusals with an error or a warning: {found} of {refused.total()} ({share:.1%})")
    print(f"running models with an error: {wrong} of {running.total()}")
    return int(wrong > 0 or share < TARGET)


if __name__ == "__main__":
    sys.exit(main())
