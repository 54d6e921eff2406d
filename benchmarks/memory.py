"""Peak memory, kept apart so that a timed process can import it at no cost."""

from pathlib import Path


def peak_memory() -> float:
    """Of this process, in GB, on Linux. getrusage can give the parent's peak."""
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next(
        (int(line.split()[1]) * 1024 / 1e9 for line in lines if line.startswith("VmHWM")),
        float("nan"),
    )
