"""Random ops: accelerate() takes ATen's numbers, and torch.ops.halograd draws its own.

For those, the reference is the distribution itself.
"""

import contextlib
import math

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from halograd.torch import accelerate

ours = torch.ops.halograd
COUNT = 1 << 18
DRAWS = {
    "bernoulli": lambda x, p: ours.bernoulli(torch.full_like(x, p)),
    "bernoulli_.float": lambda x, p: ours.bernoulli_(torch.empty_like(x), p),
    "bernoulli_.Tensor": lambda x, p: ours.bernoulli_.Tensor(torch.empty_like(x), torch.tensor(p)),
    "native_dropout": lambda x, p: ours.native_dropout(x, 1 - p, True)[1],
}
every_draw = pytest.mark.parametrize("name", DRAWS)


def draw(name, p, dtype=torch.float32):
    return DRAWS[name](torch.ones(COUNT, dtype=dtype), p).bool()


def assert_happens_at_rate(events, p):
    """Within five standard deviations."""
    deviation = math.sqrt(p * (1 - p) / events.numel())
    assert abs(events.double().mean().item() - p) <= 5 * deviation


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("p", [0, 2**-10, 0.25, 0.875, 1])
@every_draw
def test_the_rate_is_p(name, p, dtype):
    torch.manual_seed(0)
    assert_happens_at_rate(draw(name, p, dtype), p)


@every_draw
def test_neighbours_and_calls_are_independent(name):
    torch.manual_seed(0)
    first, second = draw(name, 0.5), draw(name, 0.5)
    assert_happens_at_rate(first == second, 0.5)
    for step in (1, 2, 4, 16, 4096, COUNT // 2):
        assert_happens_at_rate(first[step:] == first[:-step], 0.5)


@every_draw
def test_the_seed_alone_decides_the_mask(name):
    """The comparisons with float64 rely on this."""
    masks = []
    for dtype in (torch.float32, torch.float64, torch.bfloat16):
        torch.manual_seed(1)
        masks.append(draw(name, 0.25, dtype))
    assert all(torch.equal(mask, masks[0]) for mask in masks)


def test_dropout_scales_what_it_keeps():
    x = torch.randn(5, 67, dtype=torch.float64)
    out, mask = torch.ops.halograd.native_dropout(x, 0.25, True)
    torch.testing.assert_close(out, x * mask / 0.75)


def test_the_numbers_behind_the_masks_are_uniform():
    numbers = torch.ops.halograd._uniform(torch.full([COUNT], 7), torch.arange(COUNT))
    assert numbers.min() >= 0
    assert numbers.max() < 1
    for bound in torch.linspace(0, 1, 33).tolist():
        assert_happens_at_rate(numbers < bound, bound)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_rand_is_uniform_below_one(dtype):
    torch.manual_seed(0)
    numbers = ours.rand([COUNT // 4, 4], dtype=dtype)
    assert (numbers.dtype, numbers.shape) == (dtype, (COUNT // 4, 4))
    for bound in torch.linspace(0, 1, 33).tolist():
        assert_happens_at_rate(numbers < bound, bound)


def test_randn_is_normal():
    torch.manual_seed(0)
    numbers = ours.randn([COUNT])
    assert numbers.dtype == torch.float32
    for bound in torch.linspace(-4, 4, 33).tolist():
        assert_happens_at_rate(numbers < bound, math.erfc(-bound / math.sqrt(2)) / 2)
    assert_happens_at_rate(numbers[1:] > numbers[:-1], 0.5)


def test_randperm_gives_each_order_alike():
    torch.manual_seed(0)
    assert torch.equal(ours.randperm(COUNT).sort().values, torch.arange(COUNT))
    codes = torch.stack([ours.randperm(3) for _ in range(3000)]) @ torch.tensor([3, 1, 0])
    for code in (1, 2, 3, 5, 6, 7):
        assert_happens_at_rate(codes == code, 1 / 6)


ATENS = {
    "rand": lambda x, **g: torch.rand(x.shape, **g),
    "randn": lambda x, **g: torch.randn(x.shape, **g),
    "randn/out": lambda x, **g: torch.randn(x.shape, out=x, **g),
    "randn_like": torch.randn_like,
    "randint": lambda x, **g: torch.randint(-5, 100, x.shape, **g),
    "randperm": lambda _, **g: torch.randperm(50, **g),
    "normal": lambda x, **g: torch.normal(x, x, **g),
    "multinomial": lambda x, **g: torch.multinomial(x, 3, **g),
    "poisson": torch.poisson,
    "bernoulli": torch.bernoulli,
    "bernoulli_": torch.Tensor.bernoulli_,
    "exponential_": torch.Tensor.exponential_,
    "normal_": torch.Tensor.normal_,
    "random_": torch.Tensor.random_,
    "uniform_": torch.Tensor.uniform_,
    "native_dropout": lambda x, **_: torch.native_dropout(x, 0.3, True)[0],
    "rrelu": lambda x, **g: torch.rrelu(x, training=True, **g),
}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("own_generator", [False, True])
@pytest.mark.parametrize("name", ATENS)
def test_accelerate_takes_atens_numbers_and_counts_nothing(name, own_generator, mode):
    def run(context):
        torch.manual_seed(1)
        given = {"generator": torch.Generator().manual_seed(2)} if own_generator else {}
        x = torch.rand(37, 5).t()
        with mode(), context as stats:
            drawn = ATENS[name](x, **given)
        return stats, (drawn, torch.rand(3), torch.rand(3, **given))

    stats, found = run(accelerate(strict=True))
    torch.testing.assert_close(found, run(contextlib.nullcontext())[1], rtol=0, atol=0)
    assert not stats.served + stats.fallbacks


def test_a_random_op_that_only_computes_is_a_fallback():
    with accelerate() as stats:
        F.rrelu(torch.ones(3), training=False)
    assert stats.fallbacks == {"aten.rrelu_with_noise.default": 1}


NOISY = {
    "dropout": F.dropout,
    "dropout2d": F.dropout2d,
    "alpha_dropout": lambda x: F.alpha_dropout(x, training=True),
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5),
    "gumbel_softmax": F.gumbel_softmax,
    "cropped": lambda x: F.dropout(F.pad(x.mT, (0, -1))),
    "indexed": lambda x: F.dropout(x.mT[torch.tensor([1, 0])]),
    "noise": lambda x: x * torch.randn_like(x),
}


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("inside", ["forward", "backward"])
@pytest.mark.parametrize("name", NOISY)
def test_a_checkpoint_draws_the_same_on_either_side(name, inside, reentrant):
    def gradient(**contexts):
        torch.manual_seed(0)
        x = torch.randn(2, 6, 5, 8, dtype=torch.float64, requires_grad=True)
        with contexts.get("forward", contextlib.nullcontext()):
            y = checkpoint(NOISY[name], x, use_reentrant=reentrant)
        with contexts.get("backward", contextlib.nullcontext()):
            y.square().sum().backward()
        return y, x.grad

    torch.testing.assert_close(gradient(**{inside: accelerate(strict=True)}), gradient())
