"""The demo's first losses on a device, against the CPU's."""

from __future__ import annotations

import re

from tools.gpu_devices import Device
from tools.gpu_tally import Tally, excerpt, fail
from tools.process import capture
from tools.project import BUILD

STEPS = 5
# Sums in another order differ in their last bits, and AdamW's first steps magnify that: they
# follow only the sign of a gradient, also of one that is nearly zero.
TOLERANCE = 1e-3


def run(device: Device) -> Tally:
    """On the demo's generated images, which need no download."""
    outputs = []
    for name in ("cpu", device.kind):
        words = ["--device", name, "--steps", str(STEPS)]
        result = capture([BUILD / "bin" / "fashion_mnist", *words], env=device.variables)
        if result.returncode != 0:
            return fail(f"the demo on {name}:\n{excerpt(result.stdout)}")
        outputs.append(result.stdout)
    return compare(*outputs)


def compare(on_cpu: str, on_device: str) -> Tally:
    expected, found = (
        [float(loss) for loss in re.findall(r"^step \d+: loss (\S+)", output, re.MULTILINE)]
        for output in (on_cpu, on_device)
    )
    print(f"losses {found}, and on the CPU {expected}", flush=True)
    close = [abs(a - b) <= TOLERANCE * abs(b) for a, b in zip(found, expected)]
    return Tally(passed=1) if close == [True] * STEPS else fail("the demo's losses differ")
