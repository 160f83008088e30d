import shutil

import pytest
from expectations import CASES, assert_clean, assert_holds, rows

from anftrace.engines import onnx


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = shutil.copytree(CASES, tmp_path_factory.mktemp("cases") / "all") / "onnx"
    with open(folder / "big.bin", "wb") as sparse:
        sparse.truncate(2_252_800_000)
    yield folder
    (folder / "big.bin").unlink()


@pytest.mark.parametrize("row", rows("onnx"))
def test_a_fault_is_found_and_its_twin_is_clean(folder, row):
    assert_holds(onnx.check(folder / row["file"], row["inputs"]), row)
    if "repaired" in row:
        assert_clean(onnx.check(folder / row["repaired"], row["inputs"]))
