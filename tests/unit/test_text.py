"""Every file that a person saves is decoded in one way."""

import io

import pytest

from roundsman.core.text import decode_stream, decode_text
from tests.support.screens import SCREENS

TEXT = "name = 'café ❯ 是'\n"


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_text_reads_the_same_with_or_without_a_byte_order_mark(encoding, mark):
    raw = (mark + TEXT).encode(encoding)
    assert decode_text(raw) == TEXT
    with decode_stream(io.BufferedReader(io.BytesIO(raw))) as stream:
        assert stream.read() == TEXT


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_unmarked_utf_16_with_two_spaces_or_lines_need_not_begin_with_ascii(encoding):
    screens = [text for text in SCREENS.values() if max(map(text.count, " \n")) > 1]
    assert [text for text in screens if decode_text(text.encode(encoding), "replace") != text] == []


@pytest.mark.parametrize("text", ["❯ a\n\0b\n", "❯ ab\n\0b\n", "a\n" + "\0" * 99 + "\nb\n" + "\0" * 99])
def test_zeros_in_utf_8_do_not_make_it_utf_16(text):
    assert decode_text(text.encode()) == text


def test_bad_bytes_are_refused_unless_the_caller_would_have_them_replaced():
    with pytest.raises(UnicodeDecodeError):
        decode_text(b"caf\xe9")
    assert decode_text(b"caf\xe9", "replace") == "caf\ufffd"
