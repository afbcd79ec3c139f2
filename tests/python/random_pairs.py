"""Writes a random op twice, in the DSL and in PyTorch, from what finite differences cannot check:
indices from floats, tangent rules that are not the derivative, and arms that would give NaN."""

import random

import torch

HEADER = "#include <halograd/dsl.h>\n\nusing namespace halograd::dsl;\n\n"


def ruled(value, slope):
    """`value(a)`, with the derivative `slope(a, result)` at every order."""

    class Ruled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a):
            result = value(a)
            ctx.save_for_backward(a, result)
            return result

        @staticmethod
        def backward(ctx, g):
            return g * slope(*ctx.saved_tensors)

    return Ruled.apply


def guarded(condition, arm, a, otherwise):
    return torch.where(condition, arm(torch.where(condition, a, 0.5)), otherwise)


round_through = ruled(lambda a: (3 * a).round(), lambda a, _: 3 + 0 * a)
spike = ruled(lambda a: (a > 0.1).double(), lambda a, _: 1 / (1 + a * a))
growth = ruled(lambda a: (2 * a).floor() + 0.5, lambda _, y: y.sin())
doubled_root = ruled(torch.sqrt, lambda _, y: 1 / y)

# Each has the DSL's expression in a and b, and the same in PyTorch.
PLAIN = [
    ("tanh({a}) * {b}", lambda a, b: a.tanh() * b),
    ("sin({a} + {b})", lambda a, b: (a + b).sin()),
    ("{a} - 0.4 * sin(sum({a} * {b}, {c}))", lambda a, b: a - 0.4 * (a * b).sum(1, True).sin()),
    ("cumulative_sum({a}, {c}.front()) * 0.5", lambda a, _: a.cumsum(1) * 0.5),
]
RULES = [
    (
        "with_tangent(round(3 * {a}), 3 * d({a})) * sin({b})",
        lambda a, b: round_through(a) * b.sin(),
    ),
    (
        "with_tangent({a} > 0.1, d({a}) / (1 + {a} * {a})) * {b} + {a}",
        lambda a, b: spike(a) * b + a,
    ),
    (
        "cos(with_tangent(floor(2 * {a}) + 0.5, sin(floor(2 * {a}) + 0.5) * d({a})) * {b})",
        lambda a, b: (growth(a) * b).cos(),
    ),
]
ARMS = [
    (
        "select(abs({a}) < 0.8, acos({a}) * {b}, {a})",
        lambda a, b: guarded(a.abs() < 0.8, lambda s: s.acos() * b, a, a),
    ),
    (
        "select({a} < 0.2, {b}, log({a}) * sum({b}, {c}))",
        lambda a, b: guarded(a >= 0.2, lambda s: s.log() * b.sum(1, True), a, b),
    ),
    (
        "select(sum({a}, {c}) > 0.2 && {b} > -0.5, sqrt(sum({a}, {c})) * {b}, {a})",
        lambda a, b: guarded(
            (a.sum(1, True) > 0.2) & (b > -0.5), lambda s: s.sqrt() * b, a.sum(1, True), a
        ),
    ),
    (
        "select({a} > 0.2, with_tangent(sqrt({a}), d({a}) / sqrt({a})) * {b}, {b})",
        lambda a, b: guarded(a > 0.2, lambda s: doubled_root(s) * b, a, b),
    ),
]
INDICES = ["{} + 1", "2 * {} - 1", "1 - {}", "({} + 7) % 5 - 1"]


def read_at(a, index, fill):
    inside = (index >= 0) & (index < a.shape[1])
    return torch.where(inside, a.gather(1, index.clamp(0, a.shape[1] - 1)), fill)


class Pair:
    """The op takes x and the positions p, both matrices. `reference` is the same in PyTorch."""

    def __init__(self, seed):
        self.name = f"pair_{seed}"
        draw = random.Random(seed)
        self._steps = []
        self._lines = [
            'const Axis r = op.axis("R"), c = op.axis("C"), i = op.axis("I")',
            'const Tensor t0 = op.input("x", {r, c})',
            'const Tensor p = op.input("p", {r, i}).constant()',
        ]
        kinds = [draw.choice([PLAIN, RULES, ARMS]), RULES, ARMS, INDICES]
        draw.shuffle(kinds)
        columns, oldest = "c", 0
        for last, kind in enumerate(kinds):
            other, choice = draw.randint(oldest, last), draw.choice(kind)
            if kind is INDICES:
                text = f"t{last}.at({{{{c, {choice.format('to_integer(p)')}}}}}, 0.3)"
                self._steps.append((choice, other))
                columns, oldest = "i", last + 1
            else:
                text = choice[0].replace("{c}.front()", columns)
                text = text.format(a=f"t{last}", b=f"t{other}", c=f"{{{columns}}}")
                self._steps.append((choice[1], other))
            self._lines.append(f"const Tensor t{last + 1} = {text}")
        self._lines.append(f'op.output("out", {{r, i}}, t{len(kinds)})')

    def text(self):
        return "".join([f"HG_OP({self.name}) {{\n", *(f"  {x};\n" for x in self._lines), "}\n"])

    def reference(self, x, p):
        values = [x]
        for step, other in self._steps:
            if isinstance(step, str):
                index = eval(step.format("whole"), {"whole": p.long()})
                values.append(read_at(values[-1], index, 0.3))
            else:
                values.append(step(values[-1], values[other]))
        return values[-1]
