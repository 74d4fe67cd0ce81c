"""Resolves the occurrences of a name to their bindings, by lexical scope."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto
from operator import attrgetter

from tree_sitter import Node


class Role(Enum):
    REFERENCE = auto()
    DECLARATION = auto()
    PARAMETER = auto()
    IMPORT = auto()
    # Python's `global` and `nonlocal`.
    GLOBAL = auto()
    NONLOCAL = auto()


@dataclass(frozen=True)
class Scope:
    node: Node
    parent: "Scope | None" = field(default=None, compare=False, repr=False)
    is_function: bool = field(default=False, compare=False)
    is_class: bool = field(default=False, compare=False)
    is_visible_to_children: bool = field(default=True, compare=False)


@dataclass(frozen=True)
class Binding:
    scope: Scope
    # Distinguishes the declarations that shadow each other in one scope.
    index: int = 0


@dataclass(frozen=True, eq=False)
class Occurrence:
    """A name that is a variable, as opposed to a member, a key or literal text."""

    node: Node
    start_byte: int
    scope: Scope
    role: Role = Role.REFERENCE
    # For a declaration: its binding, and the byte offset from which that is visible.
    binding: Binding | None = None
    visible_from: int = 0
    # The text that replaces it in a rename. A shorthand property must keep its key.
    template: str = "{new}"


def resolve_bindings(occurrences: list[Occurrence]) -> dict[Occurrence, Binding | None]:
    """The binding of each occurrence if all had the same name, or None if the file declares none for it."""
    redirects = {
        occurrence.scope: occurrence.role
        for occurrence in occurrences
        if occurrence.role in (Role.GLOBAL, Role.NONLOCAL)
    }
    declarations: defaultdict[Scope, list[Occurrence]] = defaultdict(list)
    for occurrence in sorted(occurrences, key=attrgetter("visible_from")):
        if occurrence.binding:
            declarations[occurrence.binding.scope].append(occurrence)

    def resolve_binding(occurrence: Occurrence) -> Binding | None:
        if occurrence.binding and occurrence.binding.scope not in redirects:
            return occurrence.binding
        scope: Scope | None = occurrence.scope
        is_global = False
        while scope:
            is_global = is_global or redirects.get(scope) is Role.GLOBAL
            is_skipped = scope.parent and (is_global or scope in redirects)
            if not is_skipped and (scope.is_visible_to_children or scope is occurrence.scope):
                candidates = declarations.get(scope, [])
                visible_count = bisect_right(candidates, occurrence.start_byte, key=attrgetter("visible_from"))
                if visible_count:
                    return candidates[visible_count - 1].binding
            scope = scope.parent
        return None

    return {occurrence: resolve_binding(occurrence) for occurrence in occurrences}
