"""Updates on DI-engine's `BaseLearner`, with curves and checkpoints."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from easydict import EasyDict

from lzero_mhwa.checkpoint import load_checkpoint, run_checkpointed, save_checkpoint
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.learning.curves import Curves
from lzero_mhwa.lightzero.playing import scratch_logs
from lzero_mhwa.lightzero.scalars import ScalarLog
from lzero_mhwa.lightzero.upstream import BaseLearner, experiment_name
from lzero_mhwa.progress import Bar, note, progress_bar
from lzero_mhwa.ranks import Ranks
from lzero_mhwa.run import RunFolder
from lzero_mhwa.settings import fixed_settings


class Training:
    """Get one from `resumed_training`. `updates` is how many have been made."""

    def __init__(
        self, policy: Any, run: RunFolder, learner: Any, curves: Curves, bar: Bar, writer: Any
    ) -> None:
        self.policy, self.writer, self.status = policy, writer, ""
        self._run, self._learner, self._curves, self._bar = run, learner, curves, bar
        self._settings = policy.trained.config.train

    @property
    def updates(self) -> int:
        return int(self._learner.train_iter)

    def advance(self, until: int, batch: Callable[[int], Any]) -> None:
        """Train on `batch(update)` up to update `until`, and leave a checkpoint there."""
        run_checkpointed(
            range(self.updates, until),
            lambda update: self._take_step(batch(update)),
            self._save,
            self._settings.checkpoint_seconds,
        )

    def _take_step(self, batch: Any) -> None:
        (metrics,) = self._learner.train(batch)
        self._curves.add(metrics)
        if self.updates % self._settings.log_every == 0 or self.updates == self._settings.updates:
            for name, value in self._curves.close_point(self.updates).items():
                self.writer.add_scalar(
                    name if "/" in name else f"train/{name}", value, self.updates
                )
        self._bar.update(self.updates, f"loss {metrics['total']:.2f}{self.status}")

    def _save(self) -> None:
        if not all(weight.isfinite().all() for weight in self.policy.trained.model.parameters()):
            raise MhwaError("the weights are no longer finite; the last good checkpoint is kept")
        own = {"curves": asdict(self._curves), "run": _identity(self.policy, self._run)}
        state = {**self.policy.learn_mode.state_dict(), **own}
        save_checkpoint(self._run.checkpoint(self.updates), state)
        self._run.drop_old_checkpoints()


def _identity(policy: Any, run: RunFolder) -> dict[str, Any]:
    games = run.read(run.data_file)["games"] if run.data_file.exists() else {}
    data = {f"{game} data": entry["fingerprints"] for game, entry in games.items()}
    return {**fixed_settings(policy.trained.config), **data}


def _restore(policy: Any, run: RunFolder, path: Path) -> tuple[Curves, int]:
    def foreign(reason: str) -> MhwaError:
        return MhwaError(f"{path} is from another run ({reason}); move it away and rerun")

    state = load_checkpoint(path)
    stored = state.get("run", {})  # Release 0.1 stored none.
    for name, value in _identity(policy, run).items():
        if stored.get(name, value) != value:
            raise foreign(f"it has other {name}" if " " in name else f"{name} is {stored[name]!r}")
    try:
        policy.learn_mode.load_state_dict(state)
        return Curves(**state["curves"]), state["updates"]
    except MhwaError as error:
        raise foreign(str(error)) from error
    except (KeyError, RuntimeError, ValueError) as error:
        raise foreign("it holds another model") from error


@contextmanager
def resumed_training(cfg: EasyDict, policy: Any, run: RunFolder) -> Iterator[Training]:
    """Go on from the run's last checkpoint, and export the model when the block has finished."""
    curves, done, ranks = Curves(), 0, Ranks.current()
    if checkpoints := run.checkpoints():
        curves, done = _restore(policy, run, checkpoints[-1])
        note(f"Resuming from update {done}")
    with ExitStack() as cleanup:
        if ranks.leads:
            writer = ScalarLog(run.tensorboard)
            writer.restart_at(done + 1)
            logs = {"tb_logger": writer, "exp_name": experiment_name(run.path)}
        else:
            logs = cleanup.enter_context(scratch_logs())
        # The stock hooks write checkpoints in place and tables to the terminal, and reduce across
        # ranks through CUDA. So they stay off, and the learner is told that it is alone.
        config = EasyDict({**cfg.policy.learn.learner, "hook": {}})
        learner = BaseLearner(config, policy.learn_mode, dist_info=(0, 1), **logs)
        cleanup.enter_context(closing(learner)).last_iter.update(done)
        title = f"Train ({policy.trained.hardware}{f', {ranks.size} ranks' * (ranks.size > 1)})"
        bar = cleanup.enter_context(progress_bar(title, policy.trained.config.train.updates, done))
        yield Training(policy, run, learner, curves, bar, logs["tb_logger"])
    if ranks.leads:
        run.write(run.curves_file, {"points": curves.points})
        policy.trained.save(run)
