"""A stored reply, and the key that it is stored under."""

import hashlib
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import orjson
import zstandard

from causalsweep.providers.types import Completion, Json, Usage

KEY_VERSION = 1
_PROMPT_FIELDS = ("messages", "input", "system", "instructions", "tools")
# What most records say, so that none need store it. Stored records can't be read if this changes.
_DICTIONARY = (
    b'"reasoning_tokens":null,"cached_input_tokens":null,"cache_write_tokens":null},"served_model":'
    b'},"finish_reason":"stop"}},"effort":{"attempts":1,"throttled":0,"latency_s":'
    b'"cache_creation_input_tokens":0,"cache_read_input_tokens":0,"service_tier":"standard"},'
    b'"stop_reason":"end_turn","input_tokens_details":{"output_tokens_details":{"status":"completed'
    b'"max_completion_tokens":"max_output_tokens":"reasoning_effort":"system_fingerprint":"'
    b'{"messages":[{"role":"system","content":"{"messages":[{"role":"user","content":"'
    b'{"request":{"model":"","max_tokens":,"temperature":0.0},"completion":{"text":"\\nAnswer: '
    b'","finish":"ok","usage":{"input_tokens":,"output_tokens":,"reasoning_tokens":0,'
    b'"cached_input_tokens":0,"cache_write_tokens":0},"served_model":"","reasoning":null,'
    b'"logprobs":null,"cost_usd":null,"raw":{"usage":{"prompt_tokens":,"completion_tokens":,'
    b'"total_tokens":,"prompt_tokens_details":{"cached_tokens":0,"cache_write_tokens":0},'
    b'"completion_tokens_details":{"reasoning_tokens":0}},"finish_reason":"stop"}},'
    b'"effort":{"attempts":1,"throttled":0,"latency_s":0.0,"first_token_s":null,"wait_s":0.0,'
    b'"backoff_s":0.0,"batch":false,"in_flight":,"client_lag_s":0.0}}'
)


def cache_key(endpoint: str, request: Json, repeat: int, sample: int | str) -> bytes:
    """Changing what this returns makes every user pay again."""
    content = [KEY_VERSION, endpoint, request, repeat, sample]
    return hashlib.sha256(orjson.dumps(content, option=orjson.OPT_SORT_KEYS)).digest()


@dataclass  # orjson is slow on slots
class Effort:
    """What it took to get a reply. Latency is that of the attempt that succeeded."""

    attempts: int = 0
    throttled: int = 0
    latency_s: float | None = None
    first_token_s: float | None = None
    wait_s: float = 0.0
    backoff_s: float = 0.0
    batch: bool = False
    in_flight: int | None = None
    """This process's calls to the model when the attempt was sent, with itself."""
    client_lag_s: float | None = None
    """How far our event loop was behind when the reply came."""


class StoredReply(NamedTuple):
    """Its first six fields are a `CacheRow`'s, and all are an export's, in the same order."""

    key: bytes
    endpoint: str
    model: str
    invocation: str
    """The id of the `run` command that paid for it."""
    finished_at: float
    cost_usd: float | None
    request: Json
    completion: Completion
    effort: Effort

    def is_asked_again_by(self, invocation: str) -> bool:
        """A refusal that came as an error holds only for the invocation that met it."""
        return self.invocation != invocation and self.completion.is_provisional


class CacheRow(NamedTuple):
    key: bytes
    endpoint: str
    model: str
    buyer: str
    finished_at: float
    cost_usd: float | None
    record: bytes
    """The request, completion and effort as compressed JSON."""
    prompt: bytes | None
    """The request's fields that `record` leaves out, since other calls are likely to share them."""


class Codec(threading.local):
    """zstd with a checksum, given sample text that most of what it compresses is like."""

    def __init__(self, sample: bytes) -> None:
        known = zstandard.ZstdCompressionDict(sample, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
        self.compress = zstandard.ZstdCompressor(1, known, write_checksum=True).compress
        self.decompress = zstandard.ZstdDecompressor(known).decompress


_codec = Codec(_DICTIONARY)


def compressed(content: object) -> bytes:
    return _codec.compress(orjson.dumps(content))


@lru_cache(maxsize=256)  # every model is asked the same
def _compressed_prompt(prompt: bytes) -> bytes:
    return _codec.compress(prompt)


def decompressed(blob: bytes) -> Json:
    content: Json = orjson.loads(_codec.decompress(blob))
    return content


def pack(reply: StoredReply) -> CacheRow:
    request = dict(reply.request)
    prompt = {name: request.pop(name) for name in _PROMPT_FIELDS if name in request}
    content = {"request": request, "completion": reply.completion, "effort": reply.effort}
    return CacheRow(*reply[:6], compressed(content), _compressed_prompt(orjson.dumps(prompt)))


def is_provisional(record: bytes) -> bool:
    """Whether a row's record holds a refusal that came as an error."""
    with suppress(zstandard.ZstdError):
        return _completion(decompressed(record)).is_provisional
    return False


def _completion(record: Json) -> Completion:
    completion = record["completion"]
    completion["usage"] = Usage(**completion["usage"])
    return Completion(**completion)


def unpack(row: CacheRow) -> StoredReply:
    record = decompressed(row.record)
    request = record["request"] | (decompressed(row.prompt) if row.prompt is not None else {})
    return StoredReply(*row[:6], request, _completion(record), Effort(**record["effort"]))
