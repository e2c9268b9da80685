"""Some updates of the model and of the VQ-VAE, alone or as one of several ranks."""

import sys

import numpy as np
import torch

from lzero_mhwa import ranks
from lzero_mhwa.config import TokenizerConfig
from lzero_mhwa.data.windows import Windows
from lzero_mhwa.hardware import Hardware
from lzero_mhwa.learning.update import Updater
from lzero_mhwa.tokenizer.vqvae import VqVae, VqVaeTrainer
from tests.helpers import build_model, make_episode, tiny_config

CASES = {
    "whole": ["loss.scored_tokens=16"],
    "accumulated": ["train.micro_batch_size=2", "loss.world_only_updates=1"],
    "idle expert": [],
}


def model_figures(case, hardware):
    config = tiny_config("loss.balance_weight=3", "train.learning_rate=0", *CASES[case])
    torch.manual_seed(0)
    model = build_model(config)
    if case == "idle expert":
        model.backbone.worker[0].mlp_norm.bias.data += 1
        model.backbone.worker[0].router.token_gate.weight.data[3] = -5
    updater, figures = Updater(model.to(hardware.device), config, hardware), []
    for seed in range(2):
        windows = Windows.random(7, 3, 16, seed)
        windows.valid[:2, 1:] = False  # So that the ranks count different numbers of tokens.
        metrics = updater.update(windows)
        figures.append((metrics, {name: p.grad for name, p in model.named_parameters()}))
    return figures


def tokenizer_figures(hardware):
    sizes = {"vocabulary": 32, "channels": 4, "code_width": 8, "batch_size": 3}
    torch.manual_seed(0)
    model = VqVae(TokenizerConfig(**sizes, revive_every=2, learning_rate=1e-6)).to(hardware.device)
    trainer = VqVaeTrainer(model, [[make_episode(9).frames]], 0, hardware)
    losses = [trainer.update() for _ in range(4)]
    gradient = model.encoder.conv_in.weight.grad
    return np.array(losses).tolist(), model.code_vectors, trainer.state_dict()["used"], gradient


def all_figures(device):
    hardware = Hardware.select(device, "fp32")
    return {"vq": tokenizer_figures(hardware)} | {c: model_figures(c, hardware) for c in CASES}


if __name__ == "__main__":
    ranks._BUCKET_NUMBERS = 5000
    with ranks.joined_ranks(torch.device(sys.argv[2])) as joined:
        torch.save(all_figures(sys.argv[2]), f"{sys.argv[1]}/{joined.rank}.pt")
