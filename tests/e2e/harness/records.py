"""Builds and parses version 2 record batches, also ones that real clients refuse to make."""

import gzip
import io
import struct
from dataclasses import dataclass, field

import crc32c
import lz4.frame
import snappy
import zstandard

from harness import now_ms
from harness.schema import encode_unsigned, read_exactly, read_unsigned

HEADER_BYTES = 61
LOG_APPEND_TIME = 8
CONTROL = 32
XERIAL_HEADER = b"\x82SNAPPY\x00" + struct.pack(">ii", 1, 1)
XERIAL_BLOCK_BYTES = 32768


def _xerial(data):
    starts = range(0, len(data), XERIAL_BLOCK_BYTES)
    blocks = [snappy.compress(data[at : at + XERIAL_BLOCK_BYTES]) for at in starts]
    return XERIAL_HEADER + b"".join(struct.pack(">i", len(block)) + block for block in blocks)


def _unsnappy(data):
    if not data.startswith(XERIAL_HEADER[:8]):
        return snappy.decompress(data)
    stream, out = io.BytesIO(data[len(XERIAL_HEADER) :]), []
    while size := stream.read(4):
        out.append(snappy.decompress(stream.read(int.from_bytes(size, "big"))))
    return b"".join(out)


# Each name's number in the batch attributes, and its compressor.
CODECS = {
    "none": (0, bytes),
    "gzip": (1, gzip.compress),
    "snappy": (2, snappy.compress),
    "xerial": (2, _xerial),
    "lz4": (3, lambda data: lz4.frame.compress(data, block_linked=False, store_size=False)),
    "zstd": (4, zstandard.compress),
}
DECOMPRESSORS = [
    ("none", bytes),
    ("gzip", gzip.decompress),
    ("snappy", _unsnappy),
    ("lz4", lz4.frame.decompress),
    ("zstd", lambda data: zstandard.ZstdDecompressor().stream_reader(data).read()),
]


@dataclass
class Record:
    value: bytes | None
    key: bytes | None = None
    time: int | None = None
    headers: list = field(default_factory=list)
    offset: int = -1


@dataclass
class Batch:
    base: int
    last: int
    max_time: int
    producer_id: int
    sequence: int
    codec: str
    position: int
    records: list = field(repr=False)
    raw: bytes = field(repr=False)


def varint(number):
    return encode_unsigned((number << 1) ^ (number >> 63))


def _read_varint(stream):
    number = read_unsigned(stream)
    return (number >> 1) ^ -(number & 1)


def _blob(data):
    return varint(-1) if data is None else varint(len(data)) + data


def _read_blob(stream):
    size = _read_varint(stream)
    return None if size < 0 else read_exactly(stream, size)


def batch(
    records, codec="none", *, producer=None, sequence=-1, flags=0, count=None, max_time=None, deltas=None,
    base=0, body=None,
):  # fmt: skip
    """Encodes one batch of records or plain values.

    The arguments from `flags` on override parts of the batch, to make invalid ones. The CRC is always
    correct.
    """
    records = [record if isinstance(record, Record) else Record(record) for record in records]
    now = now_ms()
    times = [now if record.time is None else record.time for record in records] or [now]
    encoded = []
    for record, time, delta in zip(records, times, deltas or range(len(records)), strict=False):
        raw = b"\0" + varint(time - times[0]) + varint(delta) + _blob(record.key) + _blob(record.value)
        raw += varint(len(record.headers)) + b"".join(_blob(k) + _blob(v) for k, v in record.headers)
        encoded.append(_blob(raw))
    code, compress = CODECS[codec]
    count = len(records) if count is None else count
    max_time = max(times) if max_time is None else max_time
    identity = (producer.producer_id, producer.producer_epoch) if producer else (-1, -1)
    checked = struct.pack(
        ">hiqqqhii", code | flags, count - 1, times[0], max_time, *identity, sequence, count
    )
    checked += body or compress(b"".join(encoded))
    return struct.pack(">qiibI", base, len(checked) + 9, -1, 2, crc32c.crc32c(checked)) + checked


def flip_a_bit(data):
    return data[:-3] + bytes([data[-3] ^ 1]) + data[-2:]


def batches(data):
    """The whole batches in a fetch response or segment file, CRC-checked; a cut last batch is dropped."""
    out, at = [], 0
    while at + HEADER_BYTES <= len(data):
        size = 12 + struct.unpack_from(">i", data, at + 8)[0]
        if size < HEADER_BYTES or at + size > len(data):
            break
        out.append(_parse(data[at : at + size], at))
        at += size
    return out


def intact_prefix(data):
    """The bytes before the first batch that is cut or fails its CRC."""
    at = 0
    while at + HEADER_BYTES <= len(data):
        length, _, _, crc = struct.unpack_from(">IibI", data, at + 8)
        end = at + 12 + length
        if not at + HEADER_BYTES <= end <= len(data) or crc != crc32c.crc32c(data[at + 21 : end]):
            break
        at = end
    return data[:at]


def values(data):
    return [record.value for each in batches(data) for record in each.records]


def _parse(raw, position):
    base, _, _, magic, crc = struct.unpack_from(">qiibI", raw)
    assert (magic, crc) == (2, crc32c.crc32c(raw[21:])), f"the batch at offset {base} is damaged"
    flags, last, first_time, max_time, producer_id, _, sequence, count = struct.unpack_from(
        ">hiqqqhii", raw, 21
    )
    codec, decompress = DECOMPRESSORS[flags & 7]
    body, records = io.BytesIO(decompress(raw[HEADER_BYTES:])), []
    for _ in range(count):
        stream = io.BytesIO(_read_blob(body)[1:])
        time, delta = first_time + _read_varint(stream), _read_varint(stream)
        key, value = _read_blob(stream), _read_blob(stream)
        headers = [(_read_blob(stream), _read_blob(stream)) for _ in range(_read_varint(stream))]
        records.append(
            Record(value, key, max_time if flags & LOG_APPEND_TIME else time, headers, base + delta)
        )
    return Batch(base, base + last, max_time, producer_id, sequence, codec, position, records, raw)
