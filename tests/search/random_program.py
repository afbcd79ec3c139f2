"""Writes a random op in the DSL. `python3 random_program.py SEED` prints one."""

import random
import sys
from dataclasses import dataclass

HEADER = "#include <halograd/dsl.h>\n\nusing namespace halograd::dsl;\n\n"
MOST_AXES = 4

# All are finite everywhere, and grow slowly.
UNARY = [
    "tanh({a})",
    "sigmoid({a})",
    "sin({a})",
    "-{a}",
    "{a} * {a}",
    "0.5 * {a} + 1",
    "exp(-{a} * {a})",
    "log(1 + {a} * {a})",
    "rsqrt(1 + {a} * {a})",
    "abs({a} + 0.3)",
    "maximum({a}, 0.3)",
    "select({a} < 0.1, 0.2 * {a}, {a})",
    "select(abs({a}) < 0.8, acos({a}), {a})",
    "with_tangent(atan({a}), d({a}) / (1 + {a} * {a})) * {a}",
]
BINARY = [
    "{a} + {b}",
    "{a} - 0.7 * {b}",
    "{a} * {b}",
    "{a} * {b}",
    "{a} / (1 + {b} * {b})",
    "minimum({a}, {b} + 0.3)",
    "select({b} > 0.1, {a}, {b} * 0.6)",
    "select({b} < 0.2, {a}, {a} * log({b}))",
    "lerp({a}, {b}, 0.3)",
]
# Each shrinks a change of the previous state h.
STEPS = [
    "0.9 * tanh({b}) * h + {a}",
    "tanh(0.7 * h + {a} * {b})",
    "maximum(0.6 * h, {a}) + 0.1 * {b}",
    "select({b} > 0.4, {a}, 0.8 * sin(h) + {a})",
    "lerp(h, {a}, 0.1 + 0.8 * sigmoid({b}))",
]
REDUCTIONS = [
    "sum({a}, {over})",
    "sum({a}, {over})",
    "sum({a}, {over}) / (1 + size({over}))",
    "moments({a}, {over}).mean",
    "moments({a}, {over}).variance",
    "tanh(max({a}, {over}))",
    "sigmoid(min({a}, {over}))",
    "product(1 + tanh({a}) / (2 + size({over})), {over})",
]


@dataclass(frozen=True)
class Value:
    name: str
    axes: tuple


def braced(words):
    return "{" + ", ".join(words) + "}"


def union(*groups):
    return tuple(dict.fromkeys(axis for group in groups for axis in group))


def without(axes, others):
    return tuple(axis for axis in axes if axis not in others)


class Program:
    """Each step adds a value, mostly from the latest one, or else does nothing."""

    def __init__(self, seed):
        self.name = f"program_{seed}"
        self._random = random.Random(seed)
        self._lines = []
        self._run = None
        self._values = []
        self._unused = []
        self._input(self._first_axes())
        steps = [self._unary, self._binary, self._reduce, self._normalize, self._contract]
        steps += [self._window, self._shift, self._gather, self._scatter, self._scan]
        steps += [self._recur]
        for step in self._random.choices(steps, [3, 5, 3, 2, 2, 2, 1, 1, 1, 1, 2], k=2 + seed % 5):
            step(self._operand())
        self._outputs()

    def text(self):
        return "".join([f"HG_OP({self.name}) {{\n", *(f"  {x};\n" for x in self._lines), "}\n"])

    def _chance(self, odds):
        return self._random.random() < odds

    def _some(self, axes, least=1):
        return tuple(self._random.sample(axes, self._random.randint(least, len(axes))))

    def _declare(self, kind, letter, expression):
        name = f"{letter}{len(self._lines)}"
        self._lines.append(f"const {kind} {name} = " + expression.replace("NAME", f'"{name}"'))
        return name

    def _axis(self, extent=None):
        return self._declare("Axis", "a", f"op.axis(NAME, {extent})" if extent else "op.axis(NAME)")

    def _first_axes(self):
        axes = [self._axis() for _ in range(self._random.randint(1, 3))]
        if self._chance(0.3):
            self._run = self._declare("Axis", "a", "op.axes(NAME)")
            axes.insert(self._random.randint(0, len(axes)), self._run)
        return tuple(axes)

    def _dimension(self, value):
        """An axis that is one dimension, or None."""
        return self._random.choice(without(value.axes, [self._run]) or [None])

    def _add(self, expression, axes, *operands):
        self._values.append(Value(self._declare("Tensor", "t", expression), tuple(axes)))
        self._unused = [*without(self._unused, operands), self._values[-1]]
        return self._values[-1]

    def _input(self, axes, option=""):
        return self._add(f"op.input(NAME, {braced(axes)}){option}", axes)

    def _operand(self):
        return self._values[-1] if self._chance(0.7) else self._random.choice(self._values)

    def _partner(self, a):
        """An earlier value, or a new input that shares some of the axes."""
        b = self._random.choice(self._values)
        if self._chance(0.5) and len(union(a.axes, b.axes)) <= MOST_AXES:
            return b
        axes = self._some(a.axes, 0)
        if len(a.axes) < MOST_AXES and self._chance(0.2):
            return self._input((*axes, self._axis()))
        return self._input(axes, self._random.choice(["", "", "", ".or_else(1)", ".constant()"]))

    def _unary(self, a):
        form = self._random.choice(UNARY)
        if self._chance(0.15):
            form = "{a} * " + self._declare("Scalar", "s", "op.real(NAME, 0.7)")
        elif a.axes and self._chance(0.15):
            form = f"{{a}} + sin(to_real({self._random.choice(a.axes)}.index()))"
        self._add(form.format(a=a.name), a.axes, a)

    def _binary(self, a, b=None):
        b = b or self._partner(a)
        first, second = self._random.sample([a.name, b.name], 2)
        self._add(
            self._random.choice(BINARY).format(a=first, b=second), union(a.axes, b.axes), a, b
        )

    def _reduce(self, a, over=None):
        if a.axes:
            over = over or self._some(a.axes)
            form = self._random.choice(REDUCTIONS)
            self._add(form.format(a=a.name, over=braced(over)), without(a.axes, over), a)

    def _normalize(self, a):
        self._reduce(a)
        self._binary(a, self._values[-1])

    def _contract(self, a, over=None):
        if not a.axes:
            return
        over = over or self._some(a.axes)[:2]
        batch = self._some(without(a.axes, over), 0)[:1] if self._chance(0.3) else ()
        axes = [*over, *batch, self._axis()]
        self._random.shuffle(axes)
        b = self._input(axes)
        kept = without(union(a.axes, b.axes), over)
        self._add(f"sum({a.name} * {b.name}, {braced(over)})", kept, a, b)

    def _window(self, a):
        pixel = self._dimension(a)
        if pixel is None or len(a.axes) == MOST_AXES:
            return
        taps, stride, dilation = (self._random.randint(1, most) for most in (4, 3, 2))
        padding = self._random.randint(0, taps // 2)
        if self._chance(0.5):
            stride = self._declare("Scalar", "s", "op.integer(NAME).examples({1, 2, 3})")
            self._lines.append(f'op.require({stride} > 0, "{stride}", "must be positive")')
        slack = 2 * padding - dilation * (taps - 1) - 1
        tap = self._axis(taps)
        position = self._axis(f"maximum(({pixel}.size() + {slack}) / {stride} + 1, 0)")
        covered = f"window({position}, {tap}, {stride}, {padding}, {dilation})"
        patches = self._read(a, pixel, covered, (position, tap), "0")
        if self._chance(0.5):
            channels = self._some(without(a.axes, [pixel]), 0)[:1]
            self._contract(patches, (tap, *channels))
        elif self._chance(0.8):
            self._reduce(patches, (tap,))

    def _read(self, a, axis, index, index_axes, fill=None):
        arguments = ", ".join([braced([braced([axis, index])]), *([fill] if fill else [])])
        return self._add(f"{a.name}.at({arguments})", union(without(a.axes, [axis]), index_axes), a)

    def _shift(self, a):
        if (axis := self._dimension(a)) is None:
            return
        n = f"{axis}.size()"
        if self._chance(0.3):
            offset = self._random.choice([-2, -1, 1, 3])
            self._add(f"shift({a.name}, {axis}, {offset}, 0.4)", a.axes, a)
        elif self._chance(0.3):
            longer = self._axis(f"2 * {n} + 1")
            index = self._random.choice(["{} - 2", "{} / 2", "3 * {} - 1"])
            self._read(a, axis, index.format(f"{longer}.index()"), (longer,), "0.4")
        else:
            moved = self._axis(n)
            i = f"{moved}.index()"
            reads = [(f"{i} + 1", "0"), (f"{n} - 1 - {i}", None), (f"({i} + 2) % {n}", None)]
            index, fill = self._random.choice(reads)
            self._read(a, axis, index, (moved,), fill)

    def _indices(self, axes, into):
        made = f"op.indices(NAME, {braced(axes)}).indexes({into}.size())"
        return self._declare("Tensor", "i", made)

    def _gather(self, a):
        if (axis := self._dimension(a)) is not None:
            axes = (*self._some(without(a.axes, [axis]), 0), self._axis())
            if self._chance(0.5):
                self._read(a, axis, self._indices(axes, axis), axes)
                return
            made = f"to_integer(op.input(NAME, {braced(axes)}).constant().domain(-4, 6))"
            form = self._random.choice(["{} + 1", "2 * {} - 1", "2 - {}", "{} / -2"])
            self._read(a, axis, form.format(self._declare("Tensor", "i", made)), axes, "0.4")

    def _scatter(self, a):
        if (axis := self._dimension(a)) is None:
            return
        into = self._axis(f"{axis}.size() / 2 + 2")
        rest = without(a.axes, [axis])
        index = self._indices((*self._some(rest, 0), axis), into)
        made = f"scatter_sum({a.name}, {braced([braced([into, index])])}, {braced([axis])})"
        self._add(made, (*rest, into), a)

    def _scan(self, a):
        if (axis := self._dimension(a)) is not None:
            self._add(f"cumulative_sum({a.name}, {axis})", a.axes, a)

    def _recur(self, a):
        if (axis := self._dimension(a)) is None:
            return
        b = self._partner(a)
        initial = self._input(self._some(without(a.axes, [axis]), 0)) if self._chance(0.4) else None
        first, second = (step.format(a=a.name, b=b.name) for step in self._random.sample(STEPS, 2))
        start = initial.name if initial else "0.2"
        end = self._random.choice(["From::Start", "From::End"])
        if self._chance(0.7):
            made = f"scan({axis}, {start}, [&](const Tensor& h) {{ return {first}; }}, {end})"
        else:
            both = f"[&](const Tensor& h) {{ return {first}; }}(s[1]), "
            both += f"[&](const Tensor& h) {{ return {second}; }}(0.5 * s[0] - 0.3 * s[1])"
            body = f"[&](const std::vector<Tensor>& s) {{ return std::vector{{{both}}}; }}"
            made = f"scan({axis}, {{0.1, {start}}}, {body}, {end})[{self._random.randrange(2)}]"
        self._add(made, union(a.axes, b.axes), a, b, initial)

    def _outputs(self):
        extra = [self._random.choice(self._values)] if self._chance(0.2) else []
        for number, value in enumerate(union(self._unused, extra)):
            axes = list(value.axes)
            if self._chance(0.3):
                self._random.shuffle(axes)
            self._lines.append(f'op.output("out{number}", {braced(axes)}, {value.name})')


if __name__ == "__main__":
    print(HEADER + Program(int(sys.argv[1])).text())
