"""A watched run behaves as any other, and its reports know what a check knows."""

import contextlib
import io
import json
import pickle
import re
import warnings
import weakref

import einops
import lightning
import pytest
import torch
import transformers
from torch import nn

import anftrace
from anftrace.engines.torch import trace

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def failure(work, *args):
    with pytest.raises(Exception) as caught, trace():
        work(*args)
    [diagnostic] = anftrace.capture(caught.value).diagnostics
    return diagnostic, re.sub(r"\n      (?=\S)", " ", caught.value.__notes__[-1])


def stack():
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU()).eval()


def scripted_part(x):
    return nn.Sequential(nn.Linear(4, 4), torch.jit.script(stack()), torch.jit.trace(stack(), x))(x)


def jit_graph(x):
    return len(list(torch.jit.trace(stack(), x).inlined_graph.nodes()))


def exported(x):
    program = torch.export.export(stack(), (x,), dynamic_shapes=({0: torch.export.Dim("n")},))
    return program.module()(torch.cat([x, x]))


def saved(x):
    torch.save(model := stack(), file := io.BytesIO())
    file.seek(0)
    return torch.load(file, weights_only=False)(x) + model(x)


def with_closure(x):
    model = stack()
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=2)
    return optimizer.step(lambda: (loss := model(x).sum(), loss.backward())[0])


@pytest.mark.parametrize(
    "work",
    [
        scripted_part,
        jit_graph,
        exported,
        saved,
        with_closure,
        lambda x: torch.fx.symbolic_trace(stack())(x),
        lambda x: torch.compile(stack(), backend="eager")(x),
        lambda x: torch.func.vmap(torch.func.grad(lambda row: nn.Tanh()(row).sum()))(x),
        lambda x: torch.utils.checkpoint.checkpoint(stack(), x, use_reentrant=False),
        lambda x: torch.nested.nested_tensor([x, x[:1]]).relu().unbind()[1],
        lambda x: torch.nested.nested_tensor([x, x[:1]], layout=torch.jagged).relu().values(),
        lambda x: (x.to_sparse() @ x.T).sum(),
        lambda x: nn.LazyLinear(2)(x),
        lambda x: nn.utils.parametrizations.weight_norm(nn.Linear(4, 2))(x),
        lambda x: [type(x.shape[0]) is int, type(x.size(1)) is int, len(json.dumps(x.shape))],
    ],
)
def test_working_code_gives_the_same(work):
    torch.manual_seed(0)
    plain = work(torch.rand(3, 4))
    torch.manual_seed(0)
    with trace():
        watched = work(torch.rand(3, 4))
    assert torch.equal(torch.as_tensor(plain), torch.as_tensor(watched))


def test_a_fault_inside_torchscript_is_at_its_call():
    diagnostic, _ = failure(nn.Sequential(nn.ReLU(), torch.jit.script(nn.Linear(4, 2))), torch.ones(3, 5))
    assert diagnostic.stack[-1].name == "1"
    assert "f32[3,5]" in map(str, (operand.value for operand in diagnostic.operands))


def test_as_a_decorator():
    @trace()
    def step(x):
        return x @ x

    assert step(torch.ones(2, 2)).shape == (2, 2)
    with pytest.raises(RuntimeError) as caught:
        step(torch.ones(2, 3))
    assert "return x @ x" in caught.value.__notes__[0]


def test_an_error_that_is_caught_frees_its_tensors():
    with trace():
        x = torch.ones(2, 3)
        watched = weakref.ref(x)
        with contextlib.suppress(RuntimeError):
            x @ x
        del x
        assert watched() is None


def test_an_explained_error_pickles_with_its_report():
    with pytest.raises(RuntimeError) as caught, trace():
        torch.ones(2, 3) @ torch.ones(2, 3)
    assert anftrace.capture(pickle.loads(pickle.dumps(caught.value))) == anftrace.capture(caught.value)


def test_a_warning_keeps_its_place():
    def warned():
        with warnings.catch_warnings(record=True, action="always") as found:
            torch.ones(1).std()
        return found

    with warnings.catch_warnings(record=True, action="always") as found, trace():
        torch.ones(1).std()
    assert [warning.filename for warning in found] == [warning.filename for warning in warned()] == [__file__]


def test_the_run_is_followed_again_after_an_optimizer_fails():
    model = stack()
    optimizer = torch.optim.Adam(model.parameters())
    model[0].weight.grad = torch.ones(4, 4).to_sparse()

    def work():
        with pytest.raises(RuntimeError):
            optimizer.step()
        model(torch.ones(3, 5))

    assert failure(work)[0].code == "shape.matmul"
    assert not torch.overrides.has_torch_function((torch.ones(1),))


class Heads(nn.Module):
    count = 2

    def split(self, y, rows):
        return y.view(rows, -1)

    def forward(self, x, y, how):
        *_, length, width = x.shape
        each = width // self.count
        match how:
            case "unpacked":
                z = torch.zeros(length, 3)
            case "method":
                z = torch.zeros((x.size(1), 3))
            case "len":
                z = y.new_zeros(size=(len(x), 3))
            case "divided":
                z = torch.zeros(each, 3)
            case "starred":
                z = torch.zeros(*x.shape[1:2], 3)
            case "sliced":
                z = torch.zeros(50, 3)[: length + 1]
            case "passed":
                z = self.split(torch.zeros(15), x.shape[1])
        return z + y


@pytest.mark.parametrize(
    ("how", "axis"),
    [
        ("unpacked", 1),
        ("method", 1),
        ("len", 0),
        ("divided", 2),
        ("starred", 1),
        ("sliced", 1),
        ("passed", 1),
    ],
)
def test_a_size_that_is_read_from_a_shape_keeps_its_origin(how, axis):
    diagnostic, _ = failure(lambda: Heads()(torch.rand(5, 5, 10), torch.ones(7, 3), how))
    steps = [step for origin in diagnostic.origins for step in origin.steps]
    assert [step.index for step in steps if step.op == "rand"] == [axis]


def test_a_number_that_only_equals_a_size_has_no_origin_in_it():
    def work(x):
        rows = x.shape[0]
        rows = 5
        return torch.zeros(rows) + torch.ones(7)

    diagnostic, _ = failure(lambda: work(torch.rand(5)))
    assert "rand" not in [step.op for origin in diagnostic.origins for step in origin.steps]


def test_an_assert_shows_its_whole_message_and_the_size_that_it_tests():
    def work():
        image = torch.rand(2, 3, 8, 8)
        small = nn.functional.max_pool2d(image, 2)
        _, _, height, _ = small.shape
        if height != 8:
            raise ValueError("the wrong size\nresize it first")

    diagnostic, text = failure(work)
    assert diagnostic.message == "the wrong size\nresize it first"
    assert "4 is 8 // 2" in text


def test_an_assert_that_pytest_rewrote():
    def work():
        rows = torch.rand(3, 2).flatten()
        assert rows.shape[0] == 5

    diagnostic, text = failure(work)
    assert diagnostic.node.location.caveat is None
    assert "6 is 3 x 2" in text


def test_einops_shows_the_users_line_and_its_own():
    def work():
        latent = nn.functional.avg_pool1d(torch.rand(1, 2, 26), 2)
        einops.rearrange(latent, "n d (s b) -> n s (b d)", b=2)

    diagnostic, text = failure(work)
    assert "einops.rearrange(latent" in diagnostic.node.location.text
    assert "13 is 26 // 2" in text and "axis of length 13" in text
    assert diagnostic.remarks[-1].location.in_library


class Lit(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder, self.head = nn.Sequential(nn.Linear(4, 6)), nn.Sequential(nn.ReLU(), nn.Linear(5, 1))

    def training_step(self, batch):
        return self.head(self.encoder(batch)).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


@pytest.mark.filterwarnings("ignore")
def test_layers_keep_their_paths_under_lightning():
    trainer = lightning.Trainer(max_steps=1, barebones=True, accelerator="cpu")
    diagnostic, text = failure(trainer.fit, Lit(), torch.utils.data.DataLoader(torch.ones(4, 4), 2))
    assert diagnostic.node.scope == "head.1"
    assert "`encoder.0.weight`" in text and "`head.1.weight`" in text
    assert len(text.splitlines()) <= 40


@pytest.mark.filterwarnings("ignore")
def test_layers_keep_their_paths_under_the_trainer_of_transformers(tmp_path):
    sizes = {
        "vocab_size": 9,
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 8,
    }
    model = transformers.BertForSequenceClassification(transformers.BertConfig(**sizes))
    model.bert.pooler.dense = nn.Linear(7, 8)
    rows = [{"input_ids": torch.ones(5, dtype=torch.long), "labels": torch.tensor(1)}] * 4
    options = transformers.TrainingArguments(tmp_path, max_steps=1, use_cpu=True, disable_tqdm=True)
    diagnostic, text = failure(transformers.Trainer(model, options, train_dataset=rows).train)
    assert diagnostic.node.scope == "bert.pooler.dense"
    assert "`bert.pooler.dense.weight`" in text
    assert "self.dense(" in diagnostic.remarks[-1].location.text
    assert len(text.splitlines()) <= 45


def test_filters_and_modes_that_the_code_sets_outlast_the_block():
    mode = torch.overrides.BaseTorchFunctionMode()
    with warnings.catch_warnings():
        with trace():
            warnings.filterwarnings("error", "mine")
            mode.__enter__()
        assert torch.overrides._get_current_function_mode_stack() == [mode]
        mode.__exit__(None, None, None)
        assert warnings.filters[0][1].pattern == "mine"


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_an_encoder_gives_the_same_output_at_padded_places():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 2).eval()
    rows, padding = torch.randn(2, 3, 8), torch.tensor([[False, False, True], [False] * 3])

    def work():
        encoded = encoder(rows, src_key_padding_mask=padding)
        assert torch.equal(encoded, plain)
        with pytest.raises((RuntimeError, AssertionError)):
            encoder(rows[..., :4], src_key_padding_mask=padding)
        return encoded @ encoded

    with torch.no_grad():
        plain = encoder(rows, src_key_padding_mask=padding)
        assert failure(work)[0].code == "shape.matmul"  # The watch goes on after it, and after its failure.


def test_a_module_that_is_given_an_array():
    assert "`torch.from_numpy`" in failure(nn.Linear(2, 2), torch.ones(1, 2).numpy())[0].help


def test_the_watch_goes_on_after_zero_grad():
    layer, plain = nn.Linear(2, 2), torch.optim.Optimizer.zero_grad
    layer(torch.ones(2)).sum().backward()

    def work():
        torch.optim.SGD(layer.parameters()).zero_grad(set_to_none=False)
        return torch.ones(2, 3) @ layer.weight

    assert failure(work)[0].code == "shape.matmul"
    assert not layer.weight.grad.any() and torch.optim.Optimizer.zero_grad is plain
