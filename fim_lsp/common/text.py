"""Text normalization."""

import unicodedata


def normalize_text(text: str) -> str:
    """Return `text` with LF line endings, no BOM and no lone surrogates, in Unicode normalization form NFC."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if text.isascii():
        return text
    # JSON can contain a lone surrogate, which UTF-8 cannot encode.
    valid_text = text.removeprefix("\ufeff").encode(errors="replace").decode()
    return unicodedata.normalize("NFC", valid_text)
