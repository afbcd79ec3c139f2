"""The jobs of whole programs: through torch.compile's backend, exported, and by their peers."""

from __future__ import annotations

import contextlib
import copy
import io
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime
import torch
import torch._inductor.config
from torch import Tensor, nn

import halograd.torch
from bench.peers import published, user
from bench.peers.case import Job, difference
from bench.peers.exported import Exported
from bench.peers.results import BACKEND, COMPILED, EAGER, EXPORTED, ONNX
from examples.force_field import train as force_field
from examples.text_generator import export_smollm as generator

# Each gives the jobs by contender, and how far halograd's results are from eager's.
Jobs = tuple[dict[str, Job], float]
Compilers = dict[str, Callable[[Any], Any]]

_WARM_UP_STEPS = 2


class _Then(nn.Module):  # type: ignore[misc]
    def __init__(self, network: nn.Module, last: Callable[[Any], Tensor]) -> None:
        super().__init__()
        self.network, self._last = network, last

    def forward(self, x: Tensor) -> Tensor:
        return self._last(self.network(x))


def jobs(name: str, folder: Path, has_inductor: bool) -> Jobs:
    torch.compiler.reset()
    torch.manual_seed(0)
    torch._dynamo.config.allow_rnn = True
    # So no time of PyTorch's kernels can pass for halograd's.
    warnings.simplefilter("error", halograd.torch.FallbackWarning)
    kind, subject, *use = name.split("/")
    torch._inductor.config.freezing = use in (["1"], ["8"])
    backends = {BACKEND: "halograd", **({COMPILED: "inductor"} if has_inductor else {})}
    if kind == "formula":
        return _formula(subject, backends)
    if not use:
        return _force_field() if subject == "force_field" else _generation(folder)
    compilers: Compilers = {way: partial(torch.compile, backend=b) for way, b in backends.items()}
    compilers[EAGER] = lambda function: function
    if use == ["step"]:
        return _training(subject, folder, compilers)
    return _inference(subject, int(use[0]), folder, compilers)


def _compared(all_jobs: dict[str, Job]) -> Jobs:
    results = {way: job() for way, job in all_jobs.items()}
    ours = (results[way] for way in (BACKEND, EXPORTED) if way in results)
    return all_jobs, max(difference(found, results[EAGER]) for found in ours)


def _formula(op: str, backends: dict[str, str]) -> Jobs:
    case = user.UserCase(op)
    found = {way: case.fastest_formula(b) for way, b in {**backends, EAGER: None}.items()}
    return found, difference(found[BACKEND](), case.reference())


def _onnx_job(model: nn.Module, x: Tensor, folder: Path) -> Job:
    path = str(folder / "model.onnx")
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Its tracer leaves tensors in the attributes of some models.
        torch.onnx.export(copy.deepcopy(model), (x,), path, input_names=["x"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return partial(onnxruntime.InferenceSession(path, options).run, None, {"x": x.numpy()})


def _inference(network: str, batch: int, folder: Path, compilers: Compilers) -> Jobs:
    make_model, make_inputs = published.NETWORKS[network]
    model, x = make_model().eval(), make_inputs(batch)

    def infer(run: Any) -> list[Tensor]:
        with torch.no_grad():
            return [published.decode(run, x) if network == "smollm" else published.first(run(x))]

    found: dict[str, Job] = {way: partial(infer, make(model)) for way, make in compilers.items()}
    if network == "mlp":
        # PyTorch's own cost of a call would be all that is measured.
        found = {EAGER: found[EAGER]}
    if network != "smollm":
        plain = _Then(model, published.first).eval()
        found[ONNX] = _onnx_job(plain, x, folder)
        if batch == 1:
            halograd.torch.export(plain, (x,), folder)
            found[EXPORTED] = Exported(folder).job("run", [x])
    return _compared(found)


def training_model(network: str) -> tuple[nn.Module, Tensor]:
    """It gives the loss."""
    make_model, make_inputs = published.NETWORKS[network]
    return _Then(make_model(), published.loss_of).train(), make_inputs(8)


def new_optimizer(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.AdamW(model.parameters(), lr=1e-5)


def step_job(model: nn.Module, x: Tensor, make: Callable[[Any], Any]) -> Job:
    optimizer = new_optimizer(model)

    def update() -> None:
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()

    forward, compiled_update = make(model), make(update)

    def step() -> list[Tensor]:
        loss = forward(x)
        loss.backward()
        compiled_update()
        optimizer.zero_grad()
        return [loss]

    return step


def _training(network: str, folder: Path, compilers: Compilers) -> Jobs:
    """Each contender draws its own dropout, so they are compared without, after their steps."""
    model, x = training_model(network)
    halograd.torch.export(model, (x,), folder, optimizer=new_optimizer(model), max_grad_norm=1)
    models, library = {way: copy.deepcopy(model) for way in compilers}, Exported(folder)
    found = {way: step_job(models[way], x, make) for way, make in compilers.items()}
    found[EXPORTED] = library.job("step", [x])
    for job in [*found.values()] * _WARM_UP_STEPS:
        job()
    with torch.no_grad():
        losses = {way: [models[way].eval()(x)] for way in (BACKEND, EAGER)}
    for each in models.values():
        each.train()
    return found, max(difference(own, losses[EAGER]) for own in (losses[BACKEND], library.run(x)))


def _force_field() -> Jobs:
    model, batch = force_field.ForceField(), force_field.molecules()

    def job(make: Callable[[Any], Any]) -> Job:
        own = copy.deepcopy(model)
        energy, optimizer = make(own), torch.optim.Adam(own.parameters())
        return lambda: [force_field.step(energy, optimizer, *batch)]

    return _compared(
        {BACKEND: job(partial(torch.compile, backend="halograd")), EAGER: job(lambda f: f)}
    )


def _generation(folder: Path) -> Jobs:
    """New tokens alone, after a prompt."""
    make_model, make_inputs = published.NETWORKS["smollm"]
    model, tokens = make_model().eval().bfloat16(), make_inputs(1)
    prompt, seen = published.NEW_TOKENS, torch.ones(tokens.size(1), dtype=torch.bool)
    generator.export(str(folder))
    library = Exported(folder, "smollm")
    library.run(tokens[0, :prompt], seen[:prompt])
    steps = [
        library.job("run", [tokens[0, i : i + 1], seen[: i + 1]]) for i in range(prompt, len(seen))
    ]
    with torch.no_grad():
        cache = model(tokens[:, :prompt], use_cache=True).past_key_values

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def in_eager() -> list[Tensor]:
        own = copy.deepcopy(cache)
        scores = [model(token, past_key_values=own)[0] for token in tokens[:, prompt:].split(1, 1)]
        return [scores[-1].flatten().float()]

    return _compared({EXPORTED: lambda: [step() for step in steps][-1], EAGER: in_eager})
