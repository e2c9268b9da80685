from functools import partial

import pytest

from lzero_mhwa import MhwaError
from lzero_mhwa.config import Config
from lzero_mhwa.settings import (
    config_to_yaml,
    describe_settings,
    differences,
    load_config,
    preset_files,
    with_play_settings,
)

CLEAN = (
    "games: [Pong]\ntrain:\n  updates: 1000000\n  learning_rate: 0.0002\nplan:\n  draft: false\n"
)


def load_text(folder, content):
    path = folder / "mine.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config([str(path)])


@pytest.mark.parametrize("preset", preset_files())
@pytest.mark.parametrize("write", [partial(config_to_yaml, format_version=1), describe_settings])
def test_written_settings_read_back_the_same(preset, write, tmp_path):
    config = load_config([preset], ["games=Pong,Boxing"] * load_config([preset]).plays_atari)
    assert differences(config, load_text(tmp_path, write(config))) == {}


def test_a_file_can_start_from_a_preset(tmp_path):
    config = load_text(tmp_path, "seed: 3\nPreset: Smoke\n")
    assert differences(load_config(["smoke"]), config) == {"seed": (0, 3)}
    assert config.preset == "smoke+mine"


def test_the_defaults_are_the_papers_model():
    assert load_config(["MHWA_77M"]) == Config()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.upper(),
        CLEAN.replace("1000000", "1e6").replace("0.0002", "2e-4").replace("false", "No"),
        CLEAN.replace("1000000", "1_000_000").replace("[Pong]", "ALE/Pong-v5"),
        "games: pong\ntrain.updates: '1e6'\ntrain.learning-rate: .0002\nplan.draft: off\nenv:\n",
    ],
)
def test_files_as_people_save_them(content, tmp_path):
    config = load_text(tmp_path, content)
    values = config.games, config.train.updates, config.train.learning_rate, config.plan.draft
    assert values == (["Pong"], 1_000_000, 0.0002, False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\nseed: 2\n", "repeated on line 2"),
        ("seed: [1\n", "not valid YAML"),
        ("- 1\n", "setting: value"),
        ("seed: [1]\n", "single value"),
        ("seed: !!python/object/apply:os.getpid []\n", "single value"),
        ("preset:\n", "preset is empty"),
        ("#" * 70_000, "64 KB"),
    ],
    ids=range(7),
)
def test_bad_files_are_named(content, message, tmp_path):
    with pytest.raises(MhwaError, match=f"mine.yaml.*{message}"):
        load_text(tmp_path, content)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.strid=2", "did you mean 'model.stride'"),
        ("stride=2", "did you mean 'model.stride'"),
        ("games=ALE/Boxng-v5", "did you mean 'Boxing'"),
        ("eval.planner=mtcs", "did you mean 'mcts'"),
        ("model.stride=0", "model.stride must be a whole number from 1"),
        ("model.stride=1.5", "whole number"),
        ("loss.discount=nan", "loss.discount must be a number"),
        ("model.chosen_experts=5", "more than model.experts"),
        ("model.heads=5", "multiple"),
        ("loss.bootstrap_pass=false", "td_steps"),
        ("plan.draft=maybe", "true or false"),
        ("seed", "key=value"),
        ("preset=smoke", "--preset smoke"),
    ],
)
def test_bad_settings_are_named(override, message):
    with pytest.raises(MhwaError, match=message):
        load_config([], [override])


def test_only_play_settings_change_after_training():
    assert with_play_settings(Config(), ["plan.horizon=3"]).plan.horizon == 3
    with pytest.raises(MhwaError, match=r"model\.stride was fixed by training"):
        with_play_settings(Config(), ["model.stride=2"])
