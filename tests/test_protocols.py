import shutil

import numpy as np
import pytest

from lzero_mhwa import MhwaError
from lzero_mhwa.analysis.tables import score_table
from lzero_mhwa.config import EnvConfig
from lzero_mhwa.data.episodes import write_dataset
from lzero_mhwa.envs.atari import AtariGame
from lzero_mhwa.envs.roms import find_rom, md5_of
from lzero_mhwa.games import find_game, hash_frame
from lzero_mhwa.planning.exploration import Exploration
from lzero_mhwa.protocol import Protocol
from lzero_mhwa.settings import load_config
from tests.helpers import json_from, make_episode, mhwa, run_job, short_job


def recorded_on(folder, game, rom_md5):
    with write_dataset(folder, game, range(18), {"rom_md5": rom_md5}) as writer:
        writer.append(make_episode(12))
    return f"data.paths={folder}"


def test_the_two_protocols():
    assert Protocol.of(load_config()).stored() == {
        "name": "sticky",
        "sticky_actions": 0.25,
        "max_episode_steps": 27_000,
        "epsilon": 0.0,
    }
    jowa = Protocol.of(load_config([], ["eval.protocol=JOWA"]))
    assert [*jowa.stored().values()] == ["jowa", 0.0, 108_000, 0.001]
    assert Protocol.of(load_config([], ["env.sticky_actions=0"])).name == "custom"


def test_a_result_names_its_protocol(run):
    played = json_from("eval", run, "--protocol=jowa", "--game=Pong", "env.max_episode_steps=9")
    assert (played["protocol"]["name"], played["protocol"]["sticky_actions"]) == ("jowa", 0)
    assert "jowa protocol" in score_table(played).title


def test_random_actions_are_legal_as_frequent_as_asked_and_each_environments_own():
    def draws(envs):
        exploration = Exploration(0.2, [5, 6, 7])
        steps = [dict(exploration.overrule(envs, [3, 11])) for _ in range(2000)]
        return [step.get(envs.index(2)) for step in steps]

    assert draws([2]) == draws([0, 2, 1])
    assert set(draws([2])) == {None, 3, 11}
    assert draws([2]).count(None) == pytest.approx(1600, abs=60)


@pytest.mark.parametrize("game", ["Assault", "Carnival", "Centipede"])
def test_data_from_an_old_rom_is_refused_before_any_work(tmp_path, game):
    data = recorded_on(tmp_path / "data", game, find_game(game).old_rom_md5)
    with pytest.raises(MhwaError, match=r"env\.rom_folder=DIR"):
        run_job(short_job(data), tmp_path / "run")
    shutil.copy(find_rom(game.lower()), tmp_path)  # The right name, and the wrong contents.
    with pytest.raises(MhwaError, match="has that hash"):
        run_job(short_job(data, f"env.rom_folder={tmp_path}"), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_todays_rom_is_played_only_on_request_and_the_score_says_so(tmp_path):
    data = recorded_on(tmp_path / "data", "Assault", find_game("Assault").old_rom_md5)
    results = run_job(short_job(data, "env.rom=current"), tmp_path / "run")
    assert score_table(results).rows[0][0] == "Assault (not the data's ROM)"
    assert "env.rom_folder" in mhwa("eval", tmp_path / "run", "env.rom=data").stderr


def test_a_supplied_rom_is_found_by_its_hash_and_played(tmp_path):
    content = bytearray(find_rom("assault").read_bytes())
    content[-7] ^= 1  # Beside the vectors, where the game does not look.
    (tmp_path / "roms").mkdir()
    (rom := tmp_path / "roms" / "any name.BIN").write_bytes(content)
    data = recorded_on(tmp_path / "data", "Assault", md5_of(rom))
    results = run_job(short_job(data, f"env.rom_folder={rom.parent}"), tmp_path / "run")
    assert results["games"]["Assault"]["rom_md5"] == md5_of(rom)
    assert score_table(results).rows[0][0] == "Assault"
    assert str(tmp_path) not in (tmp_path / "run" / "results.json").read_text()

    # As in atari-py, the power-on state follows the seed.
    emulator = AtariGame("Assault", EnvConfig(0.0, rom_folder=str(rom.parent)), md5_of(rom))
    starts = [(emulator.reset(seed), emulator.ram())[1] for seed in (1, 2, 3, 1)]
    assert starts[0] == starts[3]
    assert len(np.unique(starts, axis=0)) > 1


def test_an_old_rom_that_plays_the_same_needs_no_file():
    game = find_game("MsPacman")
    assert AtariGame("MsPacman", EnvConfig(), game.old_rom_md5).rom_md5 != game.old_rom_md5


@pytest.mark.parametrize("game", ["Assault", "Carnival", "Pong", "Skiing", "Zaxxon"])
def test_the_table_of_first_frames(game):
    assert (
        hash_frame(AtariGame(game, EnvConfig()).reset(4).tobytes()) == find_game(game).first_frame
    )
