import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import downslope as ds
from downslope.cli.app import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(line):
        with pytest.raises(SystemExit) as ended:
            main(line.split())
        return ended.value.code, *capsys.readouterr()

    return command


@pytest.fixture
def sales(run, rng):
    size, city = rng.normal(100, 20, 300), rng.choice(["Oslo", "[red]Rome"], 300)
    price = 3 * size + 50 * (city == "Oslo") + rng.standard_normal(300)
    table = pl.DataFrame({"id": range(300), "size": size, "city": city, "price": price, "dear": price > 320})
    table.write_csv("sales.csv")
    return table


def test_train_predict_evaluate_inspect(run, sales):
    code, shown, _ = run("train sales.csv --target price --drop dear --model linear")
    assert code == 0
    assert all(text in shown for text in ("looks like an id", "constant", "city=[red]Rome", "price.slope"))
    sales["city", "size"].write_csv("new.csv")
    assert run("predict price.slope new.csv -o out.csv")[0] == 0
    misses = pl.read_csv("out.csv")["prediction"] - sales["price"]
    scores = json.loads(run("evaluate price.slope sales.csv --json")[1])
    assert scores["rows"] == 300
    assert scores["rmse"] == pytest.approx(np.sqrt((misses**2).mean())) == pytest.approx(1, abs=0.15)
    terms = {
        row["term"]: row["coef"] for row in json.loads(run("inspect price.slope --json")[1])["coefficients"]
    }
    assert terms["size"] == pytest.approx(3, abs=0.02)


def test_formats_give_one_model_and_a_classifier_writes_probabilities(run, sales):
    sales.write_parquet("sales.parquet")
    Path("sales.tsv.gz").write_bytes(gzip.compress(sales.write_csv(separator="\t").encode()))
    outputs = set()
    for name in ("sales.csv", "sales.parquet", "sales.tsv.gz"):
        assert json.loads(run(f"train {name} --target dear --drop price --model linear --json")[1])[
            "converged"
        ]
        outputs.add(run("predict dear.slope sales.csv")[1])
    (output,) = outputs
    assert output.lower().startswith("prediction,probability_false,probability_true\n")
    assert output.count("\n") == 301


def test_rows_without_a_target_are_counted(run, sales):
    sales.with_columns(price=pl.when(pl.col("id") >= 7).then("price")).write_csv("gaps.csv")
    assert "Skipped 7 rows" in run("train gaps.csv --target price --model linear")[1]
    assert json.loads(run("evaluate price.slope gaps.csv --json")[1])["rows"] == 293


def test_libsvm_files(run):
    Path("rows.svm").write_text("+1 1:1 3:0.5\n-1 2:1 3:0.5\n" * 20)
    Path("wider.svm").write_text("-1 2:1 9:4\n+1 1:2\n")
    assert run("train rows.svm -o m.slope --model linear")[0] == 0
    assert json.loads(run("predict m.slope wider.svm --json")[1])["prediction"] == [-1, 1]
    assert json.loads(run("evaluate m.slope wider.svm --json")[1])["accuracy"] == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train absent.csv --target price", "absent.csv"),
        ("train empty.csv --target price", "empty.csv"),
        ("train sales.csv --target Prise", 'Did you mean "price"?'),
        ("train sales.csv", "--target"),
        ("train one.csv --target y", "only one class"),
        ("train infinite.csv --target y", "infinite"),
        ("train sales.csv --target price --set alpah=1", 'Did you mean "alpha"?'),
        ("train sales.csv --target price --set alpha=-1", "at least 0"),
        ("train sales.csv --target city --task regression", "needs numbers"),
        ("train sales.csv --target price -o sales.csv", "is an input"),
        ("predict m.slope sales.csv -o m.slope", "is an input"),
        ("predict m.slope one.csv -o out.csv", 'no column "size"'),
        ("predict sales.csv sales.csv", "not a downslope model"),
    ],
)
def test_bad_input_gets_one_message_and_changes_no_file(line, message, run, sales):
    Path("empty.csv").touch()
    Path("one.csv").write_text("x,y\n1,a\n2,a\n3,a\n")
    Path("infinite.csv").write_text("x,y\n1,1\ninf,2\n3,4\n")
    ds.train(sales, "price", drop=["dear", "city"], model="linear").save("m.slope")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    code, shown, complaint = run(line)
    assert (code, shown) == (1, "")
    assert message in complaint.splitlines()[-1]
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_help_loads_nothing_heavy_and_training_no_scikit_learn():
    script = """
import sys
import downslope.cli.app
assert not {"numpy", "numba", "polars"} & set(sys.modules)
import downslope.training.train, downslope.cli.model_view, downslope.training.applying
assert not {"sklearn", "matplotlib", "pandas"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_export_names_its_inputs_and_spares_the_model(run, sales):
    run("train sales.csv --target dear --drop price --model linear")
    found, whole = json.loads(run("export dear.slope --json")[1]), Path("dear.slope").read_bytes()
    assert Path(found["output"]).read_bytes() == ds.load("dear.slope").export("same.onnx").read_bytes()
    assert {own["name"]: own["type"] for own in found["inputs"]} == {"size": "float64", "city": "string"}
    assert "probabilities" in run("export dear.slope -o other.onnx")[1]
    assert "is an input" in run("export dear.slope -o dear.slope")[2]
    assert Path("dear.slope").read_bytes() == whole


def test_predict_counts_unseen_categories_and_far_values(run, sales):
    run("train sales.csv --target price --drop dear --model linear")
    assert run("predict price.slope sales.csv -o out.csv")[2] == ""
    sales.with_columns(pl.col("size") * 1000, sales["city"].clone().scatter([3, 9], "Lima")).write_csv(
        "new.csv"
    )
    shown = run("predict price.slope new.csv")[2]
    assert 'Column "size" lies far outside' in shown
    assert 'unseen category: 2 in "city"' in shown
    for output in ("", "-o out.csv"):
        found = json.loads(run(f"predict price.slope new.csv --json {output}")[1])
        assert (found["unseen_categories"], found["far_outside_range"]) == ({"city": 2}, {"size": 300})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--set target=size", "Use the flag --target"),
        ("--set quantile=0.9", "Add --set loss=quantile"),
        ("--drop id,dear", "once for each column"),
        ("--weight size --group Size", "already has another role"),
        ("--report price.pdf", "name it price.html"),
    ],
)
def test_flags_that_would_not_do_what_they_seem_to_are_refused(run, sales, flags, message):
    code, _, complaint = run(f"train sales.csv --target price --model linear {flags}")
    assert code == 1
    assert message in complaint
    assert not Path("price.slope").exists()


def test_a_verbose_fit_leaves_json_alone_on_standard_output(run, sales):
    _, shown, logged = run("train sales.csv --target price --set verbose=1 --set max_iter=1e3 --json")
    assert json.loads(shown)["rows"] == 300
    assert "1: loss" in logged


def test_a_column_of_scores_lines_up(run, sales):
    lines = run("train sales.csv --target price --model linear --folds 3")[1].splitlines()
    scores = [line for line in lines if line.startswith(("  fold", "  mean", "  deviation"))]
    assert len(scores) == 5
    assert len({tuple(at for at, sign in enumerate(line) if sign == ".") for line in scores}) == 1
    assert all(line == line.rstrip() for line in lines)
