import copy
import json

import numpy as np
import pytest

from lzero_mhwa.analysis import aggregates
from lzero_mhwa.analysis.comparison import compare, published
from lzero_mhwa.analysis.cost import count_cost
from lzero_mhwa.analysis.methods import Result
from lzero_mhwa.constants import CONFIGS
from lzero_mhwa.games import find_game
from lzero_mhwa.lightzero.sweep import run_sweep
from lzero_mhwa.settings import differences, load_config, plan_for_game, stands_alone
from tests.helpers import json_from, mhwa, results_of, short_job


def test_jowas_published_means_give_its_iqm():
    rows = published("jowa-150m")
    scores = [
        np.array([find_game(r["game"]).human_normalized(float(r["mean_return"]))]) for r in rows
    ]
    assert [row["game"] for row in rows] == load_config(["paper"]).games
    assert round(float(aggregates.interquartile_mean(scores)), 3) == 0.933
    assert aggregates.estimate(aggregates.median, scores).interval is None


def test_aggregates_and_their_intervals_match_plain_loops():
    generator = np.random.default_rng(1)
    games = [generator.normal(mean, 0.3, 4) for mean in (0, 0.5, 1, 1.2, 3)]

    def iqm(table):
        return np.sort(np.ravel(table))[5:15].mean()

    resampled = [iqm([generator.choice(runs, 4) for runs in games]) for _ in range(4000)]
    value, interval = aggregates.estimate(aggregates.interquartile_mean, games)
    assert value == pytest.approx(iqm(games))
    assert interval == pytest.approx(np.percentile(resampled, [2.5, 97.5]), abs=0.015)
    assert aggregates.median(games) == np.median(np.mean(games, 1))
    assert aggregates.superhuman_games(games) == (np.array(games) > 1).sum(0).mean()
    shares, (low, high) = aggregates.estimate(aggregates.profile(np.array([-9, 1, 9])), games)
    assert shares == [1, pytest.approx(np.mean(np.array(games) > 1)), 0]
    assert low[1] < shares[1] < high[1]
    assert aggregates.interquartile_mean([np.zeros(1), np.ones(6)]) == 0.5


def test_principal_components_keep_distances_in_a_plane():
    rows = np.array([[0.1, 0.2, 0.7], [0.3, 0.3, 0.4], [0.8, 0.1, 0.1], [0.1, 0.25, 0.65]])
    points, explained = aggregates.principal_components(rows)
    assert np.linalg.norm(points - points[0], axis=1) == pytest.approx(
        np.linalg.norm(rows - rows[0], axis=1)
    )
    assert explained.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("path", "value", "shape"),
    [
        (("seed",), 9, [[2]]),
        (("training", "seed"), 0, [[1]]),  # The same model, evaluated again.
        (("protocol", "sticky_actions"), 0.0, [[1], [1]]),
        (("protocol", "max_episode_steps"), 99, [[1], [1]]),
        (("protocol", "planner"), "beam", [[1, 1]]),
        (("training", "settings", "model.stride"), 1, [[1, 1]]),
        (("games", "Pong", "rom_md5"), "other", [[1, 1]]),
        (("games", "Pong", "dataset_origin"), "other", [[1, 1]]),
    ],
)
def test_only_repeats_of_one_experiment_are_pooled(run, path, value, shape):
    first = results_of(run)
    second = section = copy.deepcopy(first)
    second["training"]["seed"] = 1
    for key in path[:-1]:
        section = section[key]
    section[path[-1]] = value
    sections = compare([Result("a", first), Result("b", second)])["protocols"]
    assert [[m["games"]["Pong"]["runs"] for m in s["methods"]] for s in sections] == shape
    assert all(len({m["label"] for m in s["methods"]}) == len(s["methods"]) for s in sections)


def test_a_report_over_a_run_and_a_saved_evaluation(run, tmp_path):
    other = results_of(run)
    other["protocol"].update(name="jowa", sticky_actions=0.0)
    other["preset"] = "<i>$\\x$"
    (tmp_path / "saved.json").write_text(json.dumps(other), "utf-16")  # As PowerShell's `>` writes.
    process = mhwa("report", run, run, tmp_path / "saved.json", cwd=tmp_path)
    assert process.stdout.count("Human-normalised scores") == 2
    page = (tmp_path / "comparison.html").read_text()
    assert "<i>" not in page
    assert "<b>" not in page
    assert all(text in page for text in ("Jowa protocol", "Sticky protocol", "0.884", "Routing"))
    assert "is not the output of" in mhwa("report", run / "data.json").stderr


def test_a_sweep_shares_its_inputs_evens_out_flops_and_resumes(tmp_path):
    base = ["games=Pong", "data.steps=60", "train.updates=20"]
    configs = {"full": short_job(*base), "wide": short_job(*base, "model.width=64")}
    runs = run_sweep(configs, [0, 1], tmp_path, equal_flops=True)
    assert [run.path.name for run in runs] == [
        "full-seed0",
        "wide-seed0",
        "full-seed1",
        "wide-seed1",
    ]
    assert len([*tmp_path.rglob("dataset.json")]) == len([*tmp_path.rglob("*.steps")]) == 1
    full, wide = (run.config() for run in runs[:2])
    flops = [count_cost(c)["train_gflops_per_sequence"] * c.train.updates for c in (full, wide)]
    assert wide.train.updates < 20
    assert flops[1] == pytest.approx(flops[0], rel=0.06)

    written = runs[0].model_file.stat().st_mtime_ns
    runs[3].results_file.unlink()
    with runs[1].claim(wide):  # Another copy of the command holds this run.
        run_sweep(configs, [0, 1], tmp_path, equal_flops=True)
    assert runs[0].model_file.stat().st_mtime_ns == written
    (section,) = json_from("report", tmp_path)["protocols"]
    assert [method["games"]["Pong"]["runs"] for method in section["methods"]] == [2, 2]
    assert all(method["iqm"]["interval"] and method["drift"] for method in section["methods"])


def test_every_ablation_changes_the_model_or_its_loss_and_dense_keeps_the_size():
    full = load_config(["smoke"])
    costs = {}
    for path in CONFIGS.glob("ablations/*.yaml"):
        config = load_config(["smoke", path.stem])
        assert bool(differences(full, config)) == (path.stem != "full")
        costs[path.stem] = count_cost(config)["parameters"]
    assert len(costs) == 12
    assert [*map(stands_alone, ["jowa-70m", "paper", "dense", "pong"])] == [
        True,
        True,
        False,
        False,
    ]
    assert costs["dense"] == pytest.approx(costs["full"], rel=0.005)


def test_the_papers_recipe_and_each_games_config():
    paper = load_config(["paper"])
    assert (paper.train.batch_size, paper.loss.world_only_updates) == (1024, 250_000)
    widths = [plan_for_game(paper.plan, game).beam_width for game in [*paper.games, "Alien"]]
    assert widths == [2, 3, 2, 2, 4, 4, 2, 2, 2, 4, 2, 3, 4, 4, 2]
    for game in [*paper.games, "Gravitar", "MsPacman", "Pong", "Robotank", "YarsRevenge"]:
        assert load_config([game]).games == [game]
    assert load_config(["quick", "ms_pacman"]).games == ["MsPacman"]
    assert "no data for Assault" in mhwa("train", "--preset=paper").stderr
