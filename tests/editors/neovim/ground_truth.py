"""The texts that the fake engine completes in the Neovim tests."""

GROUND_TRUTH_TEXTS = [
    "total = price * count",
    "total = price + tax",
    "total = sum(prices)",
    "print(first, second)",
    "check(len(items), 3) or fail()",
    "greet('hello world')",
    "show('🎉你好', '世界é', name)",
    "def area(r):\n    square = r * r\n    return pi * square",
    "func main() {\n\tif ok {\n\t\trun()\n\t}\n}",
]


def type_and_wait_for_screen(editor, keys="itotal", screen="total = price * count"):
    editor.type_keys(keys)
    editor.wait_for_screen(screen)
