"""Fail if a layer imports from one below it, or if any but `estimators` imports scikit-learn."""

import ast
import sys
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "src" / "downslope"
LAYERS = ["runtime", "parts", "data", "linear trees", "training", "studies", "estimators", "report", "cli"]
RANKS = {name: rank for rank, names in enumerate(LAYERS) for name in names.split()}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (
                (node.lineno, f"{'.' * node.level}{node.module}.{alias.name}") for alias in node.names
            )


def is_allowed(layer, name):
    root, other, *_ = [*name.split("."), ""]
    if root == "downslope":
        return other in (layer, "__version__") or RANKS.get(other, len(LAYERS)) < RANKS[layer]
    # The compile cache follows absolute imports only, so relative ones (no root) are refused.
    return root != "" and (root != "sklearn" or layer == "estimators")


faults = [
    f"{path.relative_to(PACKAGE)}:{line} may not import {name}"
    for path in sorted(PACKAGE.glob("*/**/*.py"))
    for line, name in imported(path)
    if not is_allowed(path.relative_to(PACKAGE).parts[0], name)
]
print("\n".join(faults) or "The layers hold.")
sys.exit(bool(faults))
