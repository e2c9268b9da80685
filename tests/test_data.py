import json
import shutil
import threading
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lzero_mhwa import Dataset, MhwaError
from lzero_mhwa.config import TokenizerConfig
from lzero_mhwa.data.episodes import write_dataset
from lzero_mhwa.data.prefetch import one_ahead
from lzero_mhwa.data.tokens import cached_tokens
from lzero_mhwa.data.windows import WindowSampler
from lzero_mhwa.tokenizer.patch import PatchTokenizer
from tests.helpers import make_dataset, make_episode, records_of, source_of

SHAPES = st.lists(st.tuples(st.integers(1, 9), st.booleans()), min_size=1, max_size=4)


@given(SHAPES)
def test_episodes_come_back_as_written(tmp_path_factory, shapes):
    episodes = [make_episode(steps, i, ended) for i, (steps, ended) in enumerate(shapes)]
    dataset = make_dataset(tmp_path_factory.mktemp("data"), episodes)
    for stored, written in zip(dataset, episodes, strict=True):
        np.testing.assert_equal(vars(stored), vars(written))
    assert dataset.returns == [episode.rewards.sum() for episode in episodes]


def test_an_interrupted_dataset_does_not_open_and_is_continued(tmp_path):
    def interrupted():
        yield make_episode(3)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        make_dataset(tmp_path, interrupted())
    with pytest.raises(MhwaError, match="unfinished"):
        Dataset.open(tmp_path)
    assert make_dataset(tmp_path, [make_episode(4)]).steps == 7


def test_other_data_is_never_overwritten(tmp_path):
    make_dataset(tmp_path / "data", [make_episode(3)])
    with pytest.raises(MhwaError, match="another dataset"):
        make_dataset(tmp_path / "data", [make_episode(3)], "Pong")
    with pytest.raises(MhwaError, match="other files"):
        make_dataset(tmp_path, [make_episode(3)])
    assert Dataset.open(tmp_path / "data").game == "Boxing"


def test_damage_is_named(tmp_path):
    dataset = make_dataset(tmp_path, [make_episode(5, seed) for seed in range(3)])
    first, second, third = sorted((tmp_path / "episodes").iterdir())
    shutil.copy(third, first)
    second.write_bytes(second.read_bytes()[:3000])
    with pytest.raises(MhwaError, match=r"0000000\.h5 is not the episode"):
        dataset.episode(0)
    with pytest.raises(MhwaError, match=r"0000001\.h5 is missing or damaged"):
        dataset.episode(1)
    manifest = tmp_path / "dataset.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "format_version": 2}))
    with pytest.raises(MhwaError, match="format version 2"):
        Dataset.open(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"frames": np.zeros((2, 84, 84))}, "uint8"),
        ({"actions": np.array([0, 18])}, "0 to 17"),
        ({"actions": np.array([0])}, "2 actions"),
        ({"rewards": np.array([0, np.nan])}, "finite"),
    ],
)
def test_a_malformed_episode_is_refused(change, message):
    with pytest.raises(MhwaError, match=message):
        replace(make_episode(2), **change)


def test_illegal_actions_and_empty_datasets_are_refused(tmp_path):
    with (
        pytest.raises(MhwaError, match="legal"),
        write_dataset(tmp_path, "Pong", [0], {}) as writer,
    ):
        writer.append(make_episode(9))
    with pytest.raises(MhwaError, match="no episodes"):
        make_dataset(tmp_path / "empty", [])


@given(SHAPES, st.integers(1, 12))
def test_windows_are_aligned_and_never_cross_an_episode(shapes, length):
    # A step's token, action and reward all follow from its number.
    numbers = np.split(
        np.arange(1, 1 + sum(n for n, _ in shapes)), np.cumsum([n for n, _ in shapes])
    )
    episodes = [(steps, ended) for steps, (_, ended) in zip(numbers[:-1], shapes, strict=True)]
    records = [records_of(s, s % 18, -s, ended) for s, ended in episodes]
    windows = WindowSampler([source_of(0, records)], length).sample(50, seed=0)
    for tokens, actions, rewards, terminal, valid, *_ in zip(*windows, strict=True):
        first = int(tokens[0, 0])
        steps, ended = next(episode for episode in episodes if first in episode[0])
        expected = np.array([n if n in steps else 0 for n in range(first, first + length)])
        np.testing.assert_array_equal(tokens, np.repeat(expected[:, None], 36, 1))
        np.testing.assert_array_equal(actions, expected % 18)
        np.testing.assert_array_equal(rewards, -expected)
        np.testing.assert_array_equal(valid, expected > 0)
        np.testing.assert_array_equal(terminal, ended & (expected == steps[-1]))


def test_games_are_drawn_equally_and_their_datasets_by_size():
    sources = [
        source_of(game, [records_of([state] * steps, [0] * steps, [0] * steps, True)])
        for state, (game, steps) in enumerate([(0, 10), (1, 100), (1, 300)])
    ]
    windows = WindowSampler(sources, 2).sample(8000, seed=1)
    states = windows.tokens[:, 0, 0]
    assert (states.bincount() / 8000).tolist() == pytest.approx([0.5, 0.125, 0.375], abs=0.02)
    assert windows.games.tolist() == states.clamp(max=1).tolist()


class CountingTokenizer(PatchTokenizer):
    def __init__(self, fail_after=None):
        super().__init__(TokenizerConfig(vocabulary=8))
        self.centres.copy_(self.centres.new_tensor(make_episode(1).frames.reshape(36, 196)[:8]))
        self.calls, self.fail_after = 0, fail_after

    def encode(self, frames):
        if self.calls == self.fail_after:
            raise KeyboardInterrupt
        self.calls += 1
        return super().encode(frames)


def cached_records(dataset, tokenizer, cache):
    return cached_tokens(dataset, tokenizer, cache).read(np.array([0]), dataset.steps)[0]


def test_tokens_are_computed_once_and_never_for_other_weights_or_data(tmp_path):
    dataset = make_dataset(tmp_path / "a", [make_episode(4, seed) for seed in range(3)])
    tokenizer, cache = CountingTokenizer(), tmp_path / "tokens"
    first = cached_records(dataset, tokenizer, cache)
    cached_records(dataset, tokenizer, cache)
    assert tokenizer.calls == 3

    tokenizer.centres.copy_(tokenizer.centres.roll(1, 0))
    assert (cached_records(dataset, tokenizer, cache)["tokens"] != first["tokens"]).all()
    other = make_dataset(tmp_path / "b", [make_episode(4, seed) for seed in range(3, 6)])
    expected = np.concatenate([tokenizer.encode(episode.frames) for episode in other])
    np.testing.assert_array_equal(cached_records(other, tokenizer, cache)["tokens"], expected)


def test_tokenizing_goes_on_after_the_last_whole_episode(tmp_path):
    dataset = make_dataset(tmp_path / "a", [make_episode(4, seed) for seed in range(3)])
    with pytest.raises(KeyboardInterrupt):
        cached_records(dataset, CountingTokenizer(fail_after=2), tmp_path / "tokens")
    (partial,) = (tmp_path / "tokens").glob("*.partial")
    partial.write_bytes(partial.read_bytes() + b"half a record")
    tokenizer = CountingTokenizer()
    resumed = cached_records(dataset, tokenizer, tmp_path / "tokens")
    assert tokenizer.calls == 1
    assert resumed.tobytes() == cached_records(dataset, tokenizer, tmp_path / "fresh").tobytes()


def test_an_episode_past_the_limit_is_not_written_and_a_stored_one_opens(tmp_path, monkeypatch):
    stored = make_dataset(tmp_path / "old", [make_episode(5)])
    monkeypatch.setattr("lzero_mhwa.data.episodes.MAX_EPISODE_STEPS", 4)
    assert len(stored.episode(0)) == 5
    with pytest.raises(MhwaError, match="5 steps, and the limit is 4"):
        make_dataset(tmp_path / "new", [stored.episode(0)])


@given(updates=st.lists(st.integers(0, 5), max_size=12))
def test_reading_ahead_gives_each_update_its_own_batch(updates):
    with one_ahead(str) as batch:
        assert [batch(update) for update in updates] == [str(update) for update in updates]


def test_the_next_batch_is_read_unasked_and_fails_only_when_asked_for():
    begun = threading.Event()

    def read(update):
        if update == 8:
            begun.set()
            raise OSError("unreadable")
        return update

    with one_ahead(read) as batch:
        assert batch(7) == 7
        assert begun.wait(60)
        with pytest.raises(OSError, match="unreadable"):
            batch(8)
