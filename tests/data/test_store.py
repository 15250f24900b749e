import tempfile

import numpy as np
import polars as pl
import psutil
import pytest

from downslope.data.blocks import Block
from downslope.data.store import Family, Store
from downslope.data.stored_source import StoredSource
from downslope.data.summaries import Summary
from downslope.parts.rows import Rows, frozen
from downslope.runtime.memory import Budget


def store_with(room):
    store = Store(Budget(10**9))
    store.room = room
    return store


def source_of(blocks, store):
    family = Family(store)
    return StoredSource([family.keep(block) for block in blocks], store, threads=2)


@pytest.fixture
def blocks(rng):
    return [
        Block.of(
            Rows.of(rng.random((1000, 5)), rng.integers(0, 9, (1000, 2))), rng.random(1000), first_row=at
        )
        for at in range(0, 8000, 1000)
    ]


@pytest.mark.parametrize("room", [0, 150_000, 10**8])
def test_blocks_come_back_as_they_were(blocks, room):
    store = store_with(room)
    source = source_of(blocks, store)
    for found, given in zip(source, blocks, strict=True):
        assert found.first_row == given.first_row
        for one, other in zip((*found.rows, *found[1:4]), (*given.rows, *given[1:4]), strict=True):
            np.testing.assert_array_equal(one, other, strict=True)
            assert not one.flags.writeable
    assert store.room >= 0
    assert (store.spilled > 0) == (room < 10**8)
    del source, found
    assert store.room == room


def test_series_come_back_from_disk():
    series = pl.Series("text", [f"label {number}" for number in range(1000)])
    store = store_with(0)
    assert Family(store).keep({"x": series}).get()["x"].equals(series)
    assert store.spilled


def test_state_on_disk_keeps_its_changes(blocks):
    packs = source_of(blocks, store_with(0)).pack(lambda run: np.concatenate([own.targets for own in run]))
    for _ in range(2):
        packs.total(lambda state: np.add(state, 1, out=state).size)
    np.testing.assert_allclose(np.concatenate(list(packs)), Block.stacked(blocks).targets + 2)


def test_a_view_stores_only_what_is_new(blocks):
    store = store_with(0)
    source = source_of(blocks, store)
    before = store.spilled
    halved = source.view(lambda block: block.reweighted(0.5))
    assert store.spilled - before == 8 * 8000
    del source
    assert halved.total(lambda block: block.weights.sum()) == 4000
    np.testing.assert_array_equal(halved[3].rows.numbers, blocks[3].rows.numbers)


def test_state_takes_the_place_of_blocks(blocks):
    source = source_of(blocks, store := store_with(8000 * 56))
    assert not store.spilled
    states = source.derive(lambda block: np.zeros(block.size))
    assert store.spilled
    assert all(state.base is None for state in states)


def test_a_pass_over_disk_leaves_nothing_resident_or_named(rng, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    source = source_of([frozen(rng.random(1 << 19))] * 32, store_with(0))
    resident = source.collect(lambda piece: piece.sum() and psutil.Process().memory_info().rss)
    assert max(resident) - resident[0] < 32 << 20  # of 128 MB
    assert not list(tmp_path.iterdir())


def test_a_sample_of_labels_is_bounded_and_ignores_order():
    labels = pl.int_range(600_000, eager=True).cast(pl.String)
    summaries = [Summary.of(labels.slice(start, 200_000)).thinned() for start in range(0, 600_000, 100_000)]
    totals = []
    for order in summaries, summaries[::-1]:
        total = order[0]
        for summary in order[1:]:
            total = total.merged(summary).thinned()
        totals.append(total)
    assert totals[0].values.sort().equals(totals[1].values.sort())
    assert len(totals[0].values) < 120_000
    assert totals[0].distinct == pytest.approx(600_000, rel=0.02)
