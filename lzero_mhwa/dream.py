"""The world model as a Gymnasium environment."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lzero_mhwa.constants import ACTION_COUNT, FRAME_SIZE, STEPS_PER_SECOND
from lzero_mhwa.envs.atari import AtariGame
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.planning.history import History
from lzero_mhwa.planning.imagination import Imagination, Nodes
from lzero_mhwa.quiet import quiet_imports
from lzero_mhwa.run import RunFolder
from lzero_mhwa.trained import Trained

with quiet_imports():
    import gymnasium

_OPENING_STEPS = 30


class DreamEnv(gymnasium.Env[NDArray[np.uint8], int]):
    """Frames, rewards and ends all come from the model, once `reset` has shown it a few frames.

    Actions are ALE's 18 ids; one that the game lacks is played as NOOP. The reward is the
    expected clipped reward. With `sample`, frames are drawn instead of being the most likely.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": STEPS_PER_SECOND}  # noqa: RUF012

    def __init__(
        self,
        trained: Trained,
        game: str | None = None,
        sample: bool = False,
        render_mode: str | None = None,
    ) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 255, (FRAME_SIZE, FRAME_SIZE), np.uint8)
        self.action_space = gymnasium.spaces.Discrete(ACTION_COUNT)  # type: ignore[assignment]
        self.render_mode = render_mode
        self.game = trained.find_game(game)
        self.legal_actions = trained.model.legal_actions[self.game]
        self._trained = trained
        config = trained.config
        self._imagination = Imagination(trained.model, config.acting_frames, config.plan.draft)
        self._sampler = torch.Generator() if sample else None
        self._nodes: Nodes | None = None

    @classmethod
    def load(cls, run: str | Path, game: str | None = None, **options: Any) -> "DreamEnv":
        return cls(Trained.load(RunFolder(run)), game, **options)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.uint8], dict[str, Any]]:
        """Start after some random play in the real game.

        To start elsewhere, pass `options={"frames": ..., "actions": ...}`: T real frames and the
        T - 1 actions between them.
        """
        super().reset(seed=seed)
        if self._sampler is not None:
            self._sampler.manual_seed(int(self.np_random.integers(2**31)))
        if options and "frames" in options:
            frames, actions = options["frames"], options.get("actions", [])
        else:
            frames, actions = self._opening()
        if len(frames) != len(actions) + 1:
            raise MhwaError(f"{len(frames)} frames need the {len(frames) - 1} actions between them")
        trained, window = self._trained, self._imagination.window
        tokens = torch.from_numpy(trained.tokenizer.encode(np.asarray(frames[-window:])))
        history = History(
            tokens[None],
            torch.tensor([*map(self._playable, actions), 0][-window:])[None],
            torch.tensor([len(tokens)]),
            torch.tensor([trained.model.games.index(self.game)]),
        )
        device = trained.hardware.device
        self._nodes = self._imagination.start(History(*(part.to(device) for part in history)))
        self._steps = 0
        self._frame: NDArray[np.uint8] = np.array(frames[-1])
        return self._frame, {}

    def step(self, action: int) -> tuple[NDArray[np.uint8], float, bool, bool, dict[str, Any]]:
        if self._nodes is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        played = torch.tensor([[[self._playable(action)]]], device=self._trained.hardware.device)
        step = self._imagination.step(self._nodes, played, self._sampler)
        self._nodes = step.nodes
        self._steps += 1
        self._frame = self._trained.tokenizer.decode(step.nodes.tokens[0].cpu().numpy())[0]
        timed_out = self._steps >= self._trained.config.env.max_episode_steps
        return self._frame, float(step.reward), float(step.end) > 0.5, timed_out, {}

    def render(self) -> Any:
        return np.stack([self._frame] * 3, -1) if self.render_mode == "rgb_array" else None

    def _playable(self, action: int) -> int:
        if action not in range(ACTION_COUNT):
            raise MhwaError(f"actions are ALE's ids, from 0 to 17, not {action!r}")
        return int(action) if action in self.legal_actions else 0

    def _opening(self) -> tuple[Sequence[NDArray[np.uint8]], Sequence[int]]:
        emulator = AtariGame(self.game, self._trained.config.env, self._trained.roms.get(self.game))
        first = emulator.reset(int(self.np_random.integers(2**31)))
        actions = self.np_random.choice(self.legal_actions, _OPENING_STEPS).tolist()
        return [first, *(emulator.step(action).frame for action in actions)], actions
