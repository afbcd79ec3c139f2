"""What accelerate() and enable() report."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Stats:
    """Calls by op, with names such as "aten.add.Tensor". `seconds` needs `record_times=True`."""

    served: Counter[str] = field(default_factory=Counter)
    fallbacks: Counter[str] = field(default_factory=Counter)
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float), compare=False)
    _calls: Counter[str] | None = field(default=None, repr=False, compare=False)

    def write_shapes(self, path: str | os.PathLike[str]) -> None:
        """Writes the served calls for `halograd tune --shapes`. Needs `record_shapes=True`."""
        if self._calls is None:
            raise RuntimeError("write_shapes needs accelerate(record_shapes=True)")
        text = "".join(f"{line} --calls {count}\n" for line, count in sorted(self._calls.items()))
        file = Path(path).resolve()
        partial = file.with_name(f"{file.name}.{os.getpid()}.partial")
        try:
            partial.write_text(f"halograd shapes 1\n{text}")
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)

    def __str__(self) -> str:
        # Copies, since other threads may be counting.
        served, fallbacks, seconds = self.served.copy(), self.fallbacks.copy(), dict(self.seconds)
        both = served + fallbacks
        names = sorted(both, key=lambda n: (-seconds.get(n, 0), -fallbacks[n], -both[n], n))
        rows = [
            ("op", "served", "fallbacks", "ms"),
            *((n, served[n], fallbacks[n], f"{seconds.get(n, 0) * 1e3:.3f}") for n in names),
            ("total", served.total(), fallbacks.total(), f"{sum(seconds.values()) * 1e3:.3f}"),
        ]
        width = max(len(row[0]) for row in rows)
        return "\n".join(
            "  ".join([name.ljust(width), *(f"{cell:>9}" for cell in cells[: 3 if seconds else 2])])
            for name, *cells in rows
        )
