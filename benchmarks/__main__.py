"""Run benchmark suites: `python -m benchmarks [SUITE [CASE ...]]`. With no suite, all of them run."""

import importlib
import pkgutil
import sys
from pathlib import Path


def main():
    modules = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    suites = [name for name in modules if "\ndef run(" in Path(__file__).with_name(f"{name}.py").read_text()]
    chosen, cases = sys.argv[1:2] or suites, sys.argv[2:]
    if not set(chosen) <= set(suites):
        sys.exit(f"Suites: {', '.join(suites)}")
    for name in chosen:
        suite = importlib.import_module(f"benchmarks.{name}")
        print(f"\n## {suite.__doc__.splitlines()[0]}\n")
        suite.run(*cases)


if __name__ == "__main__":
    main()
