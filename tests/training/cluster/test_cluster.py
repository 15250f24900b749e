"""On real worker processes, on loopback. Most tests share one cluster, which each leaves with two workers."""

import contextlib
import json
import logging
import os
import signal
import socket
import time

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster

import downslope as ds
from downslope.cli.app import main
from downslope.runtime import progress
from downslope.training.cluster import connection, rounds
from downslope.training.cluster.parts import Sum, pushed, total_of

pytestmark = pytest.mark.filterwarnings("ignore::downslope.DownslopeWarning")
TREES = {"model": "boosted", "n_estimators": 6}
STAGES = {"linear": "Fitting a linear model", "boosted": "Growing trees"}


def local_cluster(workers):
    return LocalCluster(
        n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, silence_logs=logging.CRITICAL,
    )  # fmt: skip


def scale(client, workers):
    client.cluster.scale(workers)
    deadline = time.monotonic() + 60
    while len(client.nthreads()) != workers:
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture(scope="module")
def shared_client():
    with local_cluster(2) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def client(shared_client):
    scale(shared_client, 2)
    return shared_client


@pytest.fixture
def spreads(monkeypatch):
    """The traffic of each reading."""
    found, make = [], rounds.Traffic
    monkeypatch.setattr(rounds, "Traffic", lambda: found.append(make()) or found[-1])
    return found


@contextlib.contextmanager
def midway(stage, action):
    done = []

    def listen(update):
        if update.stage == stage and not done:
            done.append(action())

    with progress.listening(listen):
        yield
    assert done


def arrays(model):
    return {name: array.tobytes() for name, array in model.fit.predictor.arrays().items()}


def assert_same_linear(found, expected):
    assert found.encoder.readings() == expected.encoder.readings()
    assert found.fit.facts["objective"] == pytest.approx(expected.fit.facts["objective"], rel=1e-6)
    assert found.record["scores"] == pytest.approx(expected.record["scores"], rel=1e-4)


def test_any_number_of_workers_gives_the_model_of_one_machine(
    client, mixed_csv, mixed_linear, mixed_boosted, mixed_table
):
    (larger, boosted), test, found = mixed_boosted, mixed_table(5000, 1), []
    for workers in 3, 2, 1:
        scale(client, workers)
        linear = ds.train(mixed_csv, "y", model="linear", client=client)
        trees = ds.train(larger, "y", client=client, **TREES)
        assert_same_linear(linear, mixed_linear)
        assert trees.evaluate(test)["log_loss"] == pytest.approx(boosted.evaluate(test)["log_loss"], rel=1e-4)
        found.append((arrays(linear), arrays(trees)))
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize(
    ("kind", "event"), [("linear", "kill"), ("boosted", "kill"), ("boosted", "add"), ("boosted", "retire")]
)
def test_workers_may_come_and_go_mid_fit(kind, event, client, mixed_boosted, spreads):
    path, options = mixed_boosted[0], TREES if kind == "boosted" else {"model": "linear"}
    calm = ds.train(path, "y", client=client, **options)

    def disturb():
        if event == "kill":
            os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)
        else:
            scale(client, 3 if event == "add" else 1)
            time.sleep(connection.LOOK_SECONDS)

    with midway(STAGES[kind], disturb):
        disturbed = ds.train(path, "y", client=client, **options)
    assert spreads[1].parts_read > spreads[0].parts_read
    assert arrays(disturbed) == arrays(calm)
    assert disturbed.record["scores"] == calm.record["scores"]


def test_a_worker_may_die_between_finishing_and_handing_over(client, monkeypatch):
    cluster, gather = connection.Cluster(client), client.gather
    worker, process = min(client.run(os.getpid).items())
    future = cluster.submit(worker, "sum", connection.dumps(int))
    future.result()

    def late(*arguments, **named):
        os.kill(process, signal.SIGKILL)
        return gather(*arguments, **named)

    monkeypatch.setattr(client, "gather", late)
    with pytest.raises(connection.WorkerLost):
        cluster.results({worker: future})


def test_a_dask_frame_and_a_folder_of_parquet(client, mixed_csv, mixed_linear, tmp_path):
    frame = pl.read_csv(mixed_csv)
    for number, part in enumerate(frame.iter_slices(7000)):
        part.write_parquet(tmp_path / f"part-{number}.parquet")
    spread_out = dd.from_pandas(frame.to_pandas(), npartitions=5)
    for data in tmp_path, spread_out:
        assert_same_linear(ds.train(data, "y", model="linear", client=client), mixed_linear)
    assert mixed_linear.evaluate(spread_out, client=client) == pytest.approx(mixed_linear.evaluate(frame))
    with pytest.raises(ds.DownslopeError, match="client="):
        ds.train(spread_out, "y")


def test_parts_that_differ_are_read_as_one_machine_reads_them(client, mixed_csv, tmp_path):
    frame, late = pl.read_csv(mixed_csv), pl.int_range(pl.len()) > 25_000
    frame.with_columns(
        city=pl.when(late).then(pl.col("city").str.to_uppercase()).otherwise("city"),
        code=pl.when(late).then(pl.lit("other")).otherwise(pl.int_range(pl.len()).mod(4).cast(pl.String)),
    ).write_csv(path := tmp_path / "drifting.csv")
    here, there = (ds.train(path, "y", model="linear", client=own) for own in (None, client))
    assert_same_linear(there, here)
    assert there.record["notes"] == here.record["notes"]
    with path.open("a") as file:
        file.write("1,2,3,4,5,6,7,8,9\n")
    with pytest.raises(ds.DownslopeError, match=r"drifting\.csv, line 30,002 has 9 cells"):
        ds.train(path, "y", model="linear", client=client)


def test_libsvm_files(client, rng, tmp_path):
    for name in "ab":
        lines = [f"{int(a > b)} 1:{a} {2 + row % 9}:{b}" for row, (a, b) in enumerate(rng.random((4000, 2)))]
        (tmp_path / f"{name}.svm").write_text("\n".join(lines))
    assert_same_linear(
        *(ds.train(tmp_path, model="linear", alpha=0.01, client=own) for own in (client, None))
    )


def test_the_commands(client, mixed_csv, mixed_linear, tmp_path, capsys, monkeypatch):
    def run(*arguments):
        with pytest.raises(SystemExit, match="0"):
            main([*map(str, arguments), "--cluster", client.scheduler.address, "--json"])
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(mixed_csv.parent)
    run("train", mixed_csv.name, "--target", "y", "--model", "linear", "-o", model := tmp_path / "y.slope")
    scores = run("evaluate", model, mixed_csv)
    assert scores["log_loss"] == pytest.approx(mixed_linear.evaluate(mixed_csv)["log_loss"], rel=1e-5)
    run("predict", model, mixed_csv, "-o", output := tmp_path / "out.parquet", "--memory", "1MB")
    expected = ds.load(model).predict_proba(mixed_csv)[:, 1]
    np.testing.assert_allclose(pl.read_parquet(output)["probability_yes"], expected, rtol=1e-12)


def test_what_a_cluster_cannot_do_is_explained(client, mixed_csv, mixed_linear, tmp_path, monkeypatch):
    for data, options, message in [
        (mixed_csv, {"optimizer": "adam"}, '"adam" visits rows one after another'),
        (mixed_csv, {"init": mixed_linear}, "online steps visits rows"),
        (tmp_path / "absent.csv", {}, r"worker tcp://127.* cannot see .*absent\.csv"),
        ("-", {}, "standard input"),
        (pl.DataFrame({"y": [1]}), {}, "paths or a Dask frame"),
    ]:
        with pytest.raises(ds.DownslopeError, match=message):
            ds.train(data, "y", client=client, **options)
    monkeypatch.setattr(connection, "__version__", "9.9")
    with pytest.raises(ds.DownslopeError, match=f"has downslope {ds.__version__}, and this .* 9.9"):
        ds.train(mixed_csv, "y", client=client)


def test_losing_every_worker_ends_the_run(client, mixed_csv, monkeypatch):
    monkeypatch.setattr(connection, "WORKER_SECONDS", 1)
    with (
        midway(STAGES["linear"], lambda: scale(client, 0)),
        pytest.raises(ds.DownslopeError, match="no workers"),
    ):
        ds.train(mixed_csv, "y", model="linear", client=client)


def test_an_unreachable_scheduler(mixed_csv, monkeypatch, capsys):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.5)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # bound but not listening, so it refuses
        with pytest.raises(SystemExit, match="1"):
            main(
                ["train", str(mixed_csv), "--target", "y", "--cluster", f"127.0.0.1:{ours.getsockname()[1]}"]
            )
    assert "Cannot reach a Dask scheduler at 127.0.0.1" in capsys.readouterr().err


def test_the_order_of_merging_ignores_who_holds_the_parts(rng):
    def merge(first, second):
        return f"({first} {second})"

    totals = set()
    for workers in range(1, 9):
        held = [[] for _ in range(workers)]
        for position, worker in enumerate(np.sort(rng.integers(0, 2 * workers, 23)) % workers):
            held[worker] = pushed(held[worker], Sum(position, position + 1, position), merge, False)
        totals.add(total_of([own for sums in held for own in sums], merge, False))
    assert len(totals) == 1
    assert totals.pop().replace("(", "").replace(")", "").split() == list(map(str, range(23)))
