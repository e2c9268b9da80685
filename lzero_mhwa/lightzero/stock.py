"""LightZero's own UniZero, MuZero and EfficientZero agents, playing in our environment."""

import ast
import hashlib
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from easydict import EasyDict

from lzero_mhwa.checkpoint import load_tensors
from lzero_mhwa.config import EnvConfig
from lzero_mhwa.errors import MhwaError, first_line
from lzero_mhwa.games import find_game
from lzero_mhwa.hardware import Hardware
from lzero_mhwa.lightzero.players import Decisions, atari_env_config
from lzero_mhwa.lightzero.upstream import create_policy
from lzero_mhwa.planning.exploration import Exploration
from lzero_mhwa.quiet import quiet_imports

_TYPES = ("efficientzero", "muzero", "unizero")
_CONFIG_FILE = "total_config.py"
_MAX_CONFIG_BYTES = 2**18


class StockPlayer:
    """The agent sees what LightZero's Atari environment would show it."""

    def __init__(self, checkpoint: Path, hardware: Hardware) -> None:
        self._cfg = cfg = _read_config(checkpoint)
        self._state, self._hardware = load_tensors(checkpoint), hardware
        self._checkpoint = checkpoint
        self.tasks = [find_game(cfg.env.env_id).name]
        self.kind: str = cfg.policy.type
        self.seed: int = cfg.get("seed", 0)
        self.simulations: int = cfg.policy.num_simulations
        self.updates: int | None = self._state.get("last_iter")
        self.play(self.tasks[0], seeds=[0])  # Refuse a checkpoint that does not fit, at once.

    @property
    def recipe(self) -> str:
        """A hash of how it was trained, whatever the game, the seed and the machine."""
        unrelated = ("action_space_size", "device", "cuda", "model_path", "seed")

        def relevant(values: Any) -> Any:
            if not isinstance(values, dict):
                return values
            return [(key, relevant(values[key])) for key in sorted(values) if key not in unrelated]

        return hashlib.sha256(repr(relevant(self._cfg.policy)).encode()).hexdigest()[:16]

    def env_config(self, task: str, rules: EnvConfig) -> EasyDict:
        env = self._cfg.env
        view = {"size": env.observation_shape[-1], "gray": env.gray_scale}
        actions = self._cfg.policy.model.action_space_size
        return atari_env_config(task, rules, view=view, action_count=actions)

    def play(self, task: str, epsilon: float = 0.0, seeds: Sequence[int] = ()) -> None:
        """UniZero ties its caches to rows, so each batch of episodes gets a policy of its size."""
        cfg, device = EasyDict(self._cfg.policy), self._hardware.device.type
        cfg.update(device=device, cuda=device == "cuda", multi_gpu=False, use_wandb=False)
        cfg.update(import_names=[f"lzero.policy.{self.kind}"], evaluator_env_num=len(seeds))
        if "world_model_cfg" in cfg.model:
            cfg.model.world_model_cfg.update(device=device, env_num=len(seeds))
        try:
            with quiet_imports():
                # Its learn mode builds the value transform that its eval mode uses.
                policy = create_policy(cfg, enable_field=["learn", "collect", "eval"])
                policy._learn_model.load_state_dict(self._state["model"])
        except (RuntimeError, KeyError, AttributeError, TypeError) as error:
            raise MhwaError(
                f"{self._checkpoint} does not fit its {_CONFIG_FILE} in this version of "
                f"LightZero: {first_line(error)}"
            ) from error
        self._policy, self._steps = policy.eval_mode, 0
        self.eval_mode = policy.eval_mode._replace(forward=self._forward, reset=lambda *_: None)
        self._stacks = [deque[torch.Tensor](maxlen=cfg.model.frame_stack_num) for _ in seeds]
        self._exploration = Exploration(epsilon, seeds)

    def _forward(self, observations: dict[int, dict[str, Any]]) -> Decisions:
        """Finished environments keep their rows, with their last frames."""
        for env, obs in observations.items():
            stack, frame = self._stacks[env], obs["observation"]
            frame = frame / 255 if self._cfg.env.get("scale", True) else frame
            stack.extend([frame] * (1 if stack else stack.maxlen or 1))
        rows, count = len(self._stacks), self._cfg.policy.model.action_space_size
        batch = torch.stack([torch.cat(list(stack)) for stack in self._stacks])
        with quiet_imports():
            decided = self._policy.forward(
                batch.to(self._hardware.device),
                [np.ones(count, np.int8)] * rows,
                [-1] * rows,
                ready_env_id=list(range(rows)),
                timestep=[np.array(self._steps)] * rows,
            )
            self._steps += 1
            if self.kind == "unizero":  # This is when it trims its caches.
                self._policy.reset(env_id=0, current_steps=self._steps, reset_init_data=False)
        envs = list(observations)
        actions = [decided[env]["action"] for env in envs]
        for row, action in self._exploration.overrule(envs, range(count)):
            actions[row] = action
        return {env: {"action": np.array([a])} for env, a in zip(envs, actions, strict=True)}


def _read_config(checkpoint: Path) -> EasyDict:
    """Read the settings that LightZero saved with the experiment, without running the file."""
    beside = [folder / _CONFIG_FILE for folder in checkpoint.resolve().parents[:2]]
    path = next((path for path in beside if path.is_file()), None)
    if path is None:
        raise MhwaError(f"{checkpoint} needs LightZero's {_CONFIG_FILE} beside it or one folder up")
    if path.stat().st_size > _MAX_CONFIG_BYTES:
        raise MhwaError(f"{path} is larger than the {_MAX_CONFIG_BYTES // 1024} KB limit")
    try:
        (assignment,) = ast.parse(path.read_bytes()).body
        cfg = EasyDict(ast.literal_eval(_Infinity().visit(assignment).value))
        kind, game = cfg.policy.type, cfg.env.env_id
    except (SyntaxError, ValueError, AttributeError, RecursionError) as error:
        raise MhwaError(f"{path} is not a plain LightZero config: {first_line(error)}") from error
    if kind not in _TYPES or "NoFrameskip" not in game or cfg.env.get("frame_skip", 4) != 4:
        raise MhwaError(f"{path} is {kind} on {game}; only {', '.join(_TYPES)} on Atari can play")
    return cfg


class _Infinity(ast.NodeTransformer):
    """DI-engine writes infinity as `float("inf")`, and at the end of a dictionary as `inf`."""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Call | ast.Name) and ast.unparse(node) in ("float('inf')", "inf"):
            return ast.Constant(float("inf"))
        return self.generic_visit(node)
