"""Every file that a person saves is decoded in one way."""

import io

import pytest

from roundsman.core.text import decode_stream, decode_text

TEXT = "name = 'café ❯ 是'\n"


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_text_reads_the_same_with_or_without_a_byte_order_mark(encoding, mark):
    raw = (mark + TEXT).encode(encoding)
    assert decode_text(raw) == TEXT
    with decode_stream(io.BufferedReader(io.BytesIO(raw))) as stream:
        assert stream.read() == TEXT


def test_bad_bytes_are_refused_unless_the_caller_would_have_them_replaced():
    with pytest.raises(UnicodeDecodeError):
        decode_text(b"caf\xe9")
    assert decode_text(b"caf\xe9", "replace") == "caf\ufffd"
