import gzip
import random

import pytest

from causalsweep.core.errors import InputError
from causalsweep.core.files import MEGABYTE, open_text, read_text

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]
WORDS = ["a", "rain", "Größe", "été", "€", "–", "“q”", "0.5", '<?xml encoding="windows-1252"?>']


def streamed(path):
    with open_text(path) as text:
        return text.read()


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_short_files_of_signs_come_back_as_written(tmp_path, encoding):
    rng, path = random.Random(0), tmp_path / "file"
    for size in [0, 1, 2, 4, 30] * 8:
        text = "".join(word + rng.choice(",\n ") for word in rng.choices(WORDS, k=size))
        data = text.replace("\n", "\r\n").encode(encoding)
        path.write_bytes(gzip.compress(data) if size == 4 else data)
        assert read_text(path, max_bytes=MEGABYTE) == streamed(path) == text


def test_signs_in_utf_8_are_not_taken_for_another_encoding(tmp_path):
    (tmp_path / "file").write_text("a → b\n", "utf-8")
    assert read_text(tmp_path / "file", max_bytes=MEGABYTE) == "a → b\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_character_may_lie_across_the_end_of_the_first_megabyte(tmp_path, encoding):
    text = "start" + "a" * (encoding == "utf-16") + "😀" * (MEGABYTE // 4)
    (tmp_path / "file").write_text(text, encoding)
    assert streamed(tmp_path / "file") == text


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a" * MEGABYTE + b"\xe9 ", "not UTF-8"),
        (gzip.compress(b"a" * 100)[:-9], "gzip data is damaged"),
        (b"\x81\x8d\x90", "not a text file"),
    ],
    ids=["late byte", "cut", "binary"],
)
def test_a_stream_that_cannot_be_read_names_its_file(tmp_path, data, message):
    (tmp_path / "broken").write_bytes(data)
    with pytest.raises(InputError, match=f"broken: .*{message}"):
        streamed(tmp_path / "broken")
