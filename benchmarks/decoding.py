"""Time draft-and-verify decoding against one-by-one decoding, on a finished run.

    python benchmarks/decoding.py RUN

Good drafts are the trained model's on held-out frames. Bad ones are those of an untrained
model of the same size, whose every token is a random function of the one before.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from lzero_mhwa.analysis.tables import TextTable
from lzero_mhwa.analysis.timing import in_turn
from lzero_mhwa.cli.common import Run, new_app, print_table, run_app
from lzero_mhwa.hardware import tune_process
from lzero_mhwa.model.mhwa import Mhwa
from lzero_mhwa.planning.history import History
from lzero_mhwa.planning.imagination import Imagination
from lzero_mhwa.preparation.datasets import open_datasets
from lzero_mhwa.run import RunFolder
from lzero_mhwa.trained import Trained

STATES = 64
app = new_app()


def stepper(
    model: Mhwa, draft: bool, batches: list[History], frames: list[torch.Tensor]
) -> Callable[[], None]:
    """Imagines one step from each batch. Reading the history is the same for both, and untimed."""
    imagination = Imagination(model, batches[0].actions.shape[1] + 1, draft)
    rounds = [[imagination.start(history) for history in batches] for _ in range(4)]

    def step_all() -> None:
        frames[:] = [
            imagination.step(root, history.actions[:, -1, None, None]).nodes.tokens
            for root, history in zip(rounds.pop(), batches, strict=True)
        ]

    return step_all


@app.command(help=__doc__)
def main(path: Run) -> None:
    tune_process()
    torch.manual_seed(0)
    run = RunFolder(path)
    trained = Trained.load(run)
    episode = open_datasets(trained.config, run)[trained.model.games[0]][0].episode(-1)
    given = max(trained.config.acting_frames - 1, 1)
    steps = np.linspace(0, len(episode) - given, STATES).astype(int)[:, None] + np.arange(given)
    tokens = trained.tokenizer.encode(episode.frames[steps.ravel()]).reshape(STATES, given, -1)
    parts = tokens, episode.actions[steps], np.full(STATES, given), np.zeros(STATES, int)
    history = History(*(torch.from_numpy(part).to(trained.hardware.device) for part in parts))
    plain_head = replace(trained.config.model, local_head_width=0)
    chaotic = Mhwa(plain_head, trained.model.vocabulary, trained.model.legal_actions)
    chaotic.to(trained.hardware.device).eval()
    for table in chaotic.embedding.token, chaotic.embedding.position:
        torch.nn.init.normal_(table.weight)

    rows = []
    for name, model in ("trained", trained.model), ("chaotic", chaotic):
        for size in 1, 16, 64:
            indices = torch.arange(STATES, device=trained.hardware.device).split(size)
            batches = [history.rows(index) for index in indices]
            plain: list[torch.Tensor] = []
            drafted: list[torch.Tensor] = []
            jobs = {
                "plain": stepper(model, False, batches, plain),
                "draft": stepper(model, True, batches, drafted),
            }
            seconds = in_turn(jobs, rounds=3)
            same = (torch.cat(plain) == torch.cat(drafted)).float().mean()
            times = [f"{1000 * time / len(batches):.1f}" for time in seconds.values()]
            speedup = f"{seconds['plain'] / seconds['draft']:.2f}x"
            rows.append([name, str(size), *times, speedup, f"{same:.2%}"])
    columns = ["Weights", "Batch", "One by one", "Drafted", "Speed-up", "Same tokens"]
    print_table(TextTable("Milliseconds for an imagined step", columns, rows))


if __name__ == "__main__":
    run_app(app)
