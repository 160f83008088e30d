"""Origins on PyTorch's own operator samples. Usage: python benchmarks/torch_origins.py [SAMPLES [SEED]]"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))


def main(samples_each: int = 3, seed: int = 0) -> None:
    from operator_origins import measure

    counts = measure(samples_each, seed)
    axes = sum(count.total() for count in counts.values())
    for verdict, count in counts.items():
        print(
            f"{verdict}: {count.total()} of {axes} axes ({count.total() / axes:.1%}), {len(count)} operators"
        )
        if verdict != "followed":
            print("   ", ", ".join(f"{name} {number}" for name, number in count.most_common()))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
