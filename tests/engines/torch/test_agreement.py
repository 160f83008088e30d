"""A seeded slice of the differential benchmark. It runs apart, as PyTorch's samples set global flags."""

import re
import subprocess
import sys
from pathlib import Path

BENCHMARK = Path(__file__).parents[3] / "benchmarks/torch_differential.py"
SUBJECTS = """add lt matmul cat gather index_add softmax topk masked_fill cumsum where tril bmm
    nn.functional.conv2d nn.functional.layer_norm nn.functional.cross_entropy nn.Linear nn.GRU nn.MaxPool2d"""


def test_verdicts_agree_with_real_calls():
    command = [sys.executable, BENCHMARK, "0", "1", *SUBJECTS.split()]
    said = subprocess.run(command, capture_output=True, text=True, check=True, timeout=600).stdout
    counts = {outcome: int(count) for count, outcome in re.findall(r"(?m)^ *(\d+) (.*)$", said)}
    refusals = sum(count for outcome, count in counts.items() if outcome.startswith("refused,"))
    assert counts["refused, error"] >= 0.98 * refusals > 50, said
    assert [outcome for outcome in counts if outcome.startswith("runs")] == ["runs, ok"], said
