"""Text from a log or a pod must stay text in a terminal, an Event or the journal."""


def printable(text: str, limit: int = 512) -> str:
    """One line of at most `limit` characters, with control characters spelled out."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[: limit + 1])
    return text if len(text) <= limit else text[: limit - 3] + "..."
