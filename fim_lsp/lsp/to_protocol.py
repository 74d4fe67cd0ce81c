"""Converts inline completions and next-edit suggestions to LSP types."""

from typing import Any

import attrs
from lsprotocol import types
from lsprotocol.converters import get_converter

from fim_lsp.completion.postprocess.replace_range import InlineCompletion
from fim_lsp.document.positions import Position, Range
from fim_lsp.document.text_document import TextDocument
from fim_lsp.next_edit.edit_suggestion import EditSuggestion


def to_lsp_position(position: Position) -> types.Position:
    return types.Position(position.line, position.character)


def to_lsp_range(text_range: Range) -> types.Range:
    return types.Range(to_lsp_position(text_range.start), to_lsp_position(text_range.end))


def to_inline_completion_item(
    document: TextDocument,
    cursor: types.Position,
    completion: InlineCompletion,
    selected_item: types.SelectedCompletionInfo | None,
) -> dict[str, Any]:
    """Return plain JSON, because `types.InlineCompletionItem` has no `data` field."""
    selected_text = selected_item.text if selected_item else ""
    insert_position = selected_item.range.end if selected_item else cursor
    replace_range = to_lsp_range(
        document.get_range_around(insert_position, completion.replaced_prefix_length, completion.replaced_suffix_length)
    )
    if selected_item:
        replace_range = types.Range(selected_item.range.start, replace_range.end)
    return {
        "insertText": selected_text + completion.text,
        "range": attrs.asdict(replace_range),
        "data": {"replacedAt": [len(selected_text) + offset for offset in completion.replaced_suffix_offsets]},
    }


def to_completion_item(
    document: TextDocument, cursor: types.Position, completion: InlineCompletion
) -> types.CompletionItem:
    """Return a menu item. Its text starts with the word before `cursor`, because editors filter by that word."""
    word_prefix = document.get_word_prefix(cursor)
    replace_range = to_lsp_range(
        document.get_range_around(
            cursor, completion.replaced_prefix_length + len(word_prefix), completion.replaced_suffix_length
        )
    )
    text = word_prefix + completion.text
    return types.CompletionItem(
        label=text.strip().partition("\n")[0],
        kind=types.CompletionItemKind.Text,
        detail="fim-lsp",
        filter_text=text,
        insert_text_mode=types.InsertTextMode.AsIs,
        text_edit=types.TextEdit(replace_range, text.replace("\n", document.line_ending)),
    )


def to_text_edits(document: TextDocument, suggestion: EditSuggestion) -> list[types.TextEdit]:
    edits = []
    for start, end, text in suggestion.compute_replacements():
        edit_range = to_lsp_range(Range(document.get_position(*start), document.get_position(*end)))
        edits.append(types.TextEdit(edit_range, text.replace("\n", document.line_ending)))
    return edits


def to_text_edits_json(file_text: str, suggestions: list[EditSuggestion]) -> Any:
    """Return the edits of `suggestions` as JSON, with UTF-16 positions in `file_text`."""
    # Editors do not count the BOM in positions.
    document = TextDocument(file_text.removeprefix("\ufeff"), "utf-16")
    edits = [edit for suggestion in suggestions for edit in to_text_edits(document, suggestion)]
    return get_converter().unstructure(edits)


def apply_edit_suggestion(file_text: str, suggestion: EditSuggestion) -> str:
    """Return `file_text` with `suggestion` applied as an editor would apply it."""
    document = TextDocument(file_text, "utf-32")
    for edit in reversed(to_text_edits(document, suggestion)):
        document.apply_edit(edit.range, edit.new_text)
    return document.text
