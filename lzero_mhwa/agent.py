"""A trained model that plays: frames in, actions out."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from lzero_mhwa.errors import MhwaError
from lzero_mhwa.model.mhwa import critic_position
from lzero_mhwa.planning.beam import beam_search
from lzero_mhwa.planning.exploration import Exploration
from lzero_mhwa.planning.history import History
from lzero_mhwa.planning.imagination import Imagination, Nodes
from lzero_mhwa.run import RunFolder
from lzero_mhwa.settings import plan_for_game
from lzero_mhwa.trained import Trained


class Agent:
    """Plays one game in any number of environments, and keeps each one's recent history.

    It assumes that the actions it returns are the ones played.
    """

    def __init__(self, trained: Trained, game: str | None = None) -> None:
        self.config = trained.config
        self._model, self._tokenizer = trained.model, trained.tokenizer
        self.game = trained.find_game(game)
        self.plan = plan_for_game(self.config.plan, self.game)
        self.legal_actions = self._model.legal_actions[self.game]
        game_id = torch.tensor([self._model.games.index(self.game)], device=trained.hardware.device)
        self._no_history = History.empty(game_id, self.config.acting_frames)
        self._exploration = Exploration()
        self._histories: dict[int, History] = {}
        self._imagination = Imagination(
            self._model, self.config.acting_frames, self.config.plan.draft
        )

    @classmethod
    def load(
        cls,
        run: str | Path,
        game: str | None = None,
        planner: str | None = None,
        overrides: Sequence[str] = (),
    ) -> "Agent":
        """Load a finished run. `overrides` are `key=value` settings, such as `plan.horizon=3`."""
        chosen = [f"eval.planner={planner}"] if planner else []
        return cls(Trained.load(RunFolder(run), [*overrides, *chosen]), game)

    def explore(self, epsilon: float, seeds: Sequence[int]) -> None:
        """Play a random legal action with chance `epsilon`. Environment i draws on `seeds[i]`."""
        self._exploration = Exploration(epsilon, seeds)

    def reset(self, envs: int | Sequence[int] | None = None) -> None:
        """Forget the history of the environments that start a new episode; by default, of all."""
        for env in list(self._histories) if envs is None else np.atleast_1d(envs).tolist():
            self._histories.pop(env, None)

    def act(self, frames: ArrayLike, envs: Sequence[int] | None = None) -> Any:
        """Choose among ALE's 18 actions, given each environment's newest uint8 frame.

        One frame (84, 84) gives an int, and a batch (N, 84, 84) gives an array (N,). `envs` says
        which environment each row comes from; by default, 0 to N - 1.
        """
        frames = np.asarray(frames)
        batch = frames[None] if frames.ndim == 2 else frames
        tokens = self._tokenizer.encode(batch)
        envs = range(len(batch)) if envs is None else envs
        if not len(batch) == len(envs) == len(set(envs)):
            raise MhwaError(f"{len(batch)} frames need as many distinct environments")
        actions = self._act(tokens, envs)
        return actions if frames.ndim == 3 else int(actions[0])

    @torch.inference_mode()
    def _act(self, newest: NDArray[np.int64], envs: Sequence[int]) -> NDArray[np.int64]:
        if self._model.training:
            self._model.eval()
        past = [self._histories.get(env, self._no_history) for env in envs]
        history = History(*map(torch.cat, zip(*past, strict=True)))
        tokens = torch.from_numpy(newest).to(history.tokens.device)
        history = history.latest(self.config.acting_frames - 1).with_frame(tokens)
        actions = self._decide(history)
        for row, action in self._exploration.overrule(envs, self.legal_actions):
            actions[row] = action
        rows = zip(*(tensor.split(1) for tensor in history.with_action(actions)), strict=True)
        self._histories.update(zip(envs, map(History._make, rows), strict=True))
        return actions.cpu().numpy()

    def _decide(self, history: History) -> Tensor:
        plan, discount = self.plan, self.config.loss.discount
        if self.config.eval.planner == "greedy":
            tokens, actions, frames, games = history.with_capacity(int(history.frames.max()))
            hidden = self._model(
                tokens, actions, games, critic_position(frames[:, None] - 1)
            ).hidden
            return self._model.q_values(hidden, games)[:, 0].argmax(-1)
        if self.config.eval.planner == "beam":
            roots = self._roots(history, plan.horizon)
            return beam_search(self._imagination, roots, plan, discount)
        from lzero_mhwa.lightzero.mcts import tree_search  # LightZero takes seconds to import.

        return tree_search(self._imagination, self._roots(history, plan.max_depth), plan, discount)

    def _roots(self, history: History, depth: int) -> Nodes:
        """Leave room for the imagined frames, but keep the two that show motion."""
        return self._imagination.start(history.latest(max(self._imagination.window - depth, 2)))
