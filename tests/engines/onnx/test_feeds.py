import pickle
import zipfile

import numpy as np
import onnxruntime
import pytest
from expectations import only_fault
from hypothesis import given
from hypothesis import strategies as st
from onnx_text import model

from anftrace import InputError
from anftrace.engines.onnx import check

LOOKUP = model(
    "main (float[20,4] table, int64[B,T] ids) => (float[B,T,4] y) { y = Gather(table, ids) }",
)
TABLE = np.ones((20, 4), "f")
IMAGE = model("main (float[N,3,8,8] x) => (float[N,3,8,8] y) { y = Relu(x) }")


def runs(proto, arrays):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    try:
        session.run(None, arrays)
    except Exception:
        return False
    return True


def assert_agrees(proto, arrays):
    assert check(proto, data=arrays).verdict == ("ok" if runs(proto, arrays) else "error")


@given(
    st.sampled_from(["float[N,2]", "float[2]", "float", "float[]", "int64[?,?]", "bool[1,N]", "string[N]"]),
    st.sampled_from(["f4", "f4", "f8", "i8", "?", "U1"]),
    st.lists(st.integers(0, 2), max_size=2),
    st.sampled_from([["x"], ["x"], ["x"], ["x", "z"], ["z"], []]),
)
def test_the_declaration_refuses_what_onnxruntime_does(declared, dtype, shape, names):
    proto = model(f"main ({declared} x) => (int64[?] y) {{ y = Shape(x) }}")
    assert_agrees(proto, dict.fromkeys(names, np.zeros(shape, dtype)))


@given(st.integers(-22, 22), st.sampled_from([1, 6, 500]))
def test_indices_count_at_any_length(index, length):
    ids = np.zeros((1, length), "i8")
    ids[0, -1] = index
    assert_agrees(LOOKUP, {"table": TABLE, "ids": ids})
    faults = check(LOOKUP, data={"table": TABLE, "ids": ids}).diagnostics
    assert not any("ids=" in (fault.help or "") for fault in faults)  # No other shape mends a value.


@pytest.mark.parametrize("sizes", [[2, 3], [4, 2], [-1, 2], [-1, 4]])
def test_a_fed_shape_counts(sizes):
    proto = model("main (float[6] x, int64[K] s) => (float[?,?] y) { y = Reshape(x, s) }")
    assert_agrees(proto, {"x": np.ones(6, "f"), "s": np.array(sizes)})


@pytest.mark.parametrize("ir_version", [3, 10])
@pytest.mark.parametrize("names", [["x"], ["x", "w"], ["w"]])
def test_a_stored_input_may_be_left_out(ir_version, names):
    proto = model("main (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }", 8)
    proto.ir_version = ir_version
    assert_agrees(proto, dict.fromkeys(names, np.ones(2, "f")))


@pytest.mark.parametrize(
    ("array", "code", "mend"),
    [
        (np.ones((1, 3, 8, 8)), "input.dtype", "x.astype(np.float32)"),
        (np.ones((3, 8, 8), "f"), "input.rank", "x[None]"),
        (np.ones((2, 8, 8, 3), "f"), "input.size", "x.transpose(0, 3, 1, 2)"),
        (np.ones((8, 8, 3), "u1"), "input.dtype", "x.astype(np.float32)[None].transpose(0, 3, 1, 2)"),
    ],
)
def test_the_help_is_code_that_works(array, code, mend):
    fault = only_fault(check(IMAGE, data={"x": array}))
    assert (fault.severity, fault.code, fault.help) == ("error", code, f"passes with `{mend}`")
    assert runs(IMAGE, {"x": eval(mend, {"x": array, "np": np})})


def test_a_cast_that_would_not_pass_is_no_help():
    assert only_fault(check(LOOKUP, data={"table": TABLE, "ids": np.array([[20]], "i4")})).help is None


def test_a_wrong_name_is_one_fault():
    fault = only_fault(check(LOOKUP, data={"table": TABLE, "idz": np.array([[1]])}))
    assert (fault.code, fault.help) == ("input.unknown", "did you mean `ids`?")


def test_arrays_without_names_go_in_order_and_lists_take_the_declared_dtype(tmp_path):
    np.savez_compressed(tmp_path / "in.npz", TABLE, np.array([[1]]))
    assert check(LOOKUP, data=tmp_path / "in.npz").diagnostics == ()
    assert_agrees(LOOKUP, {"table": TABLE.tolist(), "ids": [[1]]})


def test_a_spec_of_another_dtype_is_one_warning_that_advises_the_cast():
    report = check(LOOKUP, ["table=f64[20,4]", "ids=i32[1,6]"])
    [warning] = report.diagnostics
    assert (warning.severity, warning.code) == ("warning", "input.dtype")
    assert "astype(np.float32)" in warning.help and "`ids`" in warning.notes[0]


def _with_member(name, content):
    def write(path):
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(name, content)

    return write


@pytest.mark.parametrize(
    ("write", "complaint"),
    [
        (lambda path: None, "can't read"),
        (lambda path: path.write_bytes(pickle.dumps({"x": 1})), "no .npz"),
        (lambda path: np.savez(path, x={"a": 1}), "pickled objects"),
        (lambda path: np.savez(path, x=np.zeros(2, "V2")), "no number or string"),
        (_with_member("data.pkl", b"."), "no array"),
        (_with_member("x.npy", b"\x93NUMPY\x01\x00\x04\x00{'a\n"), "can't read"),
    ],
)
def test_bad_data_says_why(tmp_path, write, complaint):
    write(tmp_path / "in.npz")
    with pytest.raises(InputError, match=complaint):
        check(IMAGE, data=tmp_path / "in.npz")


def test_data_takes_no_specs_beside_it():
    with pytest.raises(InputError, match="no --input or --dim"):
        check(IMAGE, dims={"N": 1}, data={"x": TABLE})
