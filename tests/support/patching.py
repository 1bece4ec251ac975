def patched(text, patch):
    """The text with a remedy's patch applied, which must fit to the character."""
    lines = text.splitlines(keepends=True)
    start = sum(map(len, lines[: patch["line"] - 1])) + patch["column"] - 1
    assert text.startswith(patch["old"], start)
    return text[:start] + patch["new"] + text[start + len(patch["old"]) :]
