"""Property test of renames. The expected result comes from the generator's record of each name's binding."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fakes.rewriting_engine import RewritingEngine, apply_suggestions, get_edit_suggestions

NAMES = st.sampled_from(["s", "d", "größe"])
# `@` is a variable, and `~` is the same word as literal text, a member or a key.
LANGUAGES = {
    "a.py": ("def outer(@):", "def inner(@):", "", ['g(@, r"\\~+")', 'g(f"~ {@} %~")', "g(o.~, ~=@)  # ~"]),
    "a.ts": ("function outer(@) {", "g((@) => {", "})", ["g(`~=${@}`, /\\~/);", "g({ ~: @ }, o.~, '~');"]),
    "a.go": ("func outer(@ int) {", "g(func(@ int) {", "})", ['g("%~\\n", @)', "g(T{~: @}, o.~, `~`)"]),
    "a.rs": ("fn outer(@: u8) {", "g(|@| {", "});", ['println!("~ {@} {{~}}");', 'g(T { ~: @ }, o.~, "{~}");']),
    "A.java": ("void outer(int @) {", "g(new T() { void h(int @) {", "}});", ['g("%~", @);', "this.~ = ~(@);"]),
}


@st.composite
def generate_programs(draw):
    """The path, and lines as (template, name, whether `@` refers to the outer function's parameter)."""
    path = draw(st.sampled_from(sorted(LANGUAGES)))
    parameter = draw(NAMES)
    outer_header, inner_header, block_end, statements = LANGUAGES[path]
    lines = [(outer_header, parameter, True)]

    def add_block(depth, is_shadowed):
        for _ in range(draw(st.integers(1, 4))):
            name = draw(NAMES)
            indentation = "\t" * depth
            if depth < 4 and draw(st.booleans()):
                lines.append((indentation + inner_header, name, False))
                add_block(depth + 1, is_shadowed or name == parameter)
                lines.append((indentation + block_end, name, False))
            else:
                is_reference = name == parameter and not is_shadowed
                lines.append((indentation + draw(st.sampled_from(statements)), name, is_reference))

    add_block(1, is_shadowed=False)
    return path, [*lines, (block_end[:1], parameter, False)]


def render_program(lines, renamed_line_count):
    return "".join(
        template.replace("@", "renamed" if is_target and row < renamed_line_count else name).replace("~", name) + "\n"
        for row, (template, name, is_target) in enumerate(lines)
    )


@settings(max_examples=200, deadline=None)
@given(generate_programs())
def test_rename_changes_all_references_and_no_string_or_other_binding(program):
    path, lines = program
    old_text = render_program(lines, 0)
    new_text = render_program(lines, 1)
    suggestions = get_edit_suggestions(old_text, new_text, RewritingEngine({rf"\b{lines[0][1]}\b": "renamed"}), path)
    assert apply_suggestions(new_text, suggestions) == render_program(lines, len(lines))
