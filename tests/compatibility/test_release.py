"""What was written for release 0.1 works with the installed package."""

import json
import re
import shlex
import unittest
from pathlib import Path

from support import BUILD, PREFIX, attempt, build_and_test, run

HERE = Path(__file__).resolve().parent
RELEASE = HERE / "0.1"
COMMAND = PREFIX / "bin/halograd"
OLD_PACK = BUILD / "tests/compatibility/old.hgpack"


class Release(unittest.TestCase):
    def test_its_project_builds_with_its_tuning_table_and_runs(self):
        self.assertIn("100% tests passed", build_and_test(RELEASE, "release_0_1"))

    def test_its_commands_print_the_same(self):
        for session in (RELEASE / "commands.txt").read_text().split("$ halograd ")[1:]:
            words, _, printed = session.partition("\n")
            with self.subTest(words):
                result = attempt(COMMAND, *shlex.split(words), cwd=RELEASE)
                ending = f"[exit code {result.returncode}]\n" if result.returncode else ""
                pattern = re.escape(printed).replace(re.escape("..."), ".+")
                self.assertRegex(result.stdout + ending, rf"(?s)\A{pattern}\Z")

    def test_its_ops_keep_their_arguments_outputs_dtypes_and_derivatives(self):
        ops = {op["name"]: op for op in json.loads(run(COMMAND, "list", "--json"))}
        for line in (RELEASE / "ops.txt").read_text().splitlines():
            signature, abilities = line.split(": ")
            with self.subTest(signature):
                op = ops[signature.partition("(")[0]]
                self.assertEqual(op["signature"], signature)
                found = {*op["dtypes"], *(kind for kind in ("vjp", "jvp") if op[kind])}
                self.assertLessEqual(set(abilities.split()), found)

    def test_its_compiled_pack_is_refused_with_the_step_to_take(self):
        result = attempt(COMMAND, "list", "--pack", OLD_PACK)
        self.assertEqual(result.returncode, 2)
        self.assertRegex(result.stdout, r"format version 1, .* version 4; rebuild it")

    def test_the_library_exports_the_listed_symbols_and_no_others(self):
        library = PREFIX / "lib/libhalograd.so"
        lines = run("nm", "--dynamic", "--defined-only", "--demangle", library).splitlines()
        exported = {re.sub(r"\[abi:\w+\]|(?<!operator)\(.*", "", x.split(" ", 2)[2]) for x in lines}
        self.assertEqual(exported, set((HERE / "exported_symbols.txt").read_text().splitlines()))
