"""torch.compile(backend="halograd") beside eager."""

import copy
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch._inductor.config
import torch.nn.functional as F
from torch import nn
from torch._dynamo.utils import counters
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import halograd.torch
from conformance.models import TASKS
from examples.force_field import train as force_field

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch._dynamo.config.patch(allow_rnn=True):
        yield


def compiled(function, dynamic=None, **options):
    return torch.compile(
        function, backend="halograd", dynamic=dynamic, options={"strict": True} | options
    )


def variable(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def derivatives(function, inputs, order):
    found = [function(*inputs)]
    last = found
    for _ in range(order):
        total = sum(y.sin().sum() for y in last)
        last = torch.autograd.grad(total, inputs, create_graph=True, materialize_grads=True)
        found += last
    return found


def check(function, *inputs, order=2, **settings):
    found = derivatives(compiled(function, **settings), inputs, order)
    assert_close(found, derivatives(function, inputs, order))


def losses(task, model, make, batch):
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, eps=1e-4)
    forward, update, found = make(model), make(optimizer.step), []
    for _ in range(3):
        optimizer.zero_grad()
        found.append(task.loss(forward(batch[0]), batch[1]))
        found[-1].backward()
        update()
    return found, dict(model.named_buffers())


@pytest.mark.parametrize("name", TASKS)
@pytest.mark.sweep(5)
def test_models_train_and_infer_with_no_fallback(name):
    task = TASKS[name]
    model, batch = task.model(0.0), task.batch()
    twin = copy.deepcopy(model)
    ours, theirs = losses(task, model, compiled, batch), losses(task, twin, lambda f: f, batch)
    assert_close(ours, theirs, rtol=2e-3, atol=2e-3)
    with torch.no_grad(), torch._inductor.config.patch(freezing=True):
        assert_close(compiled(model.eval())(batch[0]), model(batch[0]), rtol=1e-4, atol=1e-4)


def test_the_third_derivative_is_right():
    check(lambda x, w: (x @ w).tanh().softmax(1) * x, variable(5, 4), variable(4, 4), order=3)


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_a_second_derivative_saves_what_the_first_did_not_need(layer):
    model, x, found = layer(5, 24).double(), variable(3, 3, 5), []
    for function in (compiled(lambda x: model(x)[0]), lambda x: model(x)[0]):
        (slope,) = torch.autograd.grad(function(x).sin().sum(), x, create_graph=True)
        found.append(torch.autograd.grad(slope.square().sum(), list(model.parameters())))
    assert_close(*found)


def test_the_force_field_has_eagers_gradients():
    model, batch = force_field.ForceField().double(), force_field.molecules(2, 5)
    results = []
    for make in (compiled, lambda f: f):
        own = copy.deepcopy(model)
        optimizer = torch.optim.SGD(own.parameters(), 0.1)
        force_field.step(make(own), optimizer, *(x.double() for x in batch))
        results.append(own.state_dict())
    assert_close(*results)


def test_a_weight_that_a_loop_reuses_gets_its_gradient_from_one_product(capfd):
    def loop(x, w):
        for step in range(8):
            x = (x @ (w.T if step % 2 else w) / 5).tanh()
        return x * w.square().mean()

    inputs = variable(3, 24), variable(24, 24)
    found = torch.autograd.grad(compiled(loop, explain=True)(*inputs).sum(), inputs)
    assert_close(found, torch.autograd.grad(loop(*inputs).sum(), inputs))
    assert len(re.findall(r"mm.* -> float64\[24,24\]", capfd.readouterr().err)) == 1


@pytest.mark.parametrize("decays", [False, True])
def test_a_weight_that_a_loop_reuses_is_packed_anew_in_each_call(decays):
    def loop(x, w):
        for _ in range(9):
            x = (x @ w).tanh()
            if decays:
                w[0] *= 0.5
        return x

    x, w, fast = torch.randn(12, 40), torch.empty(40, 40), compiled(loop, fuse_all=True)
    for _ in range(2):
        w.data.normal_(std=0.1)
        assert_close(loop(x, w.clone()), fast(x, w))


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16])
def test_a_product_reads_a_narrow_weight_as_it_lies(dtype, capfd):
    def product(x, w):
        return x @ w.float().T

    x, w = torch.randn(2, 70), torch.randint(-99, 99, (50, 70)).to(dtype)
    assert_close(compiled(product, explain=True)(x, w), product(x, w), rtol=1e-4, atol=1e-3)
    assert "copy" not in capfd.readouterr().err


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_embedding_bags_run_in_parts(mode):
    def bags(table, offsets=torch.tensor([0, 2, 2, 5])):  # noqa: B008
        indices = torch.tensor([4, 1, 1, 0, 3])
        return torch.cat(
            [
                F.embedding_bag(indices, table, offsets, mode=mode),
                F.embedding_bag(indices[None], table, mode=mode),
            ]
        )

    table = variable(5, 3)
    found = [f(table) for f in (compiled(bags), bags)]
    assert_close(*([y, *torch.autograd.grad(y.sin().sum(), table)] for y in found))
    for offsets in ([1, 2, 2, 5], [0, 3, 2, 5], [0, 1, 2, 6]):
        with pytest.raises(IndexError):
            compiled(bags)(table, torch.tensor(offsets))


def test_weight_norm_and_bilinear_layers_run_in_parts():
    layer = nn.utils.parametrizations.weight_norm(nn.Bilinear(3, 4, 5)).double()
    check(layer, variable(2, 3), variable(2, 4))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("is_overwritten", [False, True])
def test_attention_reads_repeated_heads_once(is_overwritten, dynamic, capfd):
    def attend(query, cache):
        keys, values = cache[:, :, :, None].expand(-1, -1, -1, 3, -1, -1).flatten(2, 3)
        if is_overwritten:
            cache[:, :, :, 0] = 0
        return F.scaled_dot_product_attention(query, keys, values)

    def apart(query, cache):
        keys, values = (x[:, :, None].expand(-1, -1, 3, -1, -1).flatten(1, 2) for x in cache)
        if is_overwritten:
            cache[:, :, :, 0] = 0
        return F.scaled_dot_product_attention(query, keys, values)

    query, cache = torch.randn(5, 12, 7, 8), torch.randn(2, 5, 4, 9, 8)
    for function in (attend, apart):
        capfd.readouterr()
        found = compiled(function, dynamic, explain=True)(query, cache.clone())
        assert_close(found, function(query, cache.clone()))
    assert bool(re.search(r"copy -> float32\[\w+,\w+,3,", capfd.readouterr().err)) == is_overwritten


@pytest.mark.parametrize("p", [2, 1, 3, float("inf")])
def test_distances_need_no_fallback(p):
    check(lambda a, b: torch.cdist(a, b, p), variable(2, 1, 5, 3), variable(4, 6, 3), order=1)
    check(lambda a: torch.pdist(a, p), variable(5, 3), order=1)


def test_a_flip_of_one_number_fuses():
    check(lambda x: x.sum().flip(0).sin() * x.mean(), variable(3), order=1, fuse_all=True)


@pytest.mark.parametrize("rows", [1026, 4096, 4097])
def test_a_weights_gradient_over_many_rows(rows):
    check(lambda x, w: (x[:, 1:] @ w).tanh(), variable(rows, 8), variable(7, 5), order=1)
    x, w = variable(rows, 8), variable(5, 8)
    assert_close(
        *(torch.autograd.grad(f(x, w).sin().sum(), w) for f in (compiled(F.linear), F.linear))
    )


def test_a_stream_never_holds_its_large_value(capfd):
    def gauss(x, y):
        return (x[:, None] - y).square().sum(-1).neg().exp().sum(1)

    check(gauss, variable(1500, 3), variable(1500, 3), order=0, explain=True)
    assert "1500,1500" not in capfd.readouterr().err


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_changed_weight_gives_no_stale_result(is_frozen):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Flatten(), nn.Linear(288, 64))
    fast, x = compiled(model.eval()), torch.randn(2, 3, 8, 8)
    changes = [lambda t: t.add_(0.1), lambda t: setattr(t, "data", t * 2)]
    changes += [lambda t: t.data.add_(0.1)] * (not is_frozen)
    with torch.no_grad(), torch._inductor.config.patch(freezing=is_frozen):
        for change in changes:
            for tensor in (model[0].weight, model[1].running_var, model[3].weight):
                fast(x)
                change(tensor)
                assert_close(fast(x), model(x), rtol=1e-4, atol=1e-3)


def test_dynamic_sizes_compile_once():
    layer = nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True).double()
    fast, before = compiled(layer, dynamic=True), counters["stats"]["unique_graphs"]
    for shape in ((3, 5), (4, 9), (2, 40)):
        x = variable(*shape, 16)
        assert_close(*(torch.autograd.grad(f(x).sin().sum(), x) for f in (fast, layer)))
    assert counters["stats"]["unique_graphs"] == before + 1


def test_dropout_follows_the_seed_and_backward_has_its_mask():
    fast, x = compiled(lambda x: F.dropout(x, 0.25) + F.dropout(x, 0.25)), torch.ones(100, 100)
    torch.manual_seed(1)
    y = fast(x.requires_grad_())
    assert_close(torch.autograd.grad(y.sum(), x)[0], y.detach())
    assert (y == 0).float().mean() == pytest.approx(1 / 16, abs=0.01)
    assert not torch.equal(fast(x), y)
    torch.manual_seed(1)
    assert torch.equal(fast(x), y)


def test_a_checkpoint_saves_only_its_input():
    layers, saved = nn.Sequential(nn.Linear(8, 300), nn.Tanh(), nn.Linear(300, 8)).double(), []

    def function(x):
        return checkpoint(layers, x, use_reentrant=False)

    check(function, variable(7, 8))
    fast, x = compiled(function), variable(7, 8)
    fast(x)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: saved.append(t.shape) or t, lambda t: t
    ):
        fast(x)
    assert saved and (7, 300) not in saved


def test_autocast_gives_eagers_dtypes():
    model, x = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 8)), torch.randn(16, 32)
    with torch.autocast("cpu"):
        ours, theirs = compiled(model)(x), model(x)
    assert_close(ours, theirs, rtol=0.02, atol=0.02)
    gradients = (torch.autograd.grad(y.float().sum(), model[0].weight) for y in (ours, theirs))
    assert_close(*gradients, rtol=0.05, atol=0.05)


def test_a_custom_function_keeps_its_own_gradient():
    class Through(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.round()

        @staticmethod
        def backward(ctx, g):
            return 2 * g

    check(lambda x: Through.apply(3 * x) * x, variable(4, 5), order=1)


def test_a_users_op_fuses_with_its_neighbours(capfd):
    halograd.load(ROOT / "examples/custom_op/residual_rms_norm.cpp")

    def function(x, y):
        return torch.ops.halograd.residual_rms_norm(x.tanh(), y)[0].relu()

    check(function, variable(6, 20), variable(6, 20), fuse_all=True, explain=True)
    assert "tanh + residual_rms_norm + relu" in capfd.readouterr().err


def test_an_op_that_we_lack_runs_in_aten_and_is_reported(tmp_path, capfd):
    def function(x):
        return torch.fft.rfft(x.tanh()).abs() * 2

    with pytest.warns(halograd.torch.FallbackWarning) as caught:
        check(function, variable(3, 8), explain=tmp_path, strict=False)
    assert any("_fft_r2c" in str(each.message) for each in caught)
    assert "fallback  aten._fft_r2c" in capfd.readouterr().err
    assert any("_fft_r2c" in path.read_text() for path in tmp_path.glob("*.dot"))
    torch.compiler.reset()
    with pytest.raises(Exception, match="would fall back"):
        compiled(function)(variable(3, 8))


@pytest.mark.filterwarnings("ignore::halograd.torch.FallbackWarning")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.view_as_complex(x).abs(),
        lambda x: torch.linalg.svdvals(x),
        lambda x: x[x > 0].exp().sum() * x,
    ],
)
def test_what_no_program_can_state_is_still_right(function):
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        check(function, variable(5, 2), strict=False)


def test_a_bad_index_is_refused_before_an_input_is_written():
    def function(table, indices, counter):
        counter.add_(1)
        return F.embedding(indices, table).relu()

    counter = torch.zeros(3)
    with pytest.raises(IndexError, match="embedding"):
        compiled(function)(torch.randn(4, 5), torch.tensor([1, 4]), counter)
    assert not counter.any()


def test_threads_share_a_compiled_function():
    fast, inputs = compiled(lambda x: (x @ x).tanh().sum(0) * x), torch.randn(16, 60, 60).unbind()
    fast(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(fast, inputs * 8))
    assert_close(found, [fast(x) for x in inputs * 8], rtol=0, atol=0)


def test_an_unknown_option_is_named():
    with pytest.raises(Exception, match="has no 'explian'"):
        compiled(lambda x: x + 1, explian=True)(torch.ones(2))


def test_the_cache_survives_damage_and_neighbours_with_no_compiler(tmp_path):
    code = (
        "import torch; f = lambda x: (x.sin() * x).tanh() + 1; x = torch.randn(300, 300);"
        "torch.testing.assert_close(torch.compile(f, backend='halograd')(x), f(x))"
    )

    def run(count, **variables):
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "PATH": "", **variables}
        children = [
            subprocess.Popen([sys.executable, "-c", code], env=environment) for _ in range(count)
        ]
        assert [child.wait() for child in children] == [0] * count
        return [path for path in tmp_path.glob("halograd/programs/**/*") if path.is_file()]

    files = run(2)
    contents = [path.read_bytes() for path in files]
    assert files
    for path, content in zip(files, contents, strict=True):
        path.write_bytes(content[:-9] + bytes(9))
    run(1)
    assert [path.read_bytes() for path in files] == contents
    files[0].unlink()
    assert not run(1, HALOGRAD_CACHE_MB="0")
