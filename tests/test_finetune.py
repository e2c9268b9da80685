import shutil

import numpy as np
import pytest
import torch

from lzero_mhwa import Dataset, MhwaError
from lzero_mhwa.config import EnvConfig, TokenizerConfig
from lzero_mhwa.data.windows import Windows
from lzero_mhwa.envs.recording import record_dataset
from lzero_mhwa.finetuning.recipe import finetune_config
from lzero_mhwa.finetuning.rollouts import with_imagined_rows
from lzero_mhwa.finetuning.transfer import inherit_weights
from lzero_mhwa.learning.losses import compute_losses
from lzero_mhwa.model.mhwa import Mhwa
from lzero_mhwa.planning.history import History
from lzero_mhwa.planning.imagination import Imagination
from lzero_mhwa.run import RunFolder
from lzero_mhwa.tokenizer.storage import load_tokenizer, new_tokenizer
from lzero_mhwa.trained import Trained
from tests.helpers import lively_run, mhwa, results_of, run_job, short_job


def test_finetuning_on_a_new_game_uses_only_its_share_of_the_data(run, tmp_path):
    data = record_dataset(tmp_path / "data", "Freeway", 120, "auto", EnvConfig(0.25, 40), 0)
    before = {path: path.stat().st_mtime_ns for path in run.rglob("*")}
    settings = ["data.limit=100", "finetune.imagined_share=0.5", "env.max_episode_steps=9"]
    options = ["--game=freeway", "--data", data.path, "--run-dir", tmp_path / "tuned"]
    process = mhwa("finetune", run, *options, *settings)
    assert process.returncode == 0, process.stderr
    assert before == {path: path.stat().st_mtime_ns for path in run.rglob("*")}
    used = Dataset.open(tmp_path / "tuned" / "data" / "Freeway-limited")
    assert [len(episode) for episode in used] == [40, 40, 20]
    np.testing.assert_array_equal(used.episode(0).frames, data.episode(2).frames)
    assert list(results_of(tmp_path / "tuned")["games"]) == ["Freeway"]
    tuned, parent = (Trained.load(RunFolder(folder)) for folder in (tmp_path / "tuned", run))
    assert tuned.tokenizer.fingerprint() != parent.tokenizer.fingerprint()
    assert tuned.model.legal_actions == {"Freeway": [0, 2, 5]}
    weights = [side.model.backbone.worker[0].mlp.up.flatten() for side in (tuned, parent)]
    assert 0.9 < torch.corrcoef(torch.stack(weights))[0, 1] < 1


def test_the_recipe_keeps_the_architecture_and_5000_steps(run):
    config = finetune_config(RunFolder(run), "Alien", [], online=False)
    assert (config.data.limit, config.train.updates, config.online.steps) == (5000, 10, 0)
    with pytest.raises(MhwaError, match=r"model\.width was fixed"):
        finetune_config(RunFolder(run), "Alien", [], False, overrides=["model.width=64"])
    with pytest.raises(MhwaError, match="no data for Alien"):
        run_job(finetune_config(RunFolder(run), "Alien", [run / "data" / "Pong"], False), None)


def test_inherited_weights_predict_the_same_under_renumbered_codes(run):
    parent = lively_run(run)
    order = torch.randperm(parent.model.vocabulary)
    tokenizer = new_tokenizer(parent.tokenizer.config)
    tokenizer.centres.copy_(parent.tokenizer.centres[order])
    games = {"Boxing": range(18), "Alien": range(18)}
    model = Mhwa(parent.config.model, len(order), games).eval()
    inherit_weights(model, tokenizer, parent)
    torch.testing.assert_close(
        model.embedding.game.weight[1], parent.model.embedding.game.weight.mean(0)
    )
    torch.testing.assert_close(model.codes, parent.model.codes[order], atol=1e-3, rtol=1e-4)
    windows = Windows.random(2, 3, len(order))
    ancestors = tokenizer.ancestors(parent.tokenizer)
    ours = model(windows.tokens, windows.actions, windows.games).hidden
    theirs = parent.model(ancestors[windows.tokens], windows.actions, windows.games + 1).hidden
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)


def test_imagined_rows_follow_the_model_and_teach_only_the_critic(run):
    trained = lively_run(run)
    trained.config.finetune.imagined_share = 0.5
    trained.model.end_head[2].bias.data[0] = 100
    windows = Windows.random(4, 6, trained.model.vocabulary)
    assert with_imagined_rows(windows, trained, 0) is windows
    mixed = with_imagined_rows(windows, trained, 59)
    assert mixed.real.tolist() == [False, False, True, True]
    assert torch.equal(mixed.tokens[2:], windows.tokens[2:])

    world, first = Imagination(trained.model, 3), windows.rows(slice(2)).steps(0, 1)
    nodes = world.start(History(first.tokens, first.actions, first.games + 1, first.games))
    for step in range(6):
        assert torch.equal(mixed.tokens[:2, step], nodes.tokens[:, 0])
        assert torch.equal(mixed.actions[:2, step], world.q_values(nodes)[:, 0].argmax(-1))
        nodes = world.step(nodes, mixed.actions[:2, step, None, None]).nodes
    losses = compute_losses(trained.model, mixed.rows(slice(2)), trained.config.loss)
    assert [losses[name].item() for name in ("token", "reward", "end", "skip_step")] == [0] * 4
    assert losses["td"] > 0


def test_tokens_alone_train_the_same_model(run, tmp_path):
    data = shutil.copytree(run / "data" / "Pong", tmp_path / "all" / "Pong")
    tokenizer = run / "tokenizer.safetensors"
    run_job(short_job(f"data.paths={data}", f"tokenizer.path={tokenizer}"), tmp_path / "frames")
    assert not mhwa(
        "data", "tokenize", data.parent, "--tokenizer", tokenizer, "--delete-frames"
    ).returncode
    assert len(list(data.glob("episodes/*"))) == 4
    assert run_job(short_job(f"data.paths={data}"), tmp_path / "few")["games"]["Pong"]["drift"]
    shutil.rmtree(data / "episodes")
    results = run_job(short_job(f"data.paths={data.parent}"), tmp_path / "none")
    assert results["games"]["Pong"]["drift"] is None
    models = {
        (tmp_path / name / "model.safetensors").read_bytes() for name in ("frames", "few", "none")
    }
    assert len(models) == 1
    # Recording fewer steps into the folder must not cut off what the tokens still describe.
    assert len(record_dataset(data, "Pong", 1, "auto", EnvConfig(0.25, 150), 0)) == 10


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.module."])
def test_jowas_tokenizer_file_loads(tmp_path, prefix):
    original = new_tokenizer(TokenizerConfig())
    state = {**original.state_dict(), "lpips.net.slice1.0.weight": torch.ones(3)}
    torch.save({prefix + name: tensor for name, tensor in state.items()}, tmp_path / "tokenizer.pt")
    assert load_tokenizer(tmp_path / "tokenizer.pt").fingerprint() == original.fingerprint()
    del state["embedding.weight"]
    torch.save(state, tmp_path / "tokenizer.pt")
    with pytest.raises(MhwaError, match=r"lacks embedding\.weight"):
        load_tokenizer(tmp_path / "tokenizer.pt")
    (tmp_path / "tokenizer.pt").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(MhwaError, match="git lfs pull"):
        load_tokenizer(tmp_path / "tokenizer.pt")
