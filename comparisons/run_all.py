"""Run the comparisons of schemes, with the same options. The benchmarks are run by name."""

import subprocess
import sys
from pathlib import Path

from common import options

SCRIPTS = [
    "targets",
    "convergence",
    "region_kernel",
    "printed",
    "claims",
    "counterexamples",
    "real_data",
    "five_schemes",
]

if __name__ == "__main__":
    options(__doc__)
    failed = [
        name
        for name in SCRIPTS
        if subprocess.run(
            [sys.executable, Path(__file__).with_name(f"{name}.py"), *sys.argv[1:]]
        ).returncode
    ]
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")
