"""Models that each format version wrote still open, and give the answers that they gave then."""

import json
from pathlib import Path

import numpy as np
import pytest

import downslope as ds
from downslope.training.model_file import FORMAT_VERSION

GOLDEN = Path(__file__).with_name("golden")


@pytest.mark.filterwarnings("ignore:.*unseen category")
@pytest.mark.parametrize("path", sorted(GOLDEN.glob("*/*.slope")), ids=lambda p: f"{p.parent.name}-{p.stem}")
def test_a_golden_file_gives_its_answers(path):
    model, expected = ds.load(path), json.loads(path.with_suffix(".json").read_text())
    rows = expected.pop("rows")
    if model.task == "classification":
        assert model.predict(rows).tolist() == expected.pop("predict")
    for call, answers in expected.items():
        np.testing.assert_allclose(getattr(model, call)(rows), answers, rtol=1e-9, atol=1e-11)


def test_every_format_version_has_a_golden_file_of_each_kind():
    for version in range(1, FORMAT_VERSION + 1):
        assert {ds.load(path).kind for path in GOLDEN.glob(f"version-{version}/*.slope")} == {
            "linear",
            "boosted",
        }
