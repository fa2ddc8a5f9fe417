"""Entry point of `foray` and `python -m foray`."""

import atexit
import gc
import sys

from foray.shadowing import find_shadowing_module


def main() -> int:
    if message := find_shadowing_module():
        print(f"foray: {message}", file=sys.stderr)
        return 2
    # Importing PyTorch creates 200,000 long-lived objects. By default the garbage collector
    # scans them repeatedly, and once more at exit, which takes a tenth of a short run's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from foray.cli.commands import run

    return run(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
