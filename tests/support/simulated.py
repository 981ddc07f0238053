"""Run a command with real CuPy on the stand-ins: simulated.py cuda|rocm COMMAND..."""

import os
import sys
from pathlib import Path

SITE = Path(__file__).resolve().parent / "cupy_on_cpu/site"
WHEEL, HOME = (SITE.parents[3] / ".tools" / name for name in ("rocm", "cupy_on_cpu"))


def is_built():
    return (HOME / "built").exists()


def environment(platform, *options):
    """Return the variables for a process. cupy_on_cpu/site/standin lists the options."""

    def first(name, *folders):
        return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(name)]))

    return {
        "CUPY_ON_CPU": " ".join([platform, *options]),
        "EINWIRE_DEVICE": platform,
        # As each platform's wheel has it.
        "CUPY_ACCELERATORS": "cub" if platform == "cuda" else "",
        "CUPY_CACHE_DIR": str(HOME / "cache"),
        "ROCM_HOME": str(HOME),
        "PATH": first("PATH", HOME / "bin"),
        "LD_LIBRARY_PATH": first("LD_LIBRARY_PATH", HOME / "lib"),
        "PYTHONPATH": first("PYTHONPATH", SITE, WHEEL),
        # CuPy warns if the CUDA wheel is installed too, although this path hides it.
        "PYTHONWARNINGS": "ignore::UserWarning:cupy._environment",
    }


if __name__ == "__main__":
    os.execvpe(sys.argv[2], sys.argv[2:], {**os.environ, **environment(*sys.argv[1].split())})
