"""What MHWA learns from online: its offline data, mixed with the newest steps that it played."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from lzero_mhwa.data.episodes import DatasetWriter, write_dataset
from lzero_mhwa.data.tokens import step_records
from lzero_mhwa.data.windows import Windows
from lzero_mhwa.envs.atari import AtariGame
from lzero_mhwa.envs.recording import describe_recording
from lzero_mhwa.learning.losses import window_length
from lzero_mhwa.lightzero.buffer import EpisodeBuffer
from lzero_mhwa.lightzero.dataset import WindowDataset
from lzero_mhwa.run import RunFolder
from lzero_mhwa.seeding import derive_seed
from lzero_mhwa.trained import Trained


class MixedReplay:
    """The offline data is not in the buffer, so eviction cannot touch it."""

    def __init__(self, trained: Trained, offline: WindowDataset, writer: DatasetWriter) -> None:
        self._config, self._tokenizer = trained.config, trained.tokenizer
        self._offline, self._writer = offline, writer
        online, (self._game,) = self._config.online, trained.model.games
        self._buffer = EpisodeBuffer(online.capacity)
        # A round that was cut short counts once it has been played again.
        self.rounds = len(writer.summaries) // online.envs
        self.episodes: dict[str, list[tuple[int, float]]] = {self._game: []}
        self._take(range(self.rounds * online.envs))

    def add_round(self, played: dict[str, list[bytes]]) -> None:
        first = self.rounds * self._config.online.envs
        for episode in played[self._game][len(self._writer.summaries) - first :]:
            self._writer.append(episode)
        self.rounds += 1
        self._take(range(first, len(self._writer.summaries)))

    def _take(self, indices: range) -> None:
        summaries = self._writer.summaries[indices.start : indices.stop]
        self.episodes[self._game] += [
            (episode.steps, episode.total_reward) for episode in summaries
        ]
        for index in indices[self._buffer.first_kept([episode.steps for episode in summaries]) :]:
            episode = self._writer.episode(index)
            self._buffer.push(step_records(episode, self._tokenizer.encode(episode.frames)))

    def batch(self, update: int) -> Windows:
        config = self._config
        size, share = config.train.batch_size, config.online.offline_share
        # Rounding the running total keeps the ratio exact over updates, at any batch size.
        offline = round(size * share * (update + 1)) - round(size * share * update)
        length = window_length(config.model.context_frames, config.loss)
        seed = derive_seed(config.seed, "replay", update)
        records = self._buffer.sample(size - offline, length, seed)
        online = Windows.from_records(records, np.zeros(len(records), np.int64))
        return Windows.join([self._offline.batch(update, offline), online])


@contextmanager
def mixed_replay(trained: Trained, offline: WindowDataset, run: RunFolder) -> Iterator[MixedReplay]:
    """The played episodes become a dataset, which opens once the block has finished."""
    config, (game,) = trained.config, trained.model.games
    rom_md5 = AtariGame(game, config.env, trained.roms.get(game)).rom_md5
    source = describe_recording("online", config.seed, rom_md5, config.env)
    with write_dataset(
        run.online_dataset, game, trained.model.legal_actions[game], source
    ) as writer:
        yield MixedReplay(trained, offline, writer)
