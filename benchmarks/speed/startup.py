"""The time of the demo in a fresh copy, and the time of the quick commands."""

import shutil
import statistics
import subprocess
import time

from benchmarks.projects import ENVIRONMENT, ROOT, inside

SPEC = "specs/digits.yaml"


def timed(*command, **variables):
    started = time.perf_counter()
    done = subprocess.run(command, check=True, capture_output=True, text=True, env=ENVIRONMENT | variables)
    return time.perf_counter() - started, done.stderr


def main():
    shutil.rmtree(ROOT / "build/startup", ignore_errors=True)
    with inside("startup"):
        for folder in ("example", "specs"):
            shutil.copytree(ROOT / folder, folder)
        for file in ("dvc.yaml", "params.yaml"):
            shutil.copy(ROOT / file, ".")
        timed("dntest", "sync", SPEC)
        print(f"demo: {timed('dvc', 'repro')[0]:.0f} s")
        print(f"again: {timed('dvc', 'repro')[0]:.1f} s")
        for command in (["--help"], ["validate", SPEC], ["gate", SPEC]):
            print(f"{command[0]}: {statistics.median(timed('dntest', *command)[0] for _ in range(5)):.2f} s")


if __name__ == "__main__":
    main()
