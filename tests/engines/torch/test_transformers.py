"""Hugging Face architectures, built from their configs."""

import pytest
import torch
import transformers
from expectations import assert_clean, only_fault

import anftrace
from anftrace.engines import torch as engine

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
TEXT = {"input_ids": "i64[2,16]", "attention_mask": "i64[2,16]"}
PAIR = TEXT | {"decoder_input_ids": "i64[2,5]"}
ARCHITECTURES = {
    "bert": (SMALL, TEXT, "ok"),
    "roberta": (SMALL, TEXT, "ok"),
    "distilbert": ({"dim": 32, "n_layers": 2, "n_heads": 2}, TEXT, "ok"),
    "gpt2": ({"n_embd": 32, "n_layer": 2, "n_head": 2}, TEXT, "ok"),
    "llama": (SMALL, TEXT, "ok"),
    "mixtral": (SMALL | {"num_key_value_heads": 2}, TEXT, "ok"),
    "t5": ({"d_model": 32, "num_layers": 2, "num_heads": 2, "d_ff": 48}, PAIR, "ok"),
    "bart": ({"d_model": 32, "encoder_layers": 1, "decoder_layers": 1}, PAIR, "ok"),
    "vit": (SMALL | {"image_size": 32}, {"pixel_values": "f32[2,3,32,32]"}, "ok"),
    "resnet": ({"depths": [1, 1], "hidden_sizes": [8, 16]}, {"pixel_values": "f32[2,3,32,32]"}, "ok"),
    "longformer": (SMALL | {"attention_window": 4}, TEXT, "undecided"),
}


def build(name):
    with torch.device("meta"):
        config = transformers.AutoConfig.for_model(name, **ARCHITECTURES[name][0])
        return transformers.AutoModel.from_config(config).eval()


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_no_false_error(name):
    _, inputs, verdict = ARCHITECTURES[name]
    report = engine.check(build(name), inputs)
    assert_clean(report)
    assert report.verdict == verdict, report.diagnostics[0].message


def test_a_wrong_hidden_size_deep_inside_is_located():
    model = build("bert")
    model.encoder.layer[1].output.dense = torch.nn.Linear(40, 32)
    fault = only_fault(engine.check(model, TEXT))
    assert fault.node.scope == "encoder.layer.1.output.dense"
    assert [origin.steps[-1].name for origin in fault.origins] == [
        "encoder.layer.1.intermediate.dense.weight",
        "encoder.layer.1.output.dense.weight",
    ]
    assert fault.node.location.file.endswith("modeling_bert.py")


def test_a_text_longer_than_the_table_of_positions():
    report = engine.check(build("gpt2"), {"input_ids": "i64[1,1030]"})
    assert only_fault(report).message == "row 1029 is looked up, but the table has 1024 rows"
    assert "transformers/utils" not in anftrace.format_text(report)


@pytest.mark.parametrize(("name", "wanted"), [("bert", "T <= 512"), ("gpt2", "T <= 1024")])
def test_the_table_of_positions_limits_a_named_length(name, wanted):
    report = engine.check(build(name), {"input_ids": "i64[B,T]"})
    assert [condition.expression for condition in report.accepts.conditions] == [wanted]
    assert report.verdict == "ok"
    assert str(report.outputs[0].value) == "f32[B,T,32]"
