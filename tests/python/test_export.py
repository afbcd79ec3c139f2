"""Exported libraries beside the modules that they were made from."""

import copy
import ctypes
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

from bench.peers.exported import Exported, Refusal
from conformance.models import TASKS
from examples.force_field import train as force_field
from halograd.torch import export

pytestmark = pytest.mark.xdist_group("export")

STORED = Path(__file__).parents[1] / "compatibility" / "checkpoints"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class WithLoss(nn.Module):
    def __init__(self, network, loss=F.cross_entropy):
        super().__init__()
        self.network, self.loss = network, loss

    def forward(self, x, targets):
        scores = self.network(x)
        return self.loss(scores, targets), scores


class Function(nn.Module):
    """`function` takes the module first."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def saved(library, path):
    library.call("save", bytes(path))
    return safetensors.torch.load_file(path)


def check_steps(folder, model, optimizer, batch, steps=20, tolerance=1e-4, **options):
    export(model, batch, folder, optimizer=optimizer, **options)
    library = Exported(folder)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = model(*batch)[0]
        loss.backward()
        if "max_grad_norm" in options:
            nn.utils.clip_grad_norm_(model.parameters(), options["max_grad_norm"])
        optimizer.step()
        assert_close(library.step(*batch)[0], loss, rtol=tolerance, atol=tolerance)
    found, expected = saved(library, folder / "after"), model.state_dict()
    assert_close({name: found[name] for name in expected}, expected, rtol=tolerance, atol=tolerance)
    assert_close(library.run(*batch), list(model.eval()(*batch)), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", TASKS)
@pytest.mark.sweep(7)
def test_models_train_as_in_pytorch(name, tmp_path):
    task = TASKS[name]
    # In float32, steps that differ by a rounding drift apart at each kink.
    model = WithLoss(task.model(0.0), task.loss).double()
    batch = tuple(x.double() if x.is_floating_point() else x for x in task.batch())
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, eps=1e-5)
    check_steps(tmp_path, model, optimizer, batch, tolerance=1e-6, max_grad_norm=1)
    assert all(path.stat().st_size < 3e6 for path in tmp_path.glob("lib*"))


def test_a_weight_that_a_loop_reuses_is_packed_anew_in_each_call(tmp_path):
    def loop(self, x):
        for _ in range(9):
            x = self.layer(x).tanh()
        return x

    model = WithLoss(Function(loop, layer=nn.Linear(40, 40)), F.mse_loss)
    batch = torch.randn(12, 40), torch.randn(12, 40)
    check_steps(tmp_path, model, torch.optim.SGD(model.parameters(), 0.5), batch, steps=5)
    library = Exported(tmp_path)
    before = library.run(*batch)[0]
    assert_close(library.step(*batch)[0], before)
    assert_close(library.run(*batch)[0], library.step(*batch)[0])


def small_network(dropout=0.0):
    layers = (
        nn.Linear(6, 16),
        nn.BatchNorm1d(16),
        nn.Tanh(),
        nn.Dropout(dropout),
        nn.Linear(16, 3),
    )
    return WithLoss(nn.Sequential(*layers)), (torch.randn(8, 6), torch.randint(3, (8,)))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (torch.optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        (torch.optim.SGD, {"momentum": 0.5, "dampening": 0.3}),
        (torch.optim.Adam, {"weight_decay": 0.1, "amsgrad": True, "eps": 1e-3}),
    ],
)
def test_optimizers_with_groups_frozen_parameters_and_a_history(kind, settings, tmp_path):
    model, batch = small_network()
    first, norm, *_, last = model.network
    first.bias.requires_grad_(False)
    groups = [
        {"params": [*first.parameters(), norm.bias]},
        {"params": last.parameters(), "lr": 0.05},
    ]
    optimizer = kind(groups, lr=0.01, **settings)
    if "dampening" not in settings:
        model(*batch)[0].backward()
        optimizer.step()
    check_steps(tmp_path, model, optimizer, batch)


def test_a_forward_pass_that_takes_a_gradient_trains(tmp_path):
    def loss(self, positions, true):
        forces = force_field.forces(self.energy, positions)
        return F.mse_loss(forces, true), forces

    model = Function(loss, energy=force_field.ForceField(4, 8))
    check_steps(
        tmp_path, model, torch.optim.SGD(model.parameters(), 0.1), force_field.molecules(2, 5)
    )


def test_a_parameter_in_a_list_trains_too(tmp_path):
    layer = nn.Linear(3, 3)
    model = Function(lambda self, x: [(self.layer(x) @ self.also[0]).square().sum()], layer=layer)
    model.also = [layer.weight]
    check_steps(tmp_path, model, torch.optim.SGD(model.parameters(), 0.01), (torch.randn(2, 3),))


@pytest.fixture(scope="module")
def trainer(tmp_path_factory):
    folder, (model, batch) = tmp_path_factory.mktemp("trainer"), small_network(0.3)
    export(model, batch, folder, optimizer=torch.optim.AdamW(model.parameters(), 0.01))
    return folder, batch


def test_a_checkpoint_resumes_bit_for_bit(trainer, tmp_path):
    folder, batch = trainer
    first = Exported(folder)
    first.call("set_learning_rate", -1, ctypes.c_double(0.03))
    first.step(*batch)
    saved(first, tmp_path / "early")
    second = Exported(folder, weights=tmp_path / "early")
    assert_close(
        *([each.step(*batch) for _ in range(3)] for each in (first, second)), rtol=0, atol=0
    )
    assert_close(saved(first, tmp_path / "a"), saved(second, tmp_path / "b"), rtol=0, atol=0)


def test_a_checkpoint_of_format_1_opens_whole(trainer, tmp_path):
    library = Exported(trainer[0], weights=STORED / "format1.safetensors")
    stored = safetensors.torch.load_file(STORED / "format1.safetensors")
    assert_close(saved(library, tmp_path / "again"), stored, rtol=0, atol=0)


def test_the_caller_sets_the_seed_and_the_learning_rate(trainer):
    folder, batch = trainer
    library = Exported(folder)
    library.call("set_learning_rate", 0, ctypes.c_double(0))
    losses = []
    for seed in (1, None, 2, 1):
        if seed:
            library.call("set_seed", ctypes.c_uint64(seed))
        losses.append(library.step(*batch)[0].item())
    assert losses[0] == losses[3]
    assert len(set(losses)) == 3
    library.call("set_learning_rate", 0, ctypes.c_double(0.01))
    for _ in range(30):
        library.step(*batch)
    assert library.run(*batch)[0] < losses[0] / 2


def test_a_refused_step_changes_nothing(trainer, tmp_path):
    folder, (x, targets) = trainer
    library = Exported(folder)
    before = saved(library, tmp_path / "before")
    for inputs, message in (
        ((x, targets + 3), "nll_loss_forward: target: the index"),
        ((x[:, :5], targets), r"inputs\[0\] \(x\): must be f32\[8,6\]"),
        ((x,), "input_count"),
    ):
        with pytest.raises(Refusal, match=message):
            library.step(*inputs)
    assert_close(saved(library, tmp_path / "after"), before, rtol=0, atol=0)


def test_a_bad_file_is_refused_with_its_cause(trainer, tmp_path):
    folder, path = trainer[0], tmp_path / "weights"
    good = safetensors.torch.load_file(folder / "model.safetensors")
    name = "network.4.weight"
    for content, message in (
        (safetensors.torch.save(good)[:-5], "cut short|truncated"),
        (safetensors.torch.save(good | {name: torch.ones(2)}), rf"{name} as f32\[2\]"),
        (safetensors.torch.save({k: v for k, v in good.items() if k != name}), f"lacks .*{name}"),
    ):
        path.write_bytes(content)
        with pytest.raises(Refusal, match=message):
            Exported(folder, weights=path)


def test_dynamic_sizes_strided_inputs_and_limits(tmp_path):
    model = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    shapes = {"src": {0: Dim("batch"), 1: Dim("length", max=300)}}
    export(model, (torch.randn(2, 5, 16),), tmp_path, dynamic_shapes=shapes)
    library = Exported(tmp_path)
    for batch, length in ((1, 1), (1, 7), (3, 1), (40, 33), (2, 300)):
        x = torch.randn(length, batch, 16).transpose(0, 1)
        assert_close(library.run(x)[0], model(x), rtol=1e-4, atol=1e-4)
    with pytest.raises(Refusal, match="length from 1 to 300"):
        library.run(torch.randn(2, 301, 16))


def test_images_of_any_size(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(), nn.Conv2d(16, 16, 3, padding=1))
    shapes = ({0: Dim("batch"), 2: Dim("height", min=8), 3: Dim("width", min=8)},)
    export(model, (torch.randn(2, 3, 8, 10),), tmp_path, dynamic_shapes=shapes)
    library = Exported(tmp_path)
    for batch, *size in ((1, 8, 9), (1, 200, 150), (17, 9, 31), (2, 64, 8)):
        x = torch.randn(batch, 3, *size)
        assert_close(library.run(x)[0], model(x), rtol=1e-4, atol=1e-4)


def test_buffers_persist_between_calls(tmp_path):
    def remember(self, x):
        self.cache.index_copy_(0, self.place, x[None])
        self.place = (self.place + 1) % 3
        return self.cache.sum(0)

    model = Function(remember, place=nn.Buffer(torch.zeros(1).long()))
    model.register_buffer("cache", torch.zeros(3, 4), persistent=False)
    export(model, (torch.randn(4),), tmp_path)
    library = Exported(tmp_path)
    for x in torch.randn(5, 4):
        assert_close(library.run(x)[0], model(x))
        library.call("save", bytes(tmp_path / "state"))
        library = Exported(tmp_path, weights=tmp_path / "state")


def test_random_numbers_have_their_distributions(tmp_path):
    def draw(_, x):
        return (
            torch.rand_like(x),
            torch.randn_like(x),
            torch.empty_like(x).exponential_(2),
            x.bernoulli(),
        )

    x = torch.full((100_000,), 0.2)
    export(Function(draw), (x,), tmp_path)
    library = Exported(tmp_path)
    numbers = torch.stack(library.run(x) + library.run(x))
    assert numbers.mean(1).tolist() == pytest.approx([0.5, 0, 0.5, 0.2] * 2, abs=0.01)
    assert numbers.std(1).tolist() == pytest.approx([12**-0.5, 1, 0.5, 0.4] * 2, abs=0.01)
    assert_close(numbers.corrcoef(), torch.eye(8), atol=0.02, rtol=0)


def test_a_tuning_table_changes_the_kernels_and_not_the_values(tmp_path):
    model, x = nn.Sequential(nn.Linear(64, 64), nn.ReLU()), torch.randn(40, 64)
    table = tmp_path / "tuning.txt"
    table.write_text("halograd tuning 1\ncpu addmm_relu * f32 * tile_rows=2\n")
    for name, tuning in (("plain", None), ("tuned", table), ("again", None)):
        export(model, (x,), tmp_path / name, tuning=tuning)
        assert_close(Exported(tmp_path / name).run(x)[0], model(x))
    plain, tuned, again = (
        (tmp_path / name / "libmodel.so").read_bytes() for name in ("plain", "tuned", "again")
    )
    assert plain == again != tuned


def test_a_model_may_decide_by_constants(tmp_path):
    def scale(self, x):
        return x * 2 if (self.limits > 2).any() and torch.arange(4).sum() == 6 else x

    export(Function(scale, limits=torch.tensor([1, 3])), (torch.ones(3),), tmp_path)
    assert Exported(tmp_path).run(torch.ones(3))[0].tolist() == [2, 2, 2]


def carry(self, x):
    self.kept = x if self.kept is None else self.kept + x
    return self.kept * 2


def count(self, x):
    self.kept += 1
    return x * (self.kept > 100)


def start_apart(self, x):
    scale, self.kept = 1 if self.kept else 5, True
    return x * scale


@pytest.mark.parametrize(
    ("function", "start"), [(carry, None), (carry, torch.ones(3)), (count, 0), (start_apart, False)]
)
def test_state_outside_the_buffers_is_refused(function, start, tmp_path):
    model = Function(function, kept=start)
    with pytest.raises(NotImplementedError, match="attribute kept, which must be a buffer"):
        export(model, (torch.ones(3),), tmp_path)
    assert model.kept is start


def test_attributes_that_change_nothing_may_be_set(tmp_path):
    def function(self, x):
        self.table = torch.arange(3.0) if self.table is None else self.table
        self.width, self.last = min(self.width, len(x)), x + self.table
        return self.last * self.width

    export(Function(function, table=None, width=7), (torch.ones(3),), tmp_path)
    assert Exported(tmp_path).run(torch.ones(3))[0].tolist() == [3, 6, 9]


def tied_network():
    words, head = nn.Embedding(200, 64), nn.Linear(64, 200, bias=False)
    head.weight = words.weight
    return nn.Sequential(words, nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 64), head)


def test_a_published_file_opens_with_one_name_of_tied_weights(tmp_path):
    tokens = torch.tensor([3, 199, 0])
    export(tied_network(), (tokens,), tmp_path)
    other = tied_network()
    weights = {name: x.bfloat16() for name, x in other.state_dict().items() if name != "4.weight"}
    safetensors.torch.save_file(weights, tmp_path / "published")
    library = Exported(tmp_path, weights=tmp_path / "published")
    assert_close(library.run(tokens)[0], other.bfloat16().float()(tokens), rtol=1e-4, atol=1e-4)
    copy.deepcopy(other).load_state_dict(saved(library, tmp_path / "saved"))


@pytest.mark.parametrize(
    ("weights", "error", "size"), [("bf16", 0.01, 0.55), ("int8", 0.02, 0.3), ("int4", 0.2, 0.28)]
)
def test_weights_in_fewer_bits(weights, error, size, tmp_path):
    model, tokens = tied_network(), torch.randint(200, (9,))
    export(model, (tokens,), tmp_path, weights=weights)
    expected = model(tokens)
    assert (Exported(tmp_path).run(tokens)[0] - expected).norm() < error * expected.norm()
    whole = sum(x.nbytes for x in model.state_dict().values())
    assert (tmp_path / "model.safetensors").stat().st_size < size * whole


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda _, x: torch.linalg.det(x), r"_linalg_det.* at test_export.py:\d+"),
        (lambda _, x: x if x.sum() > 0 else -x, r"values in a tensor, at test_export.py:\d+"),
    ],
)
def test_what_we_lack_fails_the_export_with_its_line(function, message, tmp_path):
    with pytest.raises(NotImplementedError, match=message):
        export(Function(function), (torch.randn(3, 3),), tmp_path / "out")
    assert not (tmp_path / "out").exists()
