"""The benchmark on a device, as jobs: a process for each case, and one PyTorch for them all."""

from __future__ import annotations

import json
import select
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tools import gpu_jobs
from tools.gpu_jobs import Job, Report, Schedule, Turn
from tools.gpu_tally import Tally, excerpt, fail, skip
from tools.process import Command, DevError, run_quietly
from tools.project import BUILD, ROOT

PROGRAM = BUILD / "bench" / "halograd_device_bench"
_COLUMNS = ("Case", "halograd", "PyTorch", "Ratio", "Of copy", "Forward alone", "Copy")


class Peer:
    """bench/peers/device.py. It starts again only after a failure, which may spoil its context."""

    def __init__(self, command: Command, log: Path) -> None:
        self._command, self.log = command, log
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, question: str, seconds: float) -> str:
        """Empty if the peer has failed."""
        if self._process is None:
            with self.log.open("ab") as log:
                pipe = subprocess.PIPE
                self._process = subprocess.Popen(
                    self._command, bufsize=0, cwd=ROOT, stdin=pipe, stdout=pipe, stderr=log
                )
        assert self._process.stdin and self._process.stdout
        try:
            self._process.stdin.write(f"{question}\n".encode())
        except BrokenPipeError:
            self.stop()
            return ""
        if not select.select([self._process.stdout], [], [], seconds)[0]:
            self.stop()
            raise subprocess.TimeoutExpired("the peer", seconds)
        if not (answer := self._process.stdout.readline()):
            self.stop()
        return str(answer.decode().strip())

    def stop(self) -> None:
        if self._process is not None:
            with self._process:
                self._process.kill()
            self._process = None


def run(filters: Sequence[str], schedule: Schedule, peers_device: str) -> tuple[Tally, int]:
    """As gpu_jobs.run()."""
    names = run_quietly([PROGRAM], "cannot list the benchmark's cases").splitlines()
    names = [name for name in names if not filters or any(part in name for part in filters)]
    if not names:
        raise DevError(f"no case has {' or '.join(filters)} in its name")
    schedule.folder.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "bench.peers.device", peers_device]
    peer = Peer(command, schedule.folder / "peer.log")
    try:
        try:
            version = peer.ask("", min(schedule.seconds, schedule.seconds_for_a_job))
        except subprocess.TimeoutExpired:
            version = ""
        total = Tally()
        if version:
            print(f"Beside PyTorch {version} on {peers_device}")
        else:
            total = skip(f"PyTorch's times:\n{excerpt(peer.log.read_text(), 1)}")
        print()
        _print_row(_COLUMNS)
        _print_row(["---", *["--:"] * (len(_COLUMNS) - 1)])
        jobs = [_job(name, peer if version else None) for name in names]
        tally, unfinished = gpu_jobs.run(jobs, schedule)
        return total + tally, unfinished
    finally:
        peer.stop()


def _job(name: str, peer: Peer | None) -> Job:
    def work(turn: Turn) -> Report:
        with tempfile.TemporaryDirectory() as folder:
            output, status = turn.execute([PROGRAM, "cuda", name, *([folder] if peer else [])])
            if status != 0:
                return lambda: fail(f"{name}: it ended with status {status}\n{excerpt(output)}")
            answer = peer.ask(folder, turn.seconds_left()) if peer else "{}"
        figures = json.loads(output.splitlines()[-1]) | json.loads(answer or "{}")
        complaints = peer.log.read_text() if peer else ""

        def report() -> Tally:
            if not figures.get("agrees", True):
                return fail(f"{name}: halograd's results differ from PyTorch's")
            _print_row(cells(name, figures))
            return Tally(1) if answer else fail(f"{name}: PyTorch:\n{excerpt(complaints, 5)}")

        return report

    return Job(name, work)


def cells(name: str, figures: dict[str, Any]) -> list[str]:
    ours, theirs = figures["seconds"], figures.get("peers_seconds")
    copy = figures.get("copy_bandwidth")
    return [
        name,
        f"{1e6 * ours:.1f} us",
        *([f"{1e6 * theirs:.1f} us", f"{theirs / ours:.2f}"] if theirs else ["", ""]),
        *(
            f"{figures[key] / copy:.0%}" if key in figures else ""
            for key in ("bandwidth", "forward_bandwidth")
        ),
        f"{copy / 1e9:.0f} GB/s" if copy else "",
    ]


def _print_row(row: Sequence[str]) -> None:
    print(f"| {row[0]:<56} |", *(f"{cell:>13} |" for cell in row[1:]), flush=True)
