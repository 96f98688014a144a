"""What the remembered folders say of each path. The longest path that says anything wins."""

import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import quote

from pathspec import GitIgnoreSpec

from shortlist.mirror.paths import name_of, upwards
from shortlist.v1.file_pb2 import Folder, Readers, ReadOptions
from shortlist.values.errors import InvalidArgumentError, quoted
from shortlist.values.files import principals_of

_DEFAULT_OPTIONS = ReadOptions()


class Rules:
    def __init__(self, folders: Mapping[str, Folder]) -> None:
        self.folders = folders
        try:
            self._excluded = {
                path: GitIgnoreSpec.from_lines(it.excluded) for path, it in folders.items() if it.excluded
            }
        except ValueError as error:
            raise InvalidArgumentError(str(error), field="--exclude") from None

    def readers(self, path: str) -> Readers | None:
        return next((it.readers for it in self._over(path) if it.HasField("readers")), None)

    def options(self, path: str) -> ReadOptions:
        return next((it.options for it in self._over(path) if it.HasField("options")), _DEFAULT_OPTIONS)

    def url(self, path: str) -> str:
        for folder in self._over(path):
            if folder.HasField("base_url"):
                relative = path[len(folder.path) + 1 :] or path.rpartition("/")[2]
                return folder.base_url and f"{folder.base_url.rstrip('/')}/{quote(relative)}"
        return ""

    def exclusions(self, path: str) -> list[tuple[str, GitIgnoreSpec]]:
        """Those of this path itself."""
        return [(path, self._excluded[path])] if path in self._excluded else []

    def _over(self, path: str) -> Iterator[Folder]:
        return (self.folders[above] for above in upwards(path) if above in self.folders)


def read_rules(file: Path) -> dict[str, Readers]:
    """By their paths within the folder, where "" is the folder itself."""
    try:
        entries = tomllib.loads(file.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InvalidArgumentError(f"{file} is not TOML in UTF-8: {error}", field="--access") from None
    rules: dict[str, Readers] = {}
    for written, value in entries.items():
        is_list = isinstance(value, list) and value and all(isinstance(name, str) and name.strip() for name in value)
        if value == ["public"] or (value != "public" and not is_list):
            example = 'as in "HR/" = ["hr"], with the path in quotes'
            raise InvalidArgumentError(
                f'{quoted(written)} must be "public", with no brackets, or a list of names, {example}', field="--access"
            )
        path = "/".join(part for part in name_of(written).split("/") if part not in ("", "."))
        if path in rules or ".." in path.split("/"):
            raise InvalidArgumentError(
                f"{quoted(written)} has two rules, or is not within the folder", field="--access"
            )
        rules[path] = Readers(principals=principals_of(map(str.strip, value)) if is_list else ())
    if not rules:
        raise InvalidArgumentError(f"{file} has no rule", field="--access")
    return rules
