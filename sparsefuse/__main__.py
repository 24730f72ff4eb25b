"""The program. Only here, where the process is ours, are process-wide settings changed."""

import atexit
import gc

from sparsefuse._memory import reuse_memory
from sparsefuse.cli import main


def run() -> None:
    atexit.register(gc.freeze)  # Collecting Numba's modules would be a quarter of a short run.
    reuse_memory()
    main(prog_name="sparsefuse")


if __name__ == "__main__":
    run()
