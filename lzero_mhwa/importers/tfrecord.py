"""TFRecord files of `tf.train.Example`s.

The `tfrecord` package loads torch, unpacks a gzip file twice and skips the checksums.
"""

import struct
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import google_crc32c
from google.protobuf import descriptor_pb2, message, message_factory, text_format
from isal import igzip

from lzero_mhwa.importers.base import reading

# Only the field numbers matter. Features are (key, value) pairs, as a map is on the wire.
_SCHEMA = """
name: "example"
message_type { name: "Bytes" field { name: "value" number: 1 label: 3 type: TYPE_BYTES } }
message_type { name: "Floats" field { name: "value" number: 1 label: 3 type: TYPE_FLOAT } }
message_type { name: "Integers" field { name: "value" number: 1 label: 3 type: TYPE_INT64 } }
message_type { name: "Feature"
  field { name: "bytes" number: 1 type_name: "Bytes" }
  field { name: "floats" number: 2 type_name: "Floats" }
  field { name: "integers" number: 3 type_name: "Integers" } }
message_type { name: "Entry"
  field { name: "key" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type_name: "Feature" } }
message_type { name: "Features" field { name: "entries" number: 1 label: 3 type_name: "Entry" } }
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
"""
_HEADER = struct.Struct("<QI")


@cache
def _example_class() -> Any:
    schema = text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())
    return message_factory.GetMessages([schema])["Example"]


def _masked_crc(content: bytes) -> int:
    crc: int = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def _is_header(header: bytes) -> bool:
    return len(header) == _HEADER.size and _HEADER.unpack(header)[1] == _masked_crc(header[:8])


def _open(path: Path) -> Any:
    """RL Unplugged's shards are gzip streams and TFDS's are not; neither has an extension."""
    with path.open("rb") as file:
        start = file.read(_HEADER.size)
    return (
        igzip.open(path) if start[:2] == b"\x1f\x8b" and not _is_header(start) else path.open("rb")
    )


def is_tfrecord(path: Path) -> bool:
    with reading(path), _open(path) as file:
        return _is_header(file.read(_HEADER.size))


def read_records(path: Path) -> Iterator[bytes]:
    with reading(path), _open(path) as file:
        while header := file.read(_HEADER.size):
            if not _is_header(header):
                raise ValueError("a record's header fails its checksum")
            record = file.read(_HEADER.unpack(header)[0])
            if file.read(4) != struct.pack("<I", _masked_crc(record)):
                raise ValueError("a record is cut short or fails its checksum")
            yield record


def parse_example(record: bytes) -> dict[str, Any]:
    """Each feature's list of values, by name."""
    try:
        entries = _example_class().FromString(record).features.entries
    except message.DecodeError as error:
        raise ValueError("a record is not a tf.train.Example") from error
    return {entry.key: kind.value for entry in entries for _, kind in entry.value.ListFields()}
