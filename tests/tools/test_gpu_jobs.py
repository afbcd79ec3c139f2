import contextlib
import io
import sys
import tempfile
import unittest
from dataclasses import replace
from pathlib import Path

from tools import gpu_bench, gpu_checks, gpu_jobs
from tools.gpu_tally import Tally, read_counts

PASSES = "print('1 passed, 0 failed')"
HANGS = "import time; print('so far', flush=True); time.sleep(600)"


def job(name, code):
    def work(turn):
        output, status = turn.execute([sys.executable, "-c", code])
        return lambda: read_counts(name, output, status)

    return gpu_jobs.Job(name, work)


class InFolder(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)


class JobsTest(InFolder):
    def run_jobs(self, jobs, **settings):
        schedule = replace(gpu_jobs.Schedule(self.folder, 1, 60, 60), **settings)
        with contextlib.redirect_stdout(io.StringIO()) as output:
            return *gpu_jobs.run(jobs, schedule), output.getvalue()

    def test_a_crash_or_a_hang_fails_that_job_alone(self):
        jobs = [job("a", "import os; os._exit(9)"), job("b", HANGS), job("c", PASSES)]
        tally, unfinished, output = self.run_jobs(jobs, seconds_for_a_job=2)
        self.assertEqual((tally, unfinished), (Tally(1, 2), 0))
        self.assertIn("FAILED b: it has not ended in 2 s\n  so far", output)

    def test_a_result_is_written_while_an_earlier_job_still_runs(self):
        record = f"pathlib.Path({str(self.folder / 'passed.txt')!r}).read_text()"
        waits = f"import pathlib, time\nwhile not {record}: time.sleep(0.05)\n{PASSES}"
        tally, _, _ = self.run_jobs([job("a", waits), job("b", PASSES)], workers=2)
        self.assertEqual(tally, Tally(2))

    def test_the_deadline_cuts_jobs_off_and_a_later_run_takes_them_up(self):
        jobs = [job("a", PASSES), job("b", "print()"), job("c", HANGS), job("d", PASSES)]
        tally, unfinished, output = self.run_jobs(jobs, seconds=3)
        self.assertEqual((tally, unfinished), (Tally(1, 1, 2), 2))
        self.assertIn("SKIPPED for want of time: c; d", output)
        self.assertEqual((self.folder / "c.log").read_text(), "so far\n")

        jobs = [job(name, PASSES) for name in "abcd"]
        self.assertEqual(self.run_jobs(jobs, resumes=True)[:2], (Tally(3), 0))
        self.assertEqual(self.run_jobs(jobs)[:2], (Tally(4), 0))


class OrderTest(unittest.TestCase):
    def test_every_pattern_comes_before_more_of_the_same(self):
        patterns = {
            "abs": ["map"],
            "view": [],
            "neg": ["map"],
            "cumsum": ["scan"],
            "norm": ["rows", "map", "rows"],
            "sum": ["rows"],
        }
        self.assertEqual(
            gpu_checks.most_informative_first(patterns),
            ["norm", "cumsum", "abs", "sum", "neg", "view"],
        )


class BenchTest(InFolder):
    def test_the_peer_starts_again_only_after_a_failure(self):
        code = "import os, sys\nfor line in sys.stdin: print(os.getpid() // int(line), flush=True)"
        peer = gpu_bench.Peer([sys.executable, "-c", code], self.folder / "peer.log")
        self.addCleanup(peer.stop)
        first = peer.ask("1", 60)
        self.assertEqual(peer.ask("1", 60), first)
        self.assertEqual(peer.ask("0", 60), "")
        self.assertIn("ZeroDivisionError", peer.log.read_text())
        self.assertNotIn(peer.ask("1", 60), ("", first))

    def test_a_row_has_the_ratio_and_the_share_of_the_copy(self):
        figures = {"seconds": 2e-4, "peers_seconds": 3e-4, "copy_bandwidth": 2e12}
        self.assertEqual(
            gpu_bench.cells("relu", figures | {"bandwidth": 1.6e12}),
            ["relu", "200.0 us", "300.0 us", "1.50", "80%", "", "2000 GB/s"],
        )
