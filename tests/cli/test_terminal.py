import io
import os
import sys
from pathlib import Path

import pytest
from rich.console import Console

import causalsweep as cs
from causalsweep.cli.terminal import laid_out, print_json, print_table, say

HEADER = ["model", "strategy", "n", "precision", "F1", "p holm"]
ROW = ["meta-llama/Llama-3.3-70B-Instruct", "parents_of_treatment", "1,800", "0.78"]
ROW += ["0.73 [0.50, 0.88]", "0.756"]
PRINTERS = [
    lambda: say("a line"),
    lambda: print_json({}),
    lambda: print_table("title", HEADER, [ROW]),
]


def shown(width):
    console = Console(file=io.StringIO(), width=width)
    console.print(laid_out(HEADER, [ROW], width))
    return console.file.getvalue()


def test_no_width_breaks_a_number():
    for width in range(30, 110):
        words = shown(width).replace(";", " ").split()
        assert {"1,800", "0.78", "0.73", "[0.50,", "0.88]", "0.756"} <= set(words), width


def test_a_long_label_folds_before_anything_else():
    assert " ".join(ROW[1:]) in " ".join(shown(88).splitlines()[-2].split())


def test_a_table_that_cannot_fit_names_each_value():
    assert "p holm: 0.756" in " ".join(shown(40).split())


@pytest.mark.parametrize("printer", PRINTERS)
def test_a_reader_that_has_left_is_no_failure(printer, monkeypatch):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w", encoding="utf-8") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        printer()
        printer()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("printer", PRINTERS)
def test_output_to_a_full_disk_is_reported_in_words(printer, monkeypatch):
    with Path("/dev/full").open("w", encoding="utf-8") as full:
        monkeypatch.setattr(sys, "stdout", full)
        with pytest.raises(cs.InputError, match="output can't be written"):
            printer()
