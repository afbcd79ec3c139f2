import re
import unittest

from support import CMAKE, PROJECTS, attempt, configure


class AuthorErrors(unittest.TestCase):
    """Each mistake is on a line that ends in `// <op>: <part of the message>`."""

    def test_each_mistake_fails_the_build_with_its_op_line_and_cause(self):
        source = PROJECTS / "bad_ops"
        mistakes = [
            (path.name, number, *found.groups())
            for path in sorted(source.glob("*.cpp"))
            for number, line in enumerate(path.read_text().splitlines(), 1)
            if (found := re.search(r"[;{]  // (\w+): (.+)$", line))
        ]
        self.assertGreaterEqual(len(mistakes), 8)
        build = configure(source, "bad_ops", OPS=";".join(op for _, _, op, _ in mistakes))
        for file, line, op, cause in mistakes:
            with self.subTest(op):
                result = attempt(CMAKE, "--build", build, "--target", op)
                self.assertNotEqual(result.returncode, 0)
                self.assertIn(f"{file}:{line}: error: in the op {op}: ", result.stdout)
                self.assertIn(cause, result.stdout)
