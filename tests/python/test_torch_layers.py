"""Layers that ATen runs as one op: those of transformers in inference, and recurrent ones."""

import itertools

import pytest
import torch
from torch import nn

from halograd.torch import accelerate

pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
LENGTHS = torch.tensor([5, 1, 7, 3])
PADDING = torch.arange(9) >= LENGTHS[:, None]
CAUSAL = torch.ones(9, 9, dtype=torch.bool).triu(1)
MASKS = {
    "none": (None, None),
    "padded": (None, PADDING),
    "gaps": (None, PADDING.roll(1, 1)),
    "causal": (CAUSAL, None),
    "both": (CAUSAL, PADDING),
}


def assert_as_in_eager(function):
    torch.manual_seed(1)
    with accelerate(strict=True) as stats:
        found = function()
    torch.manual_seed(1)
    torch.testing.assert_close(found, function(), rtol=1e-9, atol=1e-9, equal_nan=True)
    return stats


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("masks", MASKS)
@pytest.mark.parametrize(("activation", "norm_first"), [("relu", False), ("gelu", True)])
def test_an_encoder(activation, norm_first, masks, context):
    layer = nn.TransformerEncoderLayer(
        8, 2, 12, 0, activation, batch_first=True, norm_first=norm_first
    )
    encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=not norm_first).double().eval()
    x = torch.randn(4, 9, 8, dtype=torch.float64)
    with context():
        assert_as_in_eager(lambda: encoder(x, *MASKS[masks]))


def test_padding_costs_no_products_and_hides_nan(tmp_path):
    encoder = nn.TransformerEncoder(
        nn.TransformerEncoderLayer(8, 2, 12, batch_first=True), 1
    ).eval()
    x = torch.randn(4, 9, 8).masked_fill(PADDING[..., None], torch.nan)
    x[0, 4] = torch.nan
    with torch.no_grad(), accelerate(strict=True, record_shapes=True) as stats:
        y = encoder(x, src_key_padding_mask=PADDING)
    stats.write_shapes(tmp_path / "calls.txt")
    assert f"mat1=f32[{LENGTHS.sum()},12]" in (tmp_path / "calls.txt").read_text()
    assert y[1:].isfinite().all()


@pytest.mark.parametrize("masks", MASKS)
def test_attention_with_and_without_its_weights(masks):
    attention = nn.MultiheadAttention(8, 2, batch_first=True).double().eval()
    x = torch.randn(4, 9, 8, dtype=torch.float64)
    mask, padding = MASKS[masks]
    with torch.no_grad():
        for weights, mean in ((False, True), (True, True), (True, False)):
            assert_as_in_eager(lambda w=weights, m=mean: attention(x, x, x, padding, w, mask, m))


RECURRENT = [
    (kind, {"bias": bias, "bidirectional": both, "batch_first": both, "dropout": 0.3 * bias})
    for kind, bias, both in itertools.product([nn.GRU, nn.LSTM], [True, False], [False, True])
] + [(nn.LSTM, {"proj_size": 3, "bias": bias}) for bias in (True, False)]


@pytest.mark.parametrize(("kind", "options"), RECURRENT)
def test_a_recurrent_layer_to_the_second_order(kind, options):
    layer = kind(5, 7, 2, **options).double()
    x = torch.randn(4, 3, 5, dtype=torch.float64, requires_grad=True)
    variables = [x, *layer.parameters()]

    def results():
        y, last = layer(x)
        loss = y.sin().sum() + last[-1].square().sum()
        first = torch.autograd.grad(loss, variables, retain_graph=True)
        again = torch.autograd.grad(loss, x, create_graph=True)[0]
        return y, last, first, torch.autograd.grad(again.square().sum(), variables)

    assert f"halograd.{kind.__name__.lower()}_gates" in assert_as_in_eager(results).served
