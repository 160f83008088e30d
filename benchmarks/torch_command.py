"""The time of `anftrace check` on samples/unet.py, against a script that runs the same model once."""

import resource
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RUN = "import sys; sys.path.insert(0, 'samples'); import torch, unet; unet.UNet()(torch.zeros(1, 3, 64, 64))"
COMMANDS = {
    "script": ["-c", RUN],
    "check": ["-m", "anftrace", "check", "samples/unet.py:UNet", "--input", "x=[1,3,64,64]"],
}


def seconds(words: list[str]) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, *words], cwd=ROOT, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


if __name__ == "__main__":
    rounds = [list(map(seconds, COMMANDS.values())) for _ in range(int(sys.argv[1]) if sys.argv[1:] else 5)]
    script, check = map(min, zip(*rounds))
    print(f"script {script:.2f} s, check {check:.2f} s of processor time: {check / script:.2f} times")
