"""LightZero's game buffer, holding whole episodes and serving windows of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from easydict import EasyDict
from numpy.typing import NDArray

from lzero_mhwa.lightzero.upstream_lightzero import MuZeroGameBuffer
from lzero_mhwa.lightzero.versions import UNUSED_BUFFER_SETTINGS
from lzero_mhwa.quiet import quiet_imports


@dataclass(frozen=True)
class _Segment:
    """As much of a `GameSegment` as the buffer's bookkeeping reads."""

    action_segment: NDArray[Any]

    def __len__(self) -> int:
        return len(self.action_segment)


class EpisodeBuffer(MuZeroGameBuffer):
    """Keeps the newest episodes that fit `capacity` steps, and always the last one.

    LightZero's `sample` pads with random actions, hides episode ends and runs MuZero's networks,
    so only its storage, index and eviction are used.
    """

    def __init__(self, capacity: int) -> None:
        settings = {
            "env_type": "not_board_games",
            "action_type": "fixed_action_space",
            "replay_buffer_size": capacity + 1,
            "batch_size": 1,
            "use_priority": False,
            "priority_prob_alpha": 1.0,
            "priority_prob_beta": 1.0,
            "game_segment_length": 10**9,
        }
        with quiet_imports():
            super().__init__(EasyDict(settings | UNUSED_BUFFER_SETTINGS))
        self._capacity = capacity

    def first_kept(self, lengths: Sequence[int]) -> int:
        """Of episodes about to be pushed, the first that would not be evicted at once."""
        fitting = int(np.searchsorted(np.cumsum(lengths[::-1]), self._capacity, "right"))
        # One more, so that it also pushes out whatever is older.
        return max(len(lengths) - fitting - 1, 0)

    def push(self, records: NDArray[Any]) -> None:
        """Add an episode as an array of records, one a step."""
        details = {"done": True, "priorities": np.ones(len(records)), "unroll_plus_td_steps": 0}
        self.push_game_segments(([_Segment(records)], [details]))
        self.replay_buffer_size = max(self._capacity, len(records), 2)
        self.remove_oldest_data_to_fit()

    def sample(self, count: int, length: int, seed: int, from_start: bool = False) -> NDArray[Any]:
        """Records (count, length) from uniform starts. Those past an episode's end are zero."""
        episodes, index = self.game_segment_buffer, self.game_segment_game_pos_look_up
        like = episodes[0].action_segment
        windows = np.zeros((count, length), like.dtype)
        starts = np.random.default_rng(seed).integers(len(index), size=count)
        for window, (number, step) in zip(windows, (index[start] for start in starts), strict=True):
            step = 0 if from_start else step
            stored = episodes[number - self.base_idx].action_segment[step : step + length]
            window[: len(stored)] = stored
        return windows
