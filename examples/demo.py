"""The command line from start to end, on the breast-cancer table that scikit-learn ships."""

import subprocess
import sys
from pathlib import Path

import polars as pl
from sklearn.datasets import load_breast_cancer

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
data = load_breast_cancer()
table = pl.DataFrame(data.data, list(data.feature_names)).with_columns(
    diagnosis=data.target_names[data.target]
)
table = table.sample(fraction=1, shuffle=True, seed=0)
table[:-50].write_csv(folder / "biopsies.csv")
table[-50:].write_csv(folder / "new.csv")

for command in (
    "train biopsies.csv --target diagnosis --report diagnosis.html",
    "predict diagnosis.slope new.csv -o predictions.csv",
    "evaluate diagnosis.slope new.csv",
):
    print(f"\n$ downslope {command}", flush=True)
    subprocess.run([sys.executable, "-m", "downslope", *command.split()], cwd=folder, check=True)
print(f"\nThe tables, the model and its report are in {folder}.")
