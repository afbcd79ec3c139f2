"""The counts of `./dev gpu`, and how it reads them from the programs that it runs."""

from __future__ import annotations

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Tally:
    passed: int = 0
    failed: int = 0
    skipped: int = 0

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            self.passed + other.passed, self.failed + other.failed, self.skipped + other.skipped
        )

    def __str__(self) -> str:
        return f"{self.passed} passed, {self.failed} failed, {self.skipped} skipped"


def fail(why: str) -> Tally:
    print(f"FAILED {why}", flush=True)
    return Tally(failed=1)


def skip(why: str) -> Tally:
    print(f"SKIPPED {why}", flush=True)
    return Tally(skipped=1)


def excerpt(output: str, lines: int = 30) -> str:
    return "\n".join(f"  {line}" for line in output.strip().splitlines()[-lines:])


def read_counts(what: str, output: str, status: int) -> Tally:
    """From a program that ends with `N passed, N failed`. One that ends otherwise has failed."""
    found = re.search(r"^(?:(\d+) skipped\n)?(\d+) passed, (\d+) failed$", output, re.MULTILINE)
    if not found or (status != 0 and found[3] == "0"):
        return fail(f"{what}: it ended with status {status}\n{excerpt(output)}")
    return Tally(int(found[2]), int(found[3]), int(found[1] or 0))


def read_test_cases(what: str, output: str, status: int) -> Tally:
    """From the summary of a Catch2 program, or of `pytest -q`."""
    if found := re.search(r"^All tests passed \(.* in (\d+) test cases?\)", output, re.MULTILINE):
        tally = Tally(passed=int(found[1]))
    else:
        summary = "".join(re.findall(r"^test cases:.*|^\d+ \w+.* in [\d.]+s", output, re.MULTILINE))
        counts = {word: int(count) for count, word in re.findall(r"(\d+) (\w+)", summary)}
        tally = Tally(*(counts.get(word, 0) for word in ("passed", "failed", "skipped")))
    # Both also fail when they have skipped all.
    skips_all = status in (4, 5) and not tally.passed
    if tally == Tally() or (status != 0 and not tally.failed and not skips_all):
        return fail(f"{what}: it ended with status {status}\n{excerpt(output)}")
    if tally.failed or tally.skipped:
        print(output, flush=True)
    return tally
