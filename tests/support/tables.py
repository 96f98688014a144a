def print_table(rows):
    """Dicts with the same keys, as Markdown."""

    def cell(value):
        return (
            f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"
            if isinstance(value, float)
            else str(value)
        )

    lines = [list(rows[0]), *([cell(value) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        print("|", " | ".join(map(str.ljust, line, widths, strict=True)), "|")
    print(flush=True)
