import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lzero_mhwa import Dataset, MhwaError, import_data
from lzero_mhwa.importers import base, importing
from tests.foreign_files import pong_episode, replay_rows, write_dump
from tests.helpers import assert_same_episodes

CAPACITY = 40


def episodes_of(lengths):
    return [pong_episode(steps, seed) for seed, steps in enumerate(lengths)]


def within(episodes, *stretches):
    """The episodes whose rows, padding included, all lie in one of the stretches."""
    stops = np.cumsum([len(episode) + 3 for episode in episodes])
    return [
        episode
        for episode, stop in zip(episodes, stops, strict=True)
        if any(first <= stop - len(episode) - 3 and stop <= last for first, last in stretches)
    ]


def imported(folder):
    return import_data(folder / "Pong", folder / "out")[0]


@given(
    st.lists(st.integers(1, 90), min_size=1, max_size=12),
    st.lists(st.sampled_from([0, 7, 39, 40, 40, 40, 41, 80]), max_size=12),
)
def test_any_series_of_dumps_gives_each_whole_episode_once(lengths, growths):
    episodes = episodes_of([5, *lengths])
    rows = replay_rows(episodes)
    counts = np.minimum(np.cumsum([CAPACITY - 1, *growths]), len(rows[0])).tolist()
    stretches = []
    for count in counts:
        first = max(count - CAPACITY, 0)
        joins = stretches and first <= stretches[-1][1]
        stretches.append((stretches.pop()[0] if joins else first, count))
    with tempfile.TemporaryDirectory() as scratch:
        for number, count in enumerate(counts):
            write_dump(Path(scratch, "Pong", "1"), number, rows, count, CAPACITY)
        assert_same_episodes(imported(Path(scratch)), within(episodes, *stretches))


@pytest.mark.parametrize("layout", ["counts", "no counts", "d4rl"])
def test_the_last_dumps_stale_rows_are_not_imported(tmp_path, layout):
    episodes = episodes_of([4, 6, 5, 3, 7, 2] * 3)
    rows, run = replay_rows(episodes), tmp_path / "Pong" / "2"
    counted, d4rl = layout == "counts", layout == "d4rl"
    write_dump(run, 49, rows, 79, CAPACITY, counted, d4rl)
    write_dump(run, 50, rows, 100, CAPACITY, counted and "cursor", d4rl)
    dataset = imported(tmp_path)
    assert_same_episodes(dataset, within(episodes, (39 if counted else 40, 79), (80, 100)))
    assert (dataset.source["runs"], dataset.rewards_clipped) == ([2], True)


def test_only_blank_rows_are_padding_and_the_step_cap_is_a_time_out(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "STANDARD_EPISODE_STEPS", 9)
    first, second = episodes_of([9, 8])
    second.actions[:3] = second.rewards[:3] = 0
    rows = [np.delete(column, range(12, 15), 0) for column in replay_rows([first, second])]
    write_dump(tmp_path / "Pong" / "1", 0, rows, 20, CAPACITY)
    assert [(len(e), e.terminated) for e in imported(tmp_path)] == [(9, False), (8, True)]


def spoil_checksum(path):
    content = path.read_bytes()
    path.write_bytes(content[:-8] + bytes([content[-8] ^ 1]) + content[-7:])


@pytest.mark.parametrize(
    "damage", [spoil_checksum, Path.unlink, lambda p: p.write_bytes(p.read_bytes()[:-30])]
)
@pytest.mark.parametrize("column", ["observation", "reward"])
def test_a_bad_file_is_named_and_the_import_goes_on_once_it_is_mended(
    tmp_path, monkeypatch, column, damage
):
    monkeypatch.setattr(importing, "_PIECE_STEPS", (30, 30))
    monkeypatch.setattr(importing, "core_count", lambda: 1)
    episodes = episodes_of([11, 20, 6, 30, 9, 14])
    rows, run = replay_rows(episodes), tmp_path / "Pong" / "1"
    for number in range(3):
        write_dump(run, number, rows, min(39 + 40 * number, len(rows[0])), CAPACITY)
    path = run / "replay_logs" / f"$store$_{column}_ckpt.2.gz"
    sound = path.read_bytes()
    damage(path)
    with pytest.raises(MhwaError, match=f"{column}_ckpt.2.gz is"):
        imported(tmp_path)
    with pytest.raises(MhwaError):
        Dataset.open(tmp_path / "out")
    kept = {file: file.stat().st_ino for file in (tmp_path / "out").glob("episodes/*")}
    assert bool(kept) == (column == "observation" and damage is not Path.unlink)
    path.write_bytes(sound)
    assert_same_episodes(imported(tmp_path), episodes)
    assert kept == {file: file.stat().st_ino for file in kept}


def test_workers_give_the_same_dataset(tmp_path, monkeypatch):
    monkeypatch.setattr(importing, "_PIECE_STEPS", (50, 50))
    monkeypatch.setattr(importing, "core_count", lambda: 2)
    episodes = episodes_of([70, 20, 130, 30, 9, 64])
    rows = replay_rows(episodes)
    write_dump(tmp_path / "Pong" / "1", 0, rows, len(rows[0]), 400)
    assert_same_episodes(imported(tmp_path), episodes)
    assert {path.name for path in (tmp_path / "out").iterdir()} <= {
        ".lock",
        "dataset.json",
        "episodes",
    }
