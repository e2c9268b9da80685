"""Writers for other programs' formats, written from their descriptions and not from our readers."""

import gzip
import io
import json
import struct
from dataclasses import replace

import google_crc32c
import h5py
import numpy as np
import pyarrow as pa
from PIL import Image

from tests.helpers import make_episode

PONG = np.array([0, 1, 3, 4, 11, 12])


def pong_episode(steps, seed=0, terminated=True):
    episode = make_episode(steps, seed, terminated)
    return replace(episode, actions=PONG[episode.actions % 6], rewards=np.sign(episode.rewards))


def indices(episode):
    return np.searchsorted(PONG, episode.actions)


def image_bytes(image, kind="png"):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, kind)
    return buffer.getvalue()


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, content):
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def example(features):
    entries = b""
    for key, values in features.items():
        if isinstance(values[0], bytes):
            feature = _field(1, b"".join(_field(1, value) for value in values))
        elif np.asarray(values).dtype.kind == "f":
            feature = _field(2, _field(1, np.asarray(values, "<f4").tobytes()))
        else:
            feature = _field(3, _field(1, b"".join(_varint(int(value)) for value in values)))
        entries += _field(1, _field(1, key.encode()) + _field(2, feature))
    return _field(1, entries)


def write_records(path, records, compressed=True):
    def crc(content):
        value = google_crc32c.value(content)
        return struct.pack("<I", ((value >> 15 | value << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    lengths = [struct.pack("<Q", len(record)) for record in records]
    content = b"".join(n + crc(n) + r + crc(r) for n, r in zip(lengths, records, strict=True))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(content, 1) if compressed else content)
    return path


def write_shard(path, episodes, tfds=False):
    """Rewards are stored one step early, so an episode's first must be 0."""
    records = []
    for episode in episodes:
        discounts = np.ones(len(episode))
        discounts[-2 if tfds else -1 :] = not episode.terminated
        columns = (
            [image_bytes(frame) for frame in episode.frames],
            indices(episode),
            np.append(episode.rewards[1:], 0.0),
            discounts,
        )
        keys = ["observations", "actions", "clipped_rewards", "discounts"]
        if tfds:
            keys = ["steps/observation", "steps/action", "steps/reward", "steps/discount"]
        records.append(example(dict(zip(keys, columns, strict=True))))
    return write_records(path, records, compressed=not tfds)


def replay_rows(episodes):
    """Dopamine's columns, with three blank rows before each episode."""
    parts = []
    for e in episodes:
        columns = e.frames, indices(e).astype(np.int32), e.rewards, np.arange(len(e)) == len(e) - 1
        parts.append([np.concatenate([np.zeros((3, *c.shape[1:]), c.dtype), c]) for c in columns])
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def save_gzip(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    with gzip.open(path, "wb", 1) as file:
        np.save(file, array)


def write_dump(folder, number, rows, written, capacity, add_count="true", d4rl=False):
    """The circular buffer after `written` rows. Slots never written hold rubbish."""
    for name, column in zip(("observation", "action", "reward", "terminal"), rows, strict=True):
        stored = np.full((capacity, *column.shape[1:]), 1, column.dtype)
        kept = np.arange(max(written - capacity, 0), written)
        stored[kept % capacity] = column[kept]
        file = f"{number}/{name}.gz" if d4rl else f"replay_logs/$store$_{name}_ckpt.{number}.gz"
        save_gzip(folder / file, stored)
    if add_count and not d4rl:
        count = written % capacity if add_count == "cursor" else written
        save_gzip(folder / f"replay_logs/add_count_ckpt.{number}.gz", np.array(count))


def write_jowa(path, episodes):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for number, episode in enumerate(episodes):
            names = "observations", "actions", "rewards", "terminals"
            for name, column in zip(names, replay_rows([episode]), strict=True):
                file[f"{number}/{name}"] = column
    return path


def write_minari(folder, episodes, data_format, jpeg, game="pong", **options):
    """`episodes` are (T + 1 screens, actions, rewards, terminated)."""
    folder.mkdir(parents=True)
    spec = {"id": "ALE/Game-v5", "kwargs": {"game": game, "frameskip": 4, **options}}
    metadata = {
        "data_format": data_format,
        "total_episodes": len(episodes),
        "env_spec": json.dumps(spec),
        "observation_space": json.dumps({"shape": episodes[0][0].shape[1:]}),
        "action_space": json.dumps({"n": 9 if options.get("full_action_space") else 6}),
    }
    (folder / "metadata.json").write_text(json.dumps(metadata))
    for number, (screens, actions, rewards, terminated) in enumerate(episodes):
        ends = (np.arange(len(actions)) == len(actions) - 1) & terminated
        columns = {"actions": actions, "rewards": rewards, "terminations": ends}
        files = [image_bytes(screen, "jpeg") for screen in screens]
        if data_format == "hdf5":
            with h5py.File(folder / "main_data.hdf5", "a") as file:
                group = file.create_group(f"episode_{number}")
                group.update(columns)
                if jpeg:
                    stored = group.create_dataset("observations", len(files), h5py.vlen_dtype("u1"))
                    for index, content in enumerate(files):
                        stored[index] = np.frombuffer(content, np.uint8)
                else:
                    group["observations"] = screens
        else:
            flat = pa.FixedSizeListArray.from_arrays(screens.ravel(), screens[0].size)
            padded = {name: np.append(column, column[:1]) for name, column in columns.items()}
            table = pa.table({"observations": files if jpeg else flat, **padded})
            (folder / str(number)).mkdir()
            with pa.ipc.new_file(str(folder / str(number) / "part-0.arrow"), table.schema) as file:
                file.write_table(table, max_chunksize=2)


def columns_of(episodes):
    ends = np.concatenate([np.arange(len(e)) == len(e) - 1 for e in episodes])
    terminated = np.concatenate([[e.terminated] * len(e) for e in episodes])
    joined = {
        n: np.concatenate([getattr(e, n) for e in episodes])
        for n in ("frames", "actions", "rewards")
    }
    return {**joined, "terminals": ends & terminated, "timeouts": ends & ~terminated}
