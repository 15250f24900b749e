"""`--report PAGE`, and the other files that a study writes."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from downslope.cli.options import check_output
from downslope.runtime.errors import DownslopeError

Report = Annotated[Path | None, Option(metavar="PAGE", help="Also write an HTML page with pictures.")]
Metric = Annotated[
    str, Option(metavar="NAME", help="What to rank by: rmse, mae, r2, log_loss, accuracy or auc.")
]


def check_outputs(model: Path | None, report: Path | None, inputs: Sequence[str]) -> None:
    for output in filter(None, (model, report)):
        check_output(output, inputs)
    if model and report and model.resolve() == report.resolve():
        raise DownslopeError(f"The model and the report cannot both be written to {report}.")
    if report and report.suffix.lower() not in ("", ".html", ".htm"):
        raise DownslopeError(f"A report is an HTML page, so name it {report.with_suffix('.html')}.")


def write_page(result: Any, report: Path | None, context: Context) -> dict[str, str]:
    """Write the page if one was asked for, and return what --json adds. `main` passes the arguments."""
    if report is None:
        return {}
    from downslope.report.page import write_report
    from downslope.runtime import progress

    progress.report("Drawing the report")
    write_report(result, report, shlex.join(["downslope", *context.obj]) if context.obj else None)
    return {"report": str(report)}
