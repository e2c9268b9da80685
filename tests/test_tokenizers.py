from dataclasses import replace

import numpy as np
import pytest
import torch

from lzero_mhwa.config import EnvConfig, TokenizerConfig
from lzero_mhwa.envs.recording import play_episode
from lzero_mhwa.hardware import Hardware
from lzero_mhwa.tokenizer.base import FitJob
from lzero_mhwa.tokenizer.quality import reconstruction_quality
from lzero_mhwa.tokenizer.storage import load_tokenizer, new_tokenizer, save_tokenizer
from lzero_mhwa.tokenizer.vqvae import VqVaeTrainer

CPU = Hardware.select("cpu", "fp32")
PATCH = TokenizerConfig(kind="patch", vocabulary=512, updates=3)
VQVAE = TokenizerConfig(
    vocabulary=64, channels=4, code_width=8, batch_size=4, updates=6, revive_every=2
)


@pytest.fixture(scope="module")
def pong():
    protocol = EnvConfig(max_episode_steps=800)
    return [play_episode("Pong", "scripted", protocol, 0, index).frames for index in range(4)]


def fitted(config, clips, folder):
    torch.manual_seed(0)
    tokenizer = new_tokenizer(config)
    tokenizer.fit([clips], 0, FitJob(CPU, folder / "fit.pt", 0))
    return tokenizer


@pytest.mark.parametrize("config", [PATCH, VQVAE], ids=["patch", "vqvae"])
def test_both_kinds_share_one_interface(config, pong, tmp_path):
    tokenizer = fitted(config, pong[:1], tmp_path)
    tokens = tokenizer.encode(pong[1][100:109])
    assert (tokens.shape, tokens.dtype) == ((9, 36), np.int64)
    assert 1 < len(np.unique(tokens)) <= config.vocabulary == len(tokenizer.code_vectors)
    frames = tokenizer.decode(tokens)
    assert (frames.shape, frames.dtype) == ((9, 84, 84), np.uint8)

    save_tokenizer(tokenizer, tmp_path / "saved")
    loaded = load_tokenizer(tmp_path / "saved")
    assert loaded.fingerprint() == tokenizer.fingerprint() != new_tokenizer(config).fingerprint()
    np.testing.assert_array_equal(loaded.encode(pong[1][100:109]), tokens)


def test_patch_tokens_equal_a_plain_search(pong, tmp_path):
    tokenizer, frames = fitted(PATCH, pong[:1], tmp_path), pong[1][50:80]
    centres = tokenizer.centres.numpy().astype(int)
    expected = [
        np.square(centres - frame[y : y + 14, x : x + 14].ravel()).sum(1).argmin()
        for frame in frames
        for y in range(0, 84, 14)
        for x in range(0, 84, 14)
    ]
    assert tokenizer.encode(frames).ravel().tolist() == expected


def test_the_patch_tokenizer_keeps_the_ball_in_unseen_episodes(pong, tmp_path):
    tokenizer, frames = fitted(replace(PATCH, vocabulary=2048), pong[:3], tmp_path), pong[3][20:]
    quality = reconstruction_quality(tokenizer, [frames])
    assert quality["changed_pixel_rmse"] < 0.4 * quality["copy_last_frame_changed_pixel_rmse"]
    # Between the paddles, the only bright thing is the ball.
    real, rebuilt = (
        x[:, 16:76, 14:70] for x in (frames, tokenizer.decode(tokenizer.encode(frames)))
    )
    shown = real.max((1, 2)) > 140
    real, rebuilt = (x[shown].reshape(shown.sum(), -1).argmax(1) for x in (real, rebuilt))
    offsets = np.subtract(np.divmod(real, 56), np.divmod(rebuilt, 56))
    assert (abs(offsets).max(0) <= 1).mean() > 0.95


def test_the_changed_pixel_error_exposes_what_psnr_hides():
    frames = np.zeros((10, 84, 84), np.uint8)
    frames[range(10), 40, range(10)] = 200
    quality = reconstruction_quality(new_tokenizer(PATCH), [frames])  # It shows only black.
    assert quality["psnr"] > 40
    assert quality["changed_pixel_rmse"] == pytest.approx(200 / 2**0.5)


def test_the_vqvae_has_the_papers_layers():
    weights = new_tokenizer(TokenizerConfig()).state_dict()
    assert (len(weights), sum(w.numel() for w in weights.values())) == (237, 4_047_489)
    assert weights["encoder.down.0.downsample.conv.weight"].shape == (64, 64, 8, 8)
    assert weights["encoder.down.2.attn.1.proj_out.weight"].shape == (64, 64, 1, 1)
    assert weights["decoder.up.2.upsample.conv.weight"].shape == (64, 64, 3, 3)


def test_the_vqvae_learns_and_revives_dead_codes(pong):
    config = replace(VQVAE, updates=120, revive_every=10, learning_rate=0.005)
    tokenizer = new_tokenizer(config)
    tokenizer.code_vectors[1:] += 1000
    trainer = VqVaeTrainer(tokenizer, [pong], 0, CPU)
    before = reconstruction_quality(tokenizer, [pong[0][100:116]])
    for update in range(config.updates):
        if update == 5:
            tokenizer.code_vectors[32:] += 1000
        trainer.update()
    after = reconstruction_quality(tokenizer, [pong[0][100:116]])
    assert after["psnr"] > before["psnr"] + 3
    assert tokenizer.code_vectors.abs().max() < 100


def test_an_interrupted_vqvae_fit_ends_with_the_same_weights(pong, tmp_path, monkeypatch):
    whole, update = fitted(VQVAE, pong, tmp_path / "a"), VqVaeTrainer.update
    steps = []

    def fail_once(trainer):
        steps.append(trainer.updates)
        if len(steps) == 4:
            raise KeyboardInterrupt
        return update(trainer)

    monkeypatch.setattr(VqVaeTrainer, "update", fail_once)
    with pytest.raises(KeyboardInterrupt):
        fitted(VQVAE, pong, tmp_path / "b")
    assert fitted(VQVAE, pong, tmp_path / "b").fingerprint() == whole.fingerprint()
    assert steps == [0, 1, 2, 3, 3, 4, 5]
