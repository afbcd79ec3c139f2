import re
import shutil
import unittest

from support import PREFIX, PROJECTS, ROOT, build_and_test, fresh

from tools import op_table

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(*languages):
    pattern = rf"^```(?:{'|'.join(languages)})\n(.*?)^```$"
    return [
        (page, block)
        for page in PAGES
        for block in re.findall(pattern, page.read_text(), re.MULTILINE | re.DOTALL)
    ]


class Docs(unittest.TestCase):
    def test_all_code_is_from_the_sources_or_builds_and_runs(self):
        patterns = ("examples/*/*.c*", "ops/library/*")
        sources = [path.read_text() for pattern in patterns for path in ROOT.glob(pattern)]
        own = [
            (page, block)
            for page, block in blocks("cpp", "c")
            # The tests of the package run that page, which needs PyTorch.
            if page.name != "export.md" and not any(block in source for source in sources)
        ]
        project = shutil.copytree(PROJECTS / "docs_code", fresh("docs_code_source"))
        for index, (page, block) in enumerate(own):
            kind = "op" if "HG_OP(" in block else "program"
            (project / f"{kind}_{page.stem}_{index}.cpp").write_text(block)
        output = build_and_test(project, "docs_code")
        self.assertRegex(output, rf"100% tests passed.* out of {len(own)}\n")

    def test_the_op_table_is_current(self):
        current = op_table.page(PREFIX / "bin/halograd")
        self.assertEqual((ROOT / "docs/ops.md").read_text(), current, "run: ./dev op-table")
