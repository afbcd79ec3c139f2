"""halograd.load. Each use runs in a process of its own, since an op stays registered."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest

import halograd

pytestmark = pytest.mark.xdist_group("load")

SOURCE = """\
#include <halograd/dsl.h>

#include "factor.h"

using namespace halograd::dsl;

HG_OP(scaled_square) {
  const halograd::dsl::Tensor x = op.input("input", {op.axes("S")});
  op.output("out", x * x * kFactor);
}

// As if a later release of the library had taken this name.
HG_OP(mul) { op.output("out", op.input("input", {op.axes("S")}) + 1); }
"""
PRINT_RESULT = "print(halograd.load(path).scaled_square(numpy.array([1.0, -2.0])))"


class User:
    """Has a file of ops, and a cache."""

    def __init__(self, home):
        self.cache = home / "my cache, too; $(x)"
        self.source = home / "my ops; new" / "2nd-op.cpp"
        self.source.parent.mkdir()
        self.source.write_text(SOURCE)
        self.set_factor(3)

    def set_factor(self, factor):
        self.source.with_name("factor.h").write_text(f"constexpr int kFactor = {factor};\n")

    def start(self, code, path=None, **variables):
        script = "import sys, numpy, halograd\npath = sys.argv[1]\n" + textwrap.dedent(code)
        return subprocess.Popen(
            [sys.executable, "-c", script, path or self.source],
            env=os.environ | {"XDG_CACHE_HOME": str(self.cache)} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, code, path=None, **variables):
        return self.start(code, path, **variables).communicate()[0].strip()

    def packs(self):
        return list(self.cache.rglob("*.hgpack"))


@pytest.fixture(scope="module")
def first_user(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("home"))
    racing = [user.start(PRINT_RESULT) for _ in range(3)]
    user.first_outputs = [process.communicate()[0].strip() for process in racing]
    return user


@pytest.fixture
def user(first_user, tmp_path):
    """Has built the file before, in another folder."""
    user = User(tmp_path)
    shutil.copytree(first_user.cache, user.cache)
    return user


def test_processes_that_start_together_leave_one_pack_and_no_build_tree(first_user):
    assert first_user.first_outputs == ["[ 3. 12.]"] * 3
    (pack,) = first_user.packs()
    assert {file.name for file in pack.parent.iterdir()} == {pack.name, "lock"}


def test_the_second_time_needs_no_tools(user):
    assert user.run(PRINT_RESULT, PATH="", CXX="/no/compiler") == "[ 3. 12.]"


def test_loading_twice_gives_the_same_op(user):
    code = "print(halograd.load(path).scaled_square is halograd.load(path).scaled_square)"
    assert user.run(code) == "True"


def test_a_built_pack_loads(user, tmp_path):
    pack = shutil.copy(user.packs()[0], tmp_path / "mine.hgpack")
    assert user.run(PRINT_RESULT, pack, PATH="") == "[ 3. 12.]"


@pytest.mark.parametrize(
    "steps",
    ["import halograd.torch; halograd.load(path)", "halograd.load(path); import halograd.torch"],
)
def test_pytorch_gets_the_op_with_its_derivatives(user, steps):
    code = f"""
        {steps}
        import torch
        f, x = torch.ops.halograd.scaled_square, torch.tensor([1.0, -2.0], requires_grad=True)
        (gradient,) = torch.autograd.grad(f(x).sum(), x, create_graph=True)
        print(gradient.tolist(), torch.autograd.grad(gradient.sum(), x)[0].tolist())
    """
    assert user.run(code) == "[6.0, -12.0] [6.0, 6.0]"


@pytest.mark.parametrize(
    "steps",
    ["import halograd.torch; halograd.load(path)", "halograd.load(path); import halograd.torch"],
)
def test_an_op_hides_the_librarys_of_the_same_name_from_its_user_alone(user, steps):
    code = f"""
        library = halograd.ops.mul
        {steps}
        import torch
        a, x = numpy.array([3.0]), torch.tensor([3.0])
        with halograd.torch.accelerate(strict=True):
            product = x * x
        print(halograd.ops.mul(a), library(a, a), torch.ops.halograd.mul(x).item(), product.item())
    """
    assert user.run(code) == "[4.] [9.] 4.0 9.0"


def test_the_op_carries_the_graph_of_a_tensor(user):
    code = """
        import torch
        x = torch.tensor([1.0, -2.0], requires_grad=True)
        halograd.load(path).scaled_square(x).sum().backward()
        print(x.grad.tolist())
    """
    assert user.run(code) == "[6.0, -12.0]"


def test_an_edited_header_is_built_anew(user):
    user.set_factor(5)
    assert user.run(PRINT_RESULT) == "[ 5. 20.]"


def test_loading_an_edited_file_replaces_its_ops_but_not_in_earlier_graphs(user):
    code = """
        import pathlib, torch, halograd.torch
        x = torch.tensor([1.0], requires_grad=True)
        header = pathlib.Path(path).with_name("factor.h")
        first = halograd.load(path).scaled_square
        held = torch.ops.halograd.scaled_square
        results = [held(x)]
        for factor in (5, 3):
            header.write_text(f"constexpr int kFactor = {factor};\\n")
            halograd.load(path)
            results += [held(x), halograd.ops.scaled_square(x), first(x)]
        slopes = [torch.autograd.grad(y, x, create_graph=True)[0] for y in results]
        print([int(torch.autograd.grad(slope, x)[0]) for slope in slopes])
    """
    assert user.run(code) == "[6, 10, 10, 6, 6, 6, 6]"


def test_text_is_loaded_and_replaced_with_its_rules_and_its_arguments(user):
    code = """
        import torch, halograd.torch
        text = '''HG_OP(ruled) {
          const Tensor x = op.input("x", {});
          const Tensor y = with_tangent(round(x), SLOPE * d(x));
          op.output("out", y * y);
        }'''
        x = torch.tensor(1.0, requires_grad=True)
        halograd.load(text.replace("SLOPE", "2"))
        held = torch.ops.halograd.ruled
        results = [held(x)]
        halograd.load(text.replace("SLOPE", 'op.real("slope")'))
        results += [torch.ops.halograd.ruled(x, 3), held(x, 4)]
        slopes = [torch.autograd.grad(y, x, create_graph=True)[0] for y in results]
        print([int(torch.autograd.grad(slope, x)[0]) for slope in slopes])
        halograd.load(text)
    """
    output = user.run(code)
    assert output.startswith("[8, 18, 32]\n"), output
    assert "text:3:" in output


def test_another_source_cannot_take_a_name(user):
    code = """
        halograd.load(path)
        halograd.load('HG_OP(scaled_square) { op.output("out", op.input("x", {})); }')
    """
    assert "defines the op scaled_square, which 2nd_op_ops has already" in user.run(code)


def test_a_damaged_pack_in_the_cache_is_built_anew(user):
    (pack,) = user.packs()
    pack.write_bytes(pack.read_bytes()[:1000])
    assert user.run(PRINT_RESULT) == "[ 3. 12.]"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [("x * y", "2nd-op.cpp:9:"), ('at_max(x, x, {op.axis("T")})', "scaled_square")],
    ids=["in C++", "in the DSL"],
)
def test_a_mistake_is_shown_and_nothing_is_kept(tmp_path, mistake, message):
    user = User(tmp_path)
    user.source.write_text(SOURCE.replace("x * x", mistake))
    error = user.run(PRINT_RESULT).partition("halograd.BuildError: ")[2]
    assert message in error
    assert "ninja" not in error
    assert len(error.splitlines()) < 12
    assert not user.packs()


def test_missing_tools_are_named(tmp_path):
    output = User(tmp_path).run(PRINT_RESULT, CXX="/no/compiler")
    assert "needs a C++20 compiler" in output
    assert 'pip install "halograd[build]"' in output


@pytest.mark.parametrize("most_bytes", [0, 1 << 10, 1 << 17])
def test_a_failed_write_is_named(tmp_path, most_bytes):
    """The limit stands in for a full disk."""
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, [{most_bytes}] * 2)\n"
    error = User(tmp_path).run(limit + PRINT_RESULT).partition("halograd.BuildError: ")[2]
    assert error.endswith("fails: File too large")


def test_a_cache_that_cannot_be_made_is_named(tmp_path):
    user = User(tmp_path)
    user.cache.touch()
    error = user.run(PRINT_RESULT).partition("halograd.BuildError: ")[2]
    assert f"writing to {user.cache}" in error
    assert error.endswith("fails: Not a directory")


def test_a_character_that_the_tools_do_not_take_is_named(tmp_path):
    folder = tmp_path / "a;b"
    folder.mkdir()
    output = User(tmp_path).run(PRINT_RESULT, TMPDIR=str(folder))
    assert f"do not take the character ';' in the path {folder}" in output


def test_what_is_neither_a_source_nor_a_pack_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        halograd.load(tmp_path / "nowhere.cpp")
    for name, message in (("notes.txt", "must end in"), ("notes.hgpack", "not a halograd pack")):
        (tmp_path / name).write_text("notes")
        with pytest.raises(ValueError, match=message):
            halograd.load(tmp_path / name)


def test_a_table_that_the_tuner_has_started_reaches_the_build(tmp_path):
    user, table = User(tmp_path), tmp_path / "my; table.txt"
    words = [user.source, "--table", table, "--seconds=1", "scaled_square", "input=f32[64]"]
    words.append("--forward")
    tuned = subprocess.run(
        [sys.executable, "-m", "halograd.tune", *words], capture_output=True, text=True, check=True
    )
    assert "scaled_square/forward elementwise f32 small: " in tuned.stdout
    table.write_text("halograd tuning 1\ncpu scaled_square * f32 * lanes=3\n")
    refused = user.run(f"halograd.load(path, tuning={str(table)!r})")
    assert f"{table}:2: error: lanes cannot be '3'" in refused
