"""Offline training on DI-engine's `BaseLearner`."""

from contextlib import closing
from dataclasses import asdict

from easydict import EasyDict

from lzero_mhwa.checkpoint import load_checkpoint, run_checkpointed, save_checkpoint
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.learning.curves import Curves
from lzero_mhwa.lightzero.upstream import (
    BaseLearner,
    SummaryWriter,
    create_dataset,
    create_policy,
    experiment_name,
)
from lzero_mhwa.progress import note, progress_bar
from lzero_mhwa.run import RunFolder


def train(cfg: EasyDict, run: RunFolder) -> None:
    """Go on from the run's last checkpoint to the last update, and export the model."""
    dataset = create_dataset(cfg)
    policy = create_policy(cfg.policy, enable_field=["learn"])
    settings, tokenizer = policy.trained.config.train, policy.trained.tokenizer.fingerprint()

    curves, done = Curves(), 0
    if checkpoints := run.checkpoints():
        state = load_checkpoint(checkpoints[-1])
        if state["tokenizer"] != tokenizer:
            raise MhwaError(f"{checkpoints[-1]} was trained with another tokenizer than the run's")
        policy.learn_mode.load_state_dict(state)
        curves, done = Curves(**state["curves"]), state["updates"]
        del state
        note(f"Resuming from update {done}")

    # The stock hooks write checkpoints in place and tables to the terminal, so they stay off.
    learner_config = EasyDict({**cfg.policy.learn.learner, "hook": {}})
    # Purging hides the points that a killed run logged after its last checkpoint.
    writer = SummaryWriter(str(run.tensorboard.resolve()), purge_step=done + 1, flush_secs=10)
    learner = BaseLearner(
        learner_config, policy.learn_mode, writer, (0, 1), experiment_name(run.path)
    )
    learner.last_iter.update(done)

    def take_step(update: int) -> None:
        (metrics,) = learner.train(dataset.batch(update))
        curves.add(metrics)
        if learner.train_iter % settings.log_every == 0 or learner.train_iter == settings.updates:
            for name, value in curves.close_point(learner.train_iter).items():
                writer.add_scalar(
                    name if "/" in name else f"train/{name}", value, learner.train_iter
                )
        bar.update(learner.train_iter, f"loss {metrics['total']:.2f}")

    def save() -> None:
        if not all(weight.isfinite().all() for weight in policy.trained.model.parameters()):
            raise MhwaError("the weights are no longer finite; the last good checkpoint is kept")
        writer.flush()
        state = {**policy.learn_mode.state_dict(), "curves": asdict(curves), "tokenizer": tokenizer}
        save_checkpoint(run.checkpoint(learner.train_iter), state)
        run.drop_old_checkpoints()

    title = f"Train ({policy.trained.hardware})"
    with closing(learner), progress_bar(title, settings.updates, done) as bar:
        run_checkpointed(
            range(done, settings.updates), take_step, save, settings.checkpoint_seconds
        )
    run.write(run.curves_file, {"points": curves.points})
    policy.trained.save(run)
