"""The whole `downslope` process on a small table, with and without a compile cache"""

import os
import subprocess
import sys
import tempfile

from benchmarks.harness import DATA, header, row, timed


def run():
    header("command", "first ever, s", "later, s")
    train = ["train", str(DATA / "tables" / "telco_churn.csv"), "--target", "Churn"]
    commands = {"--help": ["--help"], "train --model linear": [*train, "--model", "linear"], "train": train}
    for name, arguments in commands.items():
        with tempfile.TemporaryDirectory() as folder:

            def command(arguments=arguments, folder=folder):
                line, environment = (
                    [sys.executable, "-m", "downslope", *arguments],
                    {"DOWNSLOPE_CACHE": folder},
                )
                subprocess.run(
                    line, cwd=folder, env=os.environ | environment, capture_output=True, check=True
                )

            row(f"`{name}`", timed(command, repeats=1)[0], timed(command, repeats=3)[0])
