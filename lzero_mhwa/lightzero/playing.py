"""One episode in each of some environments, under any of the upstream workers that play."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from easydict import EasyDict

from lzero_mhwa.interrupts import deferred_interrupt
from lzero_mhwa.lightzero.upstream import (
    ENV_REGISTRY,
    BaseEnvManager,
    InteractionSerialEvaluator,
    SummaryWriter,
    experiment_name,
    quiet_logs,
)

Outcomes = dict[str, list[float]]  # `eval_episode_return` and the environment's `episode_info`.


def env_class(cfg: EasyDict) -> Any:
    from lzero_mhwa.lightzero import env  # noqa: F401  It registers `mhwa_atari`.

    return ENV_REGISTRY[cfg.type]


def make_envs(
    cfg: EasyDict, seeds: Sequence[int], first_env: Mapping[str, Any] | None = None
) -> Any:
    """A manager of one environment for each seed. `first_env` holds further settings for one."""
    extras = [first_env or {}] + [{}] * (len(seeds) - 1)
    makers = [partial(env_class(cfg), EasyDict({**cfg, **extra})) for extra in extras]
    # With one episode each, finished environments stop instead of playing on for nothing. It also
    # keeps clear of LightZero 0.2.0's faults with more episodes than environments.
    manager = BaseEnvManager(makers, EasyDict(BaseEnvManager.default_config(), episode_num=1))
    manager.seed(list(seeds), dynamic_seed=False)
    return manager


@contextmanager
def scratch_logs() -> Iterator[dict[str, Any]]:
    """Keywords for workers, which insist on a log file, where a run folder may be read-only."""
    with TemporaryDirectory() as scratch, quiet_logs():
        writer = SummaryWriter(scratch, write_to_disk=False)
        yield {"tb_logger": writer, "exp_name": experiment_name(Path(scratch))}


@contextmanager
def _watched(mode: Any, watch: Callable[[Any], None] | None = None) -> Iterator[Any]:
    """Let Ctrl-C in only at a decision: the env manager would turn it into a RuntimeError."""
    with deferred_interrupt() as interrupted:

        def forward(*arguments: Any, **keywords: Any) -> Any:
            if interrupted():
                raise KeyboardInterrupt
            if watch:
                watch(*arguments)
            return mode.forward(*arguments, **keywords)

        yield mode._replace(forward=forward)


@contextmanager
def evaluated(envs: Any, mode: Any, watch: Callable[[Any], None]) -> Iterator[Outcomes]:
    """Play under DI-engine's evaluator, which keeps no frames. `envs` stays open in the block."""
    config = InteractionSerialEvaluator.default_config()
    config.update(n_episode=envs.env_num, stop_value=float("inf"))
    with scratch_logs() as logs, _watched(mode, watch) as policy:
        evaluator = InteractionSerialEvaluator(config, envs, policy, **logs)
        with closing(evaluator):
            yield evaluator.eval()[1]


def check_progress(envs: Any, mode: Any) -> Outcomes:
    """Play under `MuZeroEvaluator`, which keeps every frame as floats: cap the episodes."""
    from lzero_mhwa.lightzero.upstream_lightzero import MuZeroEvaluator

    with scratch_logs() as logs, _watched(mode) as policy:
        evaluator = MuZeroEvaluator(
            n_evaluator_episode=envs.env_num,
            stop_value=float("inf"),
            env=envs,
            policy=policy,
            policy_config=_worker_config(envs, mode),
            **logs,
        )
        with closing(evaluator):
            outcomes: Outcomes = evaluator.eval()[1]
            return outcomes


def collect_segments(envs: Any, mode: Any) -> list[tuple[Any, bool]]:
    """Play under `MuZeroCollector`. Gives each environment's `GameSegment`, and if it timed out."""
    from lzero_mhwa.lightzero.upstream_lightzero import MuZeroCollector

    finished: list[int] = []

    def reset(ids: Sequence[int] | None = None, **_: Any) -> None:
        # Segments do not say where they are from, but each is stored with a reset of its own.
        finished.extend(ids or ())
        mode.reset(ids)

    with scratch_logs() as logs, _watched(mode._replace(reset=reset)) as policy:
        collector = MuZeroCollector(
            env=envs, policy=policy, policy_config=_worker_config(envs, mode), **logs
        )
        with closing(collector):
            # The policy explores by its own settings.
            unused = {"temperature": 1.0, "epsilon": 0.0}
            segments, _ = collector.collect(envs.env_num, policy_kwargs=unused)
            by_env = dict(zip(finished, segments, strict=True))
            return [(by_env[env], timed_out) for env, timed_out in enumerate(envs.timed_out)]


def _worker_config(envs: Any, mode: Any) -> EasyDict:
    shape = envs.env_ref.observation_space.shape
    model = {
        "frame_stack_num": 1,  # Policies keep their own history.
        "action_space_size": envs.env_ref.action_space.n,
        "observation_shape": shape,
        "image_channel": shape[0],
        "model_type": "conv" if len(shape) == 3 else "mlp",
    }
    unused = (
        "collect_with_pure_policy gray_scale gumbel_algo ignore_done sampled_algo transform2string "
        "use_priority use_ture_chance_label_in_chance_encoder use_wandb"
    )
    return EasyDict(
        dict.fromkeys(unused.split(), False),
        type=mode.get_attribute("cfg").type,
        device="cpu",
        model=model,
        # A segment is then a whole episode. Shorter ones are padded, and lose their ends.
        game_segment_length=10**9,
        num_unroll_steps=0,
        td_steps=0,
        discount_factor=1.0,
    )
