import pytest
from hypothesis import given
from hypothesis import strategies as st

from anftrace import InputError, Value
from anftrace.telemetry import PointRecord, TensorRecord, read_descriptors, write_descriptors
from anftrace.telemetry.descriptors import field_names

GRAPH = (
    'op_name:net/Mul-op2 op_type:Mul input_id:0 input_format:FRACTAL_NZ input_data_type:39 input_shape:"2,3"'
    ' input_id:1 input_format:DefaultFormat input_data_type:40 input_shape:""'
    ' output_id:0 output_format:DefaultFormat output_data_type:40 output_shape:"2,3"\n'
)
FILES = {
    "task_desc_info": "net/Mul-op2 32 7 3\nnet/\u5c42 1 8 3\n",
    "graph_desc_info": GRAPH + "op_name:idle op_type:NoOp\n",
    "point": "1 net/Mul-op2\n",
    "nonsink": "Add-op1 3_17 4_18\n",
}


@pytest.mark.parametrize("kind", FILES)
def test_a_file_reads_and_writes_back_byte_for_byte(tmp_path, kind):
    name = f"Framework.host.vm.{kind}.1.slice_0"
    (tmp_path / name).write_bytes(FILES[kind].encode())
    write_descriptors(tmp_path / "out", read_descriptors(tmp_path / name), device=1)
    assert (tmp_path / "out" / name).read_bytes() == FILES[kind].encode()


def test_the_stream_comes_first(tmp_path):
    (tmp_path / "nonsink").write_text(FILES["nonsink"])
    assert read_descriptors(tmp_path / "nonsink")[0].tasks == ((3, 17), (4, 18))


@pytest.mark.parametrize(
    ("kind", "line"),
    [
        ("task_desc_info", "two words 1 2 3"),
        ("task_desc_info", "a 1  2 3"),
        ("point", "x y"),
        ("nonsink", "a 3-17"),
        ("graph_desc_info", GRAPH.replace("input_id:1", "input_id:2").strip()),
        ("graph_desc_info", GRAPH.replace("2,3", "2,,3").strip()),
    ],
)
def test_a_malformed_line_is_refused_with_its_number(tmp_path, kind, line):
    (tmp_path / kind).write_text(FILES[kind].splitlines()[0] + f"\n{line}\n")
    with pytest.raises(InputError, match="line 2 is malformed"):
        read_descriptors(tmp_path / kind)


def test_a_type_id_needs_its_table():
    assert TensorRecord.from_value(Value("f32", [2]), "2.10").data_type == 43
    assert [TensorRecord(34, ()).to_value(table).dtype for table in ("1.0", "2.10")] == ["u8", "i32"]


def test_a_name_with_a_space_is_not_written(tmp_path):
    with pytest.raises(ValueError, match="can't be written"):
        write_descriptors(tmp_path, [PointRecord(1, "two words")])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", FILES)
def test_blank_lines_and_trailing_spaces_pass(tmp_path, kind):
    (tmp_path / kind).write_text(FILES[kind])
    clean = read_descriptors(tmp_path / kind)
    (tmp_path / kind).write_bytes((FILES[kind].replace("\n", " \r\n") + "\r\n \n").encode())
    assert read_descriptors(tmp_path / kind) == clean


def test_a_control_character_is_written_as_its_escape(tmp_path):
    write_descriptors(tmp_path, [PointRecord(1, "red\x1b[31m")])
    assert [file.read_text() for file in tmp_path.iterdir()] == ["1 red\\x1b[31m\n"]


@given(st.lists(st.text("a_ ~2\t\x1b\\x1b", max_size=4), unique=True))
def test_names_stay_apart_and_printable(names):
    fields = field_names(names)
    assert len(set(fields.values())) == len(names)
    assert all(field.isprintable() and field and " " not in field for field in fields.values())
