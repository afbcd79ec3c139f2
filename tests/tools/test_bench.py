import json
import math
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from bench.peers import chart, table
from bench.peers.groups import Listed
from bench.peers.results import ACCELERATED, OURS, Growth, Result, Run
from tools.bench import select
from tools.process import DevError

TIMES = {
    OURS: [1.0, 2.0, 4.0],
    ACCELERATED: [0.5, 0.5, 0.5],
    "eager": [1.0, 9.0, 9.0],
    "compiled": [3.0, 3.0, 4.0],
}


def run_with_ratios(**ratios):
    results = {
        name: Result(name, "memory", {OURS: [1.0], "eager": [ratio]}, 0, None)
        for name, ratio in ratios.items()
    }
    return Run("a <machine>", results)


class ReportTest(unittest.TestCase):
    def test_the_ratio_is_against_the_peer_with_the_best_median(self):
        result = Result("case", "memory", TIMES, error=0, seconds_at_limit=None)
        self.assertEqual(result.ratio(OURS), 1.5)
        self.assertEqual(result.spread(OURS), (1.0, 3.0))
        self.assertEqual(result.ratio(ACCELERATED), 6)

    def test_a_wrong_result_is_marked(self):
        for error, wrong in ((1e-6, False), (0.1, True), (math.nan, True)):
            with self.subTest(error):
                row = table.row(Result("case", "memory", TIMES, error, None), name_width=4)
                self.assertEqual("WRONG" in row, wrong)

    def test_a_group_is_summed_up_by_its_mean_and_its_worst_case(self):
        (row,) = table.summary(run_with_ratios(slow=0.5, fast=18.0)).splitlines()[2:]
        cells = [cell.strip() for cell in row.split("|")[2:-1]]
        self.assertEqual(cells, ["2", "3.00", "0.50", "slow"])

    def test_the_chart_has_a_dot_for_each_case_in_the_order_of_their_ratios(self):
        picture = ElementTree.fromstring(chart.svg(run_with_ratios(a=0.3, b=1.0, c=18.0)))
        places = [float(dot.get("cx")) for dot in picture.findall("{*}circle")]
        self.assertEqual(len(set(places)), 3)
        self.assertEqual(places, sorted(places))

    def test_saved_results_read_back(self):
        run, again = run_with_ratios(a=2.0), Run("a <machine>")
        run.results["wrong"] = Result("wrong", "rest", TIMES, math.inf, 1.0)
        run.growths["b"] = Growth("b", 10, [1.0, 9.0], [100, 1000])
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "results.json")
            run.save(path)
            again.add_saved(path)
            self.assertIsNone(json.loads(path.read_text())["cases"][1]["error"])
        self.assertEqual(again, run)


class FilterTest(unittest.TestCase):
    CASES = (
        Listed("relu/4", "memory"),
        Listed("layer_norm/4", "memory"),
        Listed("relu/scaling/4", "scaling"),
        Listed("relu6/4", "rest"),
    )

    def test_any_part_of_a_name_selects_it(self):
        self.assertEqual(select(self.CASES, "norm", []), ["layer_norm/4"])
        self.assertEqual(select(self.CASES, "relu", []), ["relu/4", "relu6/4"])

    def test_groups_narrow_the_choice(self):
        self.assertEqual(select(self.CASES, "relu", ["scaling"]), ["relu/scaling/4"])
        self.assertNotIn("relu6/4", select(self.CASES, "", []))

    def test_a_filter_that_selects_nothing_lists_the_cases(self):
        with self.assertRaisesRegex(DevError, "relu/4"):
            select(self.CASES, "gelu", [])
