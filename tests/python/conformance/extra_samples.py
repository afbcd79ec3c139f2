"""Calls that reach the ops and overloads that op_db's samples do not."""

import torch
from torch.nn import functional as F
from torch.testing import make_tensor

from conformance.calls import Call

aten = torch.ops.aten

OPTIMIZERS = [
    (torch.optim.SGD, {}),
    (torch.optim.SGD, {"momentum": 0.875, "nesterov": True, "weight_decay": 0.125}),
    (torch.optim.SGD, {"momentum": 0.5, "dampening": 0.25, "maximize": True}),
    (torch.optim.Adam, {}),
    (torch.optim.Adam, {"weight_decay": 0.125, "amsgrad": True, "maximize": True}),
    (torch.optim.AdamW, {}),
    (torch.optim.AdamW, {"betas": (0.5, 0.75), "eps": 0.01, "amsgrad": True}),
]


def calls_for(dtype):
    torch.default_generator.manual_seed(0)

    def x(*shape, low=-2, high=2):
        return make_tensor(shape, dtype=dtype, device="cpu", low=low, high=high)

    def variable(*shape):
        return x(*shape).requires_grad_()

    if not dtype.is_floating_point:
        return []
    rows = torch.tensor([2, 0, 2])
    # ATen has no float64 product with these, so the samples' sums must be exact.
    packed = x(5, 64, low=-128, high=127).char()
    statistics = (x(3), x(3, low=0.5))
    return [
        *(
            Call(_take_steps, (kind, options | {way: True}, [x(3, 37), x(5), x(), x(0, 2)]))
            for kind, options in OPTIMIZERS
            for way in ("foreach", "fused")
        ),
        Call(
            aten._native_batch_norm_legit_no_training,
            (variable(2, 3, 5), x(3), x(3), *statistics, 0.1, 1e-5),
        ),
        Call(
            aten._native_batch_norm_legit_no_training,
            (variable(4, 3), None, None, *statistics, 0.1, 1e-3),
        ),
        *(
            Call(aten.native_dropout, (variable(5, 37), p, train))
            for p in (0, 0.25, 1)
            for train in (True, False)
        ),
        Call(F.interpolate, (variable(2, 3, 4, 5),), {"scale_factor": 2}),
        Call(F.interpolate, (variable(2, 3, 7, 5),), {"scale_factor": (0.6, 1.7)}),
        Call(F.interpolate, (variable(1, 2, 4, 9),), {"size": (7, 4)}),
        Call(aten.upsample_nearest2d.vec, (variable(1, 2, 4, 9), [7, 4], None)),
        Call(aten.upsample_bilinear2d.vec, (variable(1, 2, 4, 9), None, False, [1.5, 2.0])),
        Call(aten.upsample_nearest1d.vec, (variable(1, 2, 9), [4], None)),
        Call(aten.upsample_nearest3d.vec, (variable(1, 2, 3, 4, 9), None, [2.0, 1.5, 0.5])),
        Call(aten.upsample_linear1d.vec, (variable(1, 2, 9), [14], True, None)),
        Call(aten.upsample_bicubic2d.vec, (variable(1, 2, 4, 9), None, False, [1.5, 2.0])),
        Call(aten.upsample_trilinear3d.vec, (variable(1, 2, 3, 4, 9), [5, 3, 9], False, None)),
        Call(aten._weight_int8pack_mm.default, (x(3, 64).round(), packed, x(5).round())),
        Call(aten.bernoulli.p, (x(5, 37), 0.25)),
        Call(aten._foreach_pow.ScalarAndTensor, (1.5, [variable(3, 4), variable(5)])),
        Call(aten.rms_norm.default, (variable(2, 3, 37), [37], variable(37), 0.5)),
        Call(aten.rms_norm.default, (variable(2, 3, 37), [3, 37])),
        Call(aten._unsafe_index.Tensor, (variable(3, 4, 5), [None, rows])),
        *(
            Call(op.default, (variable(4, 5), [chosen], variable(3, 5), accumulate))
            for op in (aten._index_put_impl, aten._unsafe_index_put)
            for chosen, accumulate in ((rows, True), (torch.tensor([3, 0, -2]), False))
        ),
        Call(aten.max.other, (variable(3, 4), variable(4))),
        Call(aten.min.other, (variable(3, 4), variable(4))),
        Call(aten.bernoulli_.float, (x(5, 37), 0.25)),
        Call(aten.bernoulli_.Tensor, (x(5, 37), x(37, low=0, high=1))),
        *(
            Call(overload, (*([variable(3, 4), x(5)] for _ in range(3)), scalars))
            for op in (aten._foreach_addcmul, aten._foreach_addcdiv)
            for overload, scalars in (
                (op.Tensor, torch.tensor([0.5, -2])),
                (op.ScalarList, [0.5, -2]),
            )
        ),
    ]


def _take_steps(kind, options, parameters):
    optimizer = kind(parameters, lr=0.125, **options)
    for step in range(3):
        for parameter in parameters:
            parameter.grad = torch.sin(3 * parameter + step)
        torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        optimizer.step()
