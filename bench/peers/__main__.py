"""Runs the named cases, prints the tables, and writes the JSON file and the chart."""

from __future__ import annotations

import argparse
import re
import sys
from pathlib import Path

import torch

from bench.peers import aten, chart, groups, table, timing
from bench.peers.comparison import Comparison
from bench.peers.results import COMPILED, Run


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--json", type=Path, required=True)
    parser.add_argument("--chart", type=Path, required=True)
    parser.add_argument("--openblas", type=Path)
    parser.add_argument("--without", action="append", default=[])
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--keep", action="store_true")
    parser.add_argument("--compile-models", action="store_true")
    return parser.parse_args()


def require_vectorized_inductor() -> None:
    from torch._inductor.cpu_vec_isa import pick_vec_isa  # It takes seconds.

    if not pick_vec_isa():
        sys.exit("error: torch.compile finds no vector instructions, so it would be no fair peer")


def describe(comparison: Comparison) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{model[1] if model else 'CPU'} ({torch.backends.cpu.get_cpu_capability()}), "
        f"{torch.get_num_threads()} threads, PyTorch {torch.__version__}. Limits: copy "
        f"{comparison.bandwidth / 1e9:.1f} GB/s, read {comparison.read_bandwidth / 1e9:.1f} GB/s, "
        f"FMA {comparison.peak / 1e9:.0f} GFLOP/s."
    )


def measure(case: groups.Listed, comparison: Comparison, run: Run, printer: table.Printer) -> None:
    if case.group == "scaling":
        run.growths[case.name] = comparison.growth(case)
        return
    special = {"models": comparison.of_model, "user": comparison.of_users_op}
    special |= dict.fromkeys(("cliffs", "bf16", "rarer"), comparison.of_aten_call)
    special |= dict.fromkeys(("inference", "training", "bf16-networks"), comparison.of_network)
    special |= dict.fromkeys(groups.OF_PROGRAMS, comparison.of_whole_program)
    special["weights"] = comparison.of_weight
    run.results[case.name] = special.get(case.group, comparison.of_program)(case)
    printer.add(run.results[case.name])


def main() -> int:
    given = parse_arguments()
    if COMPILED not in given.without:
        require_vectorized_inductor()
    comparison = Comparison(
        given.program, given.without, given.rounds, given.openblas, given.compile_models
    )
    run = Run(describe(comparison))
    if given.keep and given.json.exists():
        run.add_saved(given.json)
    print(f"{run.setting}\nA ratio is the fastest peer's time over halograd's, with its spread.")
    printer = table.Printer(max(map(len, [*given.cases, *run.results])))
    for result in run.results.values():
        if result.name not in given.cases:
            printer.add(result)

    failed, untimed = [], []
    for case in groups.listed_cases(given.program):
        try:
            if case.name in given.cases:
                measure(case, comparison, run, printer)
                run.save(given.json)
        except (timing.ProgramError, NotImplementedError) as error:
            failed.append(f"{case.name}: {error}")
        except aten.NoPeerError as error:
            untimed.append(f"not timed: {case.name}: {error}")
    wrong = [name for name, result in run.results.items() if not result.agrees()]
    failed += [f"{name}: halograd's results differ from a peer's" for name in wrong]

    given.chart.parent.mkdir(parents=True, exist_ok=True)
    given.chart.write_text(chart.svg(run))
    for text in (table.summary(run), table.scaling(run.growths.values()), "\n".join(untimed)):
        if text:
            print(f"\n{text}")
    print(f"\nWrote {given.json} and {given.chart}")
    for failure in failed:
        print(f"error: {failure}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
