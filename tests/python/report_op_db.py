"""Which of op_db's float32 entries run with no fallback, and which ops keep the others from it.

Run it with `./dev python tests/python/report_op_db.py`.
"""

import argparse
import sys
import warnings
from collections import defaultdict

import torch

from conformance import entries


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="parts of entries' names")
    parser.add_argument("--write", action="store_true", help=f"renew {entries.SERVED_LIST.name}")
    given = parser.parse_args()
    if given.write and given.names:
        parser.error("--write needs all entries")
    warnings.simplefilter("ignore")

    tallies = {
        name: entries.forward_and_backward(entry, entries.samples(entry, torch.float32))
        for name, entry in entries.ENTRIES.items()
        if entries.supports(entry, torch.float32)
        and any(part in name for part in given.names or [""])
    }
    blocked = defaultdict(list)
    for name, tally in tallies.items():
        if tally.fallbacks:
            blocked[", ".join(sorted(map(str, tally.fallbacks)))].append(name)
    print("Ops that fall back: the entries that they block")
    for ops, names in sorted(blocked.items(), key=lambda item: (-len(item[1]), item[0])):
        print(f"  {ops}: {' '.join(names)}")
    wrong = [tally for tally in tallies.values() if tally.problems]
    for tally in wrong:
        print(tally.report())

    served = sorted(n for n, tally in tallies.items() if tally.compared and not tally.fallbacks)
    computing = sum(bool(tallies[name].served) for name in served)
    print(f"{len(served)} of {len(tallies)} entries have no fallback.")
    print(f"{computing} of those run kernels; the rest only make views, allocate or draw.")
    print(f"{len(wrong)} entries give a wrong result.")
    if given.write:
        entries.SERVED_LIST.write_text("".join(f"{name}\n" for name in served))
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
