"""A whole training script under `anftrace run`, beside `python`. Usage: python benchmarks/run_cost.py"""

import subprocess
import sys
import tempfile
from pathlib import Path

ROUNDS = 5
SCRIPT = """
import time, torch
torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(20, 64), torch.nn.ReLU(), torch.nn.Linear(64, 5))
optimizer, rows, labels = torch.optim.Adam(model.parameters()), torch.randn(32, 20), torch.randint(5, (32,))
started = time.process_time()
for _ in range(2000):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(rows), labels).backward()
    optimizer.step()
print(time.process_time() - started)
"""
COMMANDS = {
    "python": [],
    "run --after": ["-m", "anftrace", "run", "--after"],
    "run": ["-m", "anftrace", "run"],
}


def main() -> None:
    best = dict.fromkeys(COMMANDS, float("inf"))
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "train.py")).write_text(SCRIPT)
        for _ in range(ROUNDS):
            for name, words in COMMANDS.items():
                best[name] = min(best[name], float(subprocess.check_output([sys.executable, *words, script])))
    for name, seconds in best.items():
        print(f"{name}: {seconds:.2f} s in the loop, {seconds / best['python']:.2f} times")


if __name__ == "__main__":
    main()
