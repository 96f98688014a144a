"""Two real manuals in English and Chinese, and model-labelled questions about them.

The data folder must hold a clone of each under its name. docs/quality.md gives the commits that were labelled.
"""

import json
import shutil
import zlib
from pathlib import Path

_PAGES = {"fastapi": "docs/{}/docs", "apisix": "docs/{}/latest"}
_LEFT_OUT = ("release-notes.md", "CHANGELOG.md")
_LANGUAGES = (("en", "zh"), ("en",), ("zh",))


def assemble(data, name, target):
    """A third of the translated pages stay in both languages, a third in English and a third in Chinese.

    That is how a company's documents are, and it makes some answers lie only in the other language.
    """
    folders = {language: data / name / _PAGES[name].format(language) for language in ("en", "zh")}
    pages = {page.relative_to(folder) for folder in folders.values() for page in folder.rglob("*.md")}
    for page in pages - set(map(Path, _LEFT_OUT)):
        written_in = [language for language, folder in folders.items() if (folder / page).exists()]
        for language in _LANGUAGES[zlib.crc32(bytes(page)) % 3] if len(written_in) == 2 else written_in:
            (target / language / page).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(folders[language] / page, target / language / page)
    return target


def labelled(name):
    lines = Path(__file__).with_name("questions").joinpath(f"{name}.jsonl").read_bytes().splitlines()
    return list(map(json.loads, lines))
