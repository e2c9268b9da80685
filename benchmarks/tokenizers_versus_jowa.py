"""Time both tokenizers and JOWA's in turn, on frames of random play.

    python benchmarks/tokenizers_versus_jowa.py DIR [--games Assault Seaquest]

DIR is a checkout of JOWA. Our VQ-VAE is given the weights of JOWA's, which are random.
"""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from jowa_peer import JowaPeer

from lzero_mhwa.analysis.tables import TextTable
from lzero_mhwa.analysis.timing import in_turn
from lzero_mhwa.cli.common import print_table
from lzero_mhwa.config import EnvConfig, TokenizerConfig
from lzero_mhwa.envs.recording import play_episode
from lzero_mhwa.hardware import Hardware, tune_process
from lzero_mhwa.tokenizer.base import FitJob, Tokenizer
from lzero_mhwa.tokenizer.storage import load_tokenizer, new_tokenizer

GAMES = ["Assault", "BeamRider", "DemonAttack", "MsPacman", "Phoenix", "Seaquest"]
FRAMES, PEER_BATCH = 16, 4


@torch.inference_mode()
def measure(peer: JowaPeer, vqvae: Tokenizer, game: str) -> list[str]:
    rules = EnvConfig(max_episode_steps=500)
    seen, frames = (play_episode(game, "random", rules, 0, index).frames for index in range(2))
    patch = new_tokenizer(TokenizerConfig(kind="patch", updates=3))
    patch.fit([[seen]], 0, FitJob(Hardware.select("cpu"), Path(), 0))
    some = frames[np.linspace(0, len(frames) - 1, FRAMES).astype(int)]

    def theirs() -> torch.Tensor:
        batches = (torch.from_numpy(some)[:, None] / 255).split(PEER_BATCH)
        return torch.cat([peer.tokenizer.encode(x, should_preprocess=True).tokens for x in batches])

    jobs = {
        "peer": theirs,
        "vqvae": lambda: vqvae.encode(some),
        "patch": lambda: patch.encode(frames),
    }
    seconds, counts = in_turn(jobs, 5).values(), (FRAMES, FRAMES, len(frames))
    base, *ours = (count / took for count, took in zip(counts, seconds, strict=True))
    differing = int((theirs().numpy() != vqvae.encode(some)).sum())
    return [game, f"{base:.0f}", *(f"{n:,.0f} ({n / base:.1f}x)" for n in ours), str(differing)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jowa", type=Path)
    parser.add_argument("--games", nargs="+", default=GAMES)
    options = parser.parse_args()
    tune_process()
    torch.manual_seed(0)
    with redirect_stdout(sys.stderr), TemporaryDirectory() as folder:
        peer = JowaPeer(options.jowa, torch.device("cpu"), "70M")
        torch.nn.init.normal_(peer.tokenizer.embedding.weight, std=0.1)  # So that tokens vary.
        torch.save(peer.tokenizer.state_dict(), Path(folder, "tokenizer.pt"))
        vqvae = load_tokenizer(Path(folder, "tokenizer.pt"))
    rows = [measure(peer, vqvae, game) for game in options.games]
    columns = ["Game", "JOWA", "vqvae", "patch", "Tokens that differ"]
    print_table(TextTable("Frames encoded a second", columns, rows))


if __name__ == "__main__":
    main()
