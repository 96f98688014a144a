"""Ways in which files get damaged."""


def zero_the_middle(file):
    content = file.read_bytes()
    third = len(content) // 3
    file.write_bytes(content[:third] + bytes(third) + content[2 * third :])


DAMAGES = {
    "zeroed": zero_the_middle,
    "emptied": lambda file: file.write_bytes(b""),
    "missing": lambda file: file.unlink(),
}
