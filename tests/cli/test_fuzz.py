"""Whatever is done to a file, we give a report or one line. Raise FUZZ_ROUNDS for a longer hunt."""

import os
import random
import re
from pathlib import Path

import pytest
from expectations import CASES, ROOT, assert_fits_the_schema
from hypothesis import given
from hypothesis import strategies as st
from onnx_text import model

from anftrace import InputError, Value
from anftrace.checking.specs import read_specs
from anftrace.telemetry import read_descriptors

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "60"))
TOKEN = re.compile(rb"\w+|.", re.DOTALL)
NUMBERS = [b"0", b"1", b"-1", b"-2", b"7", b"4294967296", b"9223372036854775807", b"9" * 30, b"1.5"]
SEEDS = {
    "onnx text": (sorted((CASES / "onnx").glob("*.onnxtxt")), ["check", "{}"]),
    "onnx": ([ROOT / "samples/unet.onnx"], ["check", "{}", "--input", "[1,3,65,64]"]),
    "python": ([ROOT / "samples/mlp.py"], ["check", "{}:model", *["--input", "[4,5]"] * 3]),
    "dump": (sorted((CASES / "mindspore").glob("**/*.ir")), ["show", "{}"]),
    "report": (sorted((ROOT / "tests/release/v1").glob("*.json")), ["show", "{}"]),
}


def mutant(content, rng, *, is_binary):
    """Like is swapped for like, so that most mutants get past the parser."""
    if is_binary:
        changed = bytearray(content)
        for _ in range(rng.randint(1, 40)):
            place = rng.choice(
                [rng.randrange(len(content)), max(content.find(b"\x08", rng.randrange(len(content))), 0)]
            )
            changed[(place + 1) % len(content)] = rng.choice([0, 1, 2, 3, 127, 255])
            if rng.random() < 0.5:
                break
        return bytes(changed)
    tokens = TOKEN.findall(content)
    numbers = [i for i, token in enumerate(tokens) if token.isdigit()]
    words = [i for i, token in enumerate(tokens) if token[:1].isalpha()]
    for _ in range(rng.randint(1, 3)):
        if (kind := rng.random()) < 0.4 and numbers:
            tokens[rng.choice(numbers)] = rng.choice(NUMBERS)
        elif kind < 0.85:
            tokens[rng.choice(words)] = tokens[rng.choice(words)]
        else:
            tokens[rng.randrange(len(tokens))] = rng.choice([b"", b"\0", b"\xff", rng.choice(tokens) * 2])
    return b"".join(tokens)


@pytest.mark.parametrize("kind", SEEDS)
def test_a_damaged_file_gives_a_report_or_one_line(run, kind):
    files, command = SEEDS[kind]
    statuses = set()
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        file = rng.choice(files)
        Path(file.name).write_bytes(mutant(file.read_bytes(), rng, is_binary=kind == "onnx"))
        status, text = run(*(word.format(file.name) for word in command), "-or.json", "-or.ir", "-or.dot")
        assert text.replace("\n", "").isprintable(), seed
        if status != 2:
            assert_fits_the_schema(Path("r.json").read_text())
            assert run("show", "r.json") == (status, text), seed
        statuses.add(status)
    assert 1 in statuses


@pytest.mark.parametrize("field", ["ir_version: 10", '"" : 18'])
def test_a_version_beyond_32_bits(run, field):
    text = (CASES / "onnx/gemm_flatten.onnxtxt").read_text()
    Path("m.onnxtxt").write_text(text.replace(field, f"{field[:-2]}{2**32}"))
    assert run("check", "m.onnxtxt") == (
        2,
        f"anftrace: m.onnxtxt is damaged: {2**32} is no version of ONNX\n",
    )


def test_a_size_that_outgrows_64_bits(run):
    text = f"g (float[{2**62}] x) => (float[?] z) {{ y = Concat<axis = 0>(x, x) z = Unique(y) }}"
    Path("m.onnx").write_bytes(model(text).SerializeToString())
    assert run("check", "m.onnx")[0] == 0


@pytest.mark.parametrize("command", ["check", "draw"])
@pytest.mark.parametrize(("size", "status"), [(3, 0), (4, 1)])
def test_names_that_are_not_utf8(run, command, size, status):
    text = f"g (float[3] AA, float[{size}] w) => (float[3] y) {{ BB = Cast<to = 1>(AA) [CC] y = Add(BB, w) }}"
    content = model(text).SerializeToString()
    for name, word in zip((b"AA", b"BB", b"CC"), "入中加"):
        content = content.replace(name, word.encode("gbk"))
    Path("m.onnx").write_bytes(content)
    found, report = run(command, "m.onnx", "-o", "m.json", "-o", "m.dot")
    assert (found, "3 vs 4" in report) == (status, bool(status))


@given(
    st.lists(st.sampled_from([*"x=:,[]()?-.1 '×N\n²", "f32", "seq", "9" * 5000]), max_size=12).map("".join)
)
def test_any_spec_is_read_or_refused(spec):
    try:
        [(_, value)] = read_specs([spec])
    except InputError as error:
        assert "write it like" in str(error)
    else:
        assert Value.parse(str(value)) == value


@pytest.mark.parametrize(
    ("kind", "line"),
    [
        ("task_desc_info", b"Add-op1 2 17 3\n"),
        ("nonsink", b"Add-op1 3_17 3_18\n"),
        (
            "graph_desc_info",
            b'op_name:a op_type:Add input_id:0 input_format:F input_data_type:40 input_shape:"2,3"\n',
        ),
    ],
)
def test_a_damaged_descriptor_is_refused_or_written_back_as_it_is(kind, line):
    path = Path(f"Framework.host.vm.{kind}.0.slice_0")
    for seed in range(ROUNDS):
        path.write_bytes(content := mutant(line, random.Random(seed), is_binary=False))
        try:
            written = "\n".join(map(str, read_descriptors(path)))
        except InputError as error:
            assert re.search(r"line \d is malformed", str(error))
        else:
            assert written.encode(errors="surrogateescape").split() == content.split()
