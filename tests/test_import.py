import io
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from lzero_mhwa import Dataset, MhwaError, import_arrays, import_data
from lzero_mhwa.config import EnvConfig
from lzero_mhwa.envs.atari import AtariGame
from lzero_mhwa.games import find_game
from lzero_mhwa.importers import importing
from tests import foreign_files as foreign
from tests.foreign_files import columns_of, indices, pong_episode, write_shard
from tests.helpers import SAMPLES, assert_same_episodes, json_from, mhwa, run_job, short_job

needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="the sample files are not here")


@pytest.fixture(autouse=True)
def one_process(monkeypatch):
    monkeypatch.setattr(importing, "core_count", lambda: 1)


def aligned(lengths, first_seed=0):
    episodes = [pong_episode(n, seed, seed % 3 != 1) for seed, n in enumerate(lengths, first_seed)]
    for episode in episodes:
        episode.rewards[0] = 0
    return episodes


@needs_samples
def test_the_real_asterix_sample_replays_in_the_emulator_trains_and_evaluates(tmp_path):
    out = tmp_path / "data"
    process = mhwa("data", "import", SAMPLES / "rl_unplugged", "--out", out)
    assert "not game scores" in process.stdout
    facts = json_from("data", "info", out)
    assert (facts["game"], facts["steps"], facts["returns_clipped"]) == ("Asterix", 1164, True)
    assert facts["source"]["reward_shift"] == 1
    dataset = Dataset.open(out)
    rewarded = {len(e): np.flatnonzero(e.rewards)[:4].tolist() for e in dataset}
    assert rewarded == {854: [8, 14, 21, 23], 310: [5, 7, 9, 11]}
    assert sorted(dataset.returns) == [17, 40]
    assert dataset.legal_actions == [0, 2, 3, 4, 5, 6, 7, 8, 9]
    np.testing.assert_array_equal(
        dataset.episode(0).frames[0], AtariGame("Asterix", EnvConfig()).reset(0)
    )
    result = run_job(short_job(f"data.paths={out}"), tmp_path / "run")["games"]["Asterix"]
    assert (result["episode_steps"], result["dataset_rewards_clipped"]) == ([12, 12], True)

    (stored,) = import_data(SAMPLES / "rl_unplugged", tmp_path / "as stored", reward_shift=0)
    assert np.flatnonzero(stored.episode(0).rewards)[0] in (7, 4)


@needs_samples
def test_minaris_own_files_agree_in_both_storage_formats(tmp_path):
    (both,) = import_data(SAMPLES / "minari", tmp_path)
    assert (both.game, both.rewards_clipped) == ("Pong", False)
    assert [(len(e), e.terminated) for e in both] == [(40, False)] * 4
    assert_same_episodes(list(both)[:2], list(both)[2:])
    reset = AtariGame("Pong", EnvConfig()).reset(0)
    assert np.abs(both.episode(0).frames[0].astype(int) - reset).mean() < 1


@pytest.mark.parametrize("tfds", [False, True])
def test_shards_in_numeric_order_from_a_tree_of_games(tmp_path, tfds):
    episodes = aligned([1, 70, 3, 64, 129])
    for game in "Pong", "DemonAttack":
        for run, part in (2, episodes[:2]), (10, episodes[2:]):
            name = f"{game}/run_{run}-00000-of-00050"
            if tfds:
                name = f"rlu_atari/{game}_run_{run}/1.3.0/rlu_atari-train.tfrecord-00000-of-00001"
            write_shard(tmp_path / "tree" / name, part, tfds)
    (tmp_path / "tree" / "dataset_info.json").write_text("{}")
    datasets = import_data(tmp_path / "tree", tmp_path / "out")
    assert [dataset.path.name for dataset in datasets] == ["DemonAttack", "Pong"]
    assert_same_episodes(datasets[1], episodes)
    assert datasets[1].source["runs"] == [2, 10]
    assert datasets[0].source["rom_md5"] == find_game("DemonAttack").old_rom_md5
    (picked,) = import_data(tmp_path / "tree", tmp_path / "one", "pong")
    assert picked.fingerprint == datasets[1].fingerprint


def test_the_papers_sample_is_seeded_and_draws_whole_episodes_from_two_runs(tmp_path):
    runs = {run: aligned([4, 6, 5, 7], 10 * run) for run in range(1, 6)}
    for run, episodes in runs.items():
        write_shard(tmp_path / "Pong" / f"run_{run}-00000-of-00050", episodes)

    def sample(name, seed):
        return import_data(tmp_path / "Pong", tmp_path / name, runs=2, steps=20, seed=seed)[0]

    dataset = sample("a", 0)
    assert len(dataset.source["runs"]) == 2
    assert 20 <= dataset.steps < 27
    offered = [e.frames.tobytes() for run in dataset.source["runs"] for e in runs[run]]
    drawn = [offered.index(episode.frames.tobytes()) for episode in dataset]
    assert drawn == sorted(set(drawn))
    assert sample("b", 0).fingerprint == dataset.fingerprint != sample("c", 1).fingerprint
    with pytest.raises(MhwaError, match="holds another dataset"):
        sample("a", 1)


def test_a_sample_from_a_partial_download_says_what_it_lacks(tmp_path):
    write_shard(tmp_path / "Pong" / "run_1-00000-of-00050", aligned([4, 6]))
    process = mhwa("data", "import", tmp_path / "Pong", "--out", tmp_path / "out", "--paper-sample")
    assert "Pong has only 1 of the 2 runs" in process.stderr
    assert "Pong has only 10 of the 10,000,000 steps" in process.stderr
    assert process.stdout.splitlines()[0].split(maxsplit=1) == ["folder", str(tmp_path / "out")]


def test_jowas_file_loses_its_padding_and_its_tokens_are_skipped(tmp_path):
    episodes = [pong_episode(steps, steps) for steps in range(60, 72)]
    foreign.write_jowa(tmp_path / "jowa" / "data" / "Pong.h5", episodes)
    with foreign.h5py.File(tmp_path / "jowa" / "Pong.h5", "w") as file:
        file["0/observations"] = np.zeros((5, 36), int)
    assert_same_episodes(import_data(tmp_path / "jowa", tmp_path / "out")[0], episodes)
    with pytest.raises(MhwaError, match="JOWA's tokens"):
        import_data(tmp_path / "jowa" / "Pong.h5", tmp_path / "other")


@pytest.mark.parametrize("jpeg", [False, True])
@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_minari_screens_become_the_emulators_frames(tmp_path, data_format, jpeg):
    emulator = AtariGame("Skiing", EnvConfig())
    frame, screen = emulator.reset(0), emulator.screen()
    screens = np.stack([screen] * 5)
    episodes = [(screens, np.array([0, 1, 2, 8]), np.arange(4.0) - n, n == 1) for n in range(11)]
    foreign.write_minari(
        tmp_path / "data", episodes, data_format, jpeg, "skiing", full_action_space=True
    )
    (dataset,) = import_data(tmp_path / "data", tmp_path / "out")
    assert dataset.returns == [6 - 4 * n for n in range(11)]
    assert [episode.terminated for episode in dataset][:3] == [False, True, False]
    # Skiing's full set has no FIRE, so an index is not an id.
    assert dataset.episode(0).actions.tolist() == [0, 2, 3, 9]
    assert np.abs(dataset.episode(0).frames.astype(int) - frame).mean() <= (1.5 if jpeg else 0.1)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_arrays_from_a_file_and_from_python(tmp_path, save):
    episodes = aligned([30, 70, 1, 9, 5])
    columns = columns_of(episodes)
    assert_same_episodes(import_arrays(tmp_path / "a", "pong", **columns), episodes)
    # As d3rlpy keeps them, with a last episode that has no end.
    save(
        tmp_path / "pong_expert.npz",
        Observations=columns["frames"][:, None],
        actions=np.concatenate([*map(indices, episodes)])[:, None].astype(float),
        rewards=columns["rewards"][:, None],
        dones=np.append((columns["terminals"] | columns["timeouts"])[:-1], False),
        truncations=np.append(columns["timeouts"][:-1], False),
    )
    assert_same_episodes(import_data(tmp_path / "pong_expert.npz", tmp_path / "b")[0], episodes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"actions": [0, 1, 3, 4]}, "both as ALE's ids and"),
        ({"actions": [0, 1, 7, 4]}, "neither"),
        ({"actions": [0, 1, 18, 4]}, "the action 18"),
        ({"actions": [0, 1, -1, 4]}, "the action -1"),
        ({"actions": [0, 1, 0.5, 4]}, "the action 0.5"),
        ({"actions": [0, 1, 6, 4], "action_ids": "minimal"}, "has only 6"),
        ({"rewards": [0, np.nan, 0, 0]}, "not finite"),
        ({"rewards": [0, 0, 0]}, "4 frames, but rewards"),
        ({"frames": np.zeros((4, 84, 84))}, "uint8"),
        ({"frames": np.zeros((4, 4, 84, 84), np.uint8)}, "single uint8 frames"),
        ({"game": "Assault"}, "two ROMs"),
        ({"rom": "olde"}, "did you mean 'old'"),
    ],
)
def test_doubtful_arrays_are_refused_and_leave_the_folder_usable(tmp_path, change, message):
    sound = {**columns_of(aligned([4])), "actions": [0, 1, 11, 4], "game": "Pong"}
    with pytest.raises(MhwaError, match=message):
        import_arrays(tmp_path, **{**sound, **change})
    assert import_arrays(tmp_path, **{**sound, "game": "Boxing"}).steps == 4


def test_an_npz_file_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "Pong.npz", **{**columns_of(aligned([4])), "rewards": np.array([{}] * 4)})
    with pytest.raises(MhwaError, match="allow_pickle"):
        import_data(tmp_path / "Pong.npz", tmp_path / "out")


def cut(path):
    path.write_bytes(path.read_bytes()[:-200])


def flip(path):
    content = bytearray(path.read_bytes())
    content[-50] ^= 1
    path.write_bytes(content)


def opening_on(game):
    def rewrite(path):
        (episode,) = aligned([5])
        episode.frames[0] = AtariGame(game, EnvConfig()).reset(0)
        write_shard(path, [episode])

    return rewrite


def transitions(path):
    foreign.write_records(path, [foreign.example({"o_t": [b"png"] * 4, "a_t": [1]})])


def bad_image(path):
    small = io.BytesIO()
    Image.new("L", (3, 3)).save(small, "png")
    columns = {"actions": [0], "clipped_rewards": [0.0], "discounts": [0.0]}
    foreign.write_records(path, [foreign.example({"observations": [small.getvalue()], **columns})])


@pytest.mark.parametrize(
    ("game", "damage", "message"),
    [
        ("Pong", cut, "truncated or damaged"),
        ("Pong", flip, "truncated or damaged"),
        ("Pong", lambda path: path.write_bytes(b""), "is empty"),
        ("Pong", lambda path: path.write_text("<Error>AccessDenied</Error>"), "damaged"),
        ("Pong", transitions, "atari_episodes_ordered"),
        ("Pong", bad_image, "shape"),
        ("Pong", opening_on("Seaquest"), "shows Seaquest, and is labelled Pong"),
        ("Assault", opening_on("Assault"), "use --rom current"),
        ("Atlantis", lambda path: None, "Atlantis has only 4"),
        ("unnamed", lambda path: None, "name it with --game"),
    ],
)
@pytest.mark.parametrize("tfds", [False, True])
def test_a_bad_shard_is_named_and_leaves_no_dataset(tmp_path, game, damage, message, tfds):
    path = write_shard(tmp_path / game / "run_1-00007-of-00050", aligned([20, 30]), tfds)
    damage(path)
    with pytest.raises(MhwaError, match=message) as caught:
        import_data(tmp_path / game, tmp_path / "out")
    assert str(path) in str(caught.value)
    assert not (tmp_path / "out" / "dataset.json").exists()


def test_a_wrong_game_or_a_mixture_of_formats_is_one_line(tmp_path):
    write_shard(tmp_path / "Pong" / "run_1-00000-of-00050", aligned([5]))
    process = mhwa("data", "import", tmp_path / "Pong", "--out", tmp_path / "out", "--game=Boxing")
    assert process.stderr == f"error: {tmp_path / 'Pong'} holds Pong, not Boxing\n"
    foreign.write_jowa(tmp_path / "Pong.h5", [replace(aligned([5])[0], terminated=True)])
    with pytest.raises(MhwaError, match="different forms"):
        import_data(tmp_path, tmp_path / "out")


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(1, 70), st.booleans()), min_size=1, max_size=4))
def test_any_episodes_survive_arrays_and_shards(tmp_path_factory, shapes):
    folder, episodes = tmp_path_factory.mktemp("any"), []
    for seed, (steps, ended) in enumerate(shapes):
        episodes.append(pong_episode(steps, seed, ended))
        episodes[-1].rewards[0] = 0  # Shards have no place for it.
    columns = columns_of(episodes)
    assert_same_episodes(import_arrays(folder / "a", "Pong", **columns, action_ids="ale"), episodes)
    shard = write_shard(folder / "Pong" / "run_1-00000-of-00001", episodes)
    assert_same_episodes(import_data(shard, folder / "b")[0], episodes)
