import json
import os
import subprocess
import sys

import pytest

from downslope.cli.app import main


@pytest.fixture
def inspect(tmp_path, capsys):
    def run(content, *flags):
        (tmp_path / "t.csv").write_bytes(content)
        with pytest.raises(SystemExit) as ending:
            main(["inspect", str(tmp_path / "t.csv"), *flags])
        printed = capsys.readouterr()
        return printed.err if ending.value.code else printed.out

    return run


def test_every_decision_is_shown(inspect):
    content = "Ventes\nprix;jour;ville\n1,5 €;31/01/2024;Orléans\n2 €;01/02/2024;orléans\n-;;Nîmes\n"
    found = json.loads(inspect(content.encode("cp1252"), "--json"))
    assert found["rows"] == 3
    assert (
        found["decisions"].items()
        >= {"encoding": "cp1252", "separator": "semicolon", "header row": "2"}.items()
    )
    assert [(c["kind"], c["missing"]) for c in found["columns"]] == [
        ("number", 1),
        ("date", 1),
        ("category", 0),
    ]
    shown = inspect(content.encode("cp1252"))
    for words in ["--header-row", "decimal comma; in €", "day-first", '"orléans" as "Orléans"']:
        assert words in shown


def test_flags_override_decisions(inspect):
    content = b"a:b:c:d\n1:-9:01/02/2024:1.234\n2:5:03/02/2024:2\n3:6\n"
    flags = (
        "--separator : --kind A=category --missing -9 --date-order day-first --decimal , --pad-rows --json"
    )
    a, b, c, d = json.loads(inspect(content, *flags.split()))["columns"]
    assert (a["kind"], b["missing"], c["kind"]) == ("category", 1, "date")
    assert d["reading"].startswith("2 to 1234")
    assert "COLUMN=KIND" in inspect(content, "--kind", "a")


def test_text_is_never_markup(inspect):
    shown = inspect(b"[bold]a[/bold],\x1b[31mb\n1,2\n3,4\n")
    assert "[bold]a[/bold]" in shown
    assert "\x1b" not in shown


def test_a_terminal_that_lacks_a_letter_shows_its_code(tmp_path):
    (tmp_path / "t.csv").write_bytes("année,b\n1,2\n3,4\n".encode())
    command = [sys.executable, "-m", "downslope", "inspect", tmp_path / "t.csv"]
    assert b"ann\\xe9e" in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})


def test_a_libsvm_file_is_counted(inspect):
    found = json.loads(inspect(b"1 1:2 7:1\n0 2:1\n", "--json"))
    assert (found["rows"], found["width"], found["decisions"]["stored values"]) == (2, 8, "3")
