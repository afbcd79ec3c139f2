"""The demo's first losses on a device, against the CPU's."""

from __future__ import annotations

import re
from collections.abc import Mapping

from tools.gpu_devices import Device
from tools.gpu_tally import Tally, excerpt, fail
from tools.process import Command, capture
from tools.project import BUILD

PROGRAM = BUILD / "bin" / "fashion_mnist"
STEPS = 5
# Sums in another order differ in their last bits, and AdamW's first steps magnify that: they
# follow only the sign of a gradient, also of one that is nearly zero.
TOLERANCE = 1e-3


def command(kind: str, steps: int) -> Command:
    """On the demo's generated images, which need no download."""
    return [PROGRAM, "--device", kind, "--steps", str(steps)]


def run(device: Device) -> Tally:
    runs = {
        kind: capture(command(kind, STEPS), env=device.variables) for kind in ("cpu", device.kind)
    }
    return judge({kind: (result.stdout, result.returncode) for kind, result in runs.items()}, STEPS)


def judge(runs: Mapping[str, tuple[str, int]], steps: int) -> Tally:
    """From the output and the status on the CPU, and then on the device."""
    for kind, (output, status) in runs.items():
        if status != 0:
            return fail(f"the demo on {kind}:\n{excerpt(output)}")
    on_cpu, on_device = (output for output, _ in runs.values())
    return compare(on_cpu, on_device, steps)


def compare(on_cpu: str, on_device: str, steps: int = STEPS) -> Tally:
    expected, found = (
        [float(loss) for loss in re.findall(r"^step \d+: loss (\S+)", output, re.MULTILINE)]
        for output in (on_cpu, on_device)
    )
    print(f"losses {found}, and on the CPU {expected}", flush=True)
    close = [abs(a - b) <= TOLERANCE * abs(b) for a, b in zip(found, expected)]
    return Tally(passed=1) if close == [True] * steps else fail("the demo's losses differ")
