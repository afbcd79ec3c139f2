"""Random functions of ops, views and writes in place."""

import contextlib
import random

import torch

functional = torch.nn.functional

_SHAPES = [(4, 6), (2, 3, 4), (6, 1), (3, 3), (2, 4, 3, 5), (12,), (), (5, 17)]
# In a and b, a dimension d of a, and a position i along it.
_OPS = """
a.tanh(); a.sin() * b; a + b; a - 0.5 * b; a / (2 + b * b); a.sigmoid(); -a; a * a; 1 - a
functional.gelu(a); functional.silu(a) * b; (a * a + 1).rsqrt(); (a * a + 1).log(); a.relu()
torch.where(a > 0.11, a, b); torch.maximum(a, b + 0.013); a.clamp(-0.71, 0.63)
a.masked_fill(b < -0.21, 0.3); a.sum({d}); a.mean({d}, keepdim=True); a.sum(); a.amax({d})
a.logsumexp({d}); a.var({d}, correction=0); a.softmax({d}); a.log_softmax({d}); a.cumsum({d})
a - a.mean({d}, keepdim=True); (a * b).sum({d}, keepdim=True)
functional.layer_norm(a, a.shape[-1:], eps=0.1); a @ b; a @ b.mT; a.mT @ b; a.clone()
a.contiguous(); torch.cat([a, b], {d}); torch.stack([a, b], {d}); a.flip({d}); a.roll({i}, {d})
a.tril(); functional.pad(a, (1, 2)); a.index_select({d}, torch.arange(3) % a.size({d}))
a.repeat_interleave(2, {d}); a.new_ones(a.shape); a.detach() * b
functional.conv2d(a, b[:2, :, :2, :2], padding=1); functional.avg_pool2d(a, 2, 1)
(a > b).to(a.dtype) * a
"""
_VIEWS = """
a.transpose({d}, -1); a.flatten(); a.unsqueeze({d}); a.squeeze(); a.select({d}, {i})
a.narrow({d}, {i}, 1); a[..., ::2]; a[1:]; a[..., :-1]; a.reshape(-1, 2); a.view(3, -1)
a.diagonal(); a.movedim(0, -1); a.chunk(2, {d})[-1]; a.unbind({d})[{i}]; a.expand(2, *a.shape)
a.unfold({d}, 2, 2); a.view_as(b)
"""
_WRITES = """
a.add_(b.clone()); a.mul_(0.7); a.copy_(b.cos()); a.zero_(); a.fill_(0.4); a.tanh_(); a.relu_()
a.mul_(b.sin()); a.masked_fill_(b > 0.17, -0.2); a.select({d}, {i}).sub_(1)
a.addcmul_(b.clone(), b.cos(), value=0.5)
a.index_add_({d}, torch.zeros(1).long(), b.narrow({d}, 0, 1).clone()); a.narrow({d}, {i}, 1).mul_(2)
"""
_KINDS = [
    [t.strip() for t in text.strip().replace("\n", ";").split(";")]
    for text in (_OPS, _VIEWS, _WRITES)
]
_MOST_ELEMENTS = 2000


class Graph:
    """Eager runs it, with both derivatives. Its last input has no gradient, and may be written."""

    def __init__(self, seed):
        self._seed, self._draw = seed, random.Random(seed)
        first = self._draw.choice(_SHAPES)
        self._shapes = [self._draw.choice([first, first, first[1:], first[::-1]]) for _ in range(3)]
        while True:
            self.text = self._new_text()
            scope = {"torch": torch, "functional": functional}
            exec(self.text, scope)
            self.function = scope["function"]
            with contextlib.suppress(RuntimeError):
                self.expected = self.observe(self.function)
                return

    def inputs(self):
        generator = torch.Generator().manual_seed(self._seed)
        found = [torch.randn(s, generator=generator, dtype=torch.float64) for s in self._shapes]
        return [found[0].requires_grad_(), found[1].requires_grad_(), found[2]]

    def _new_text(self):
        draw, values, lines = self._draw, self.inputs(), []
        length = draw.randint(4, 14)
        while len(lines) < length:
            a, b = (max(draw.randrange(len(values)) for _ in range(2)) for _ in range(2))
            d = draw.randrange(max(values[a].dim(), 1))
            i = draw.randrange(values[a].size(d) if values[a].dim() else 1)
            (kind,) = draw.choices(_KINDS, (5, 3, 2))
            text = draw.choice(kind).format(d=d, i=i)
            # Eager's own result is undefined for a write to repeated elements.
            if kind is _KINDS[2] and 0 in values[a].stride():
                continue
            with contextlib.suppress(RuntimeError, IndexError, ValueError):
                result = eval(text, globals(), {"a": values[a], "b": values[b]})
                if 0 < result.numel() <= _MOST_ELEMENTS:
                    lines.append(f"a, b = t{a}, t{b}; t{len(values)} = {text}")
                    values.append(result)
        results = [len(values) - 1, *draw.sample(range(len(values)), 2)]
        lines.append("return " + ", ".join(f"t{index}" for index in results))
        return "\n    ".join(["def function(t0, t1, t2):", *lines])

    def observe(self, function):
        """The results, the inputs afterwards, and the first and second derivatives."""
        inputs = self.inputs()
        found = [*function(*inputs), *inputs]

        def derivatives(outputs, **options):
            terms = [(y + 0.3).sin().sum() for y in outputs if y.requires_grad]
            if not terms:
                return [torch.zeros_like(x) for x in inputs[:2]]
            return torch.autograd.grad(sum(terms), inputs[:2], materialize_grads=True, **options)

        plain = derivatives(found, retain_graph=True)
        first = derivatives(found, create_graph=True)
        return [y.detach() for y in (*found, *plain, *first, *derivatives(first))]
