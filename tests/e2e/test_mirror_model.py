"""The mirror against a plain model of a drive, over seeded histories of edits, moves, slips and interruptions."""

import random
import threading
from contextlib import suppress
from itertools import count

import pytest

from shortlist.mirror.options import IngestOptions
from shortlist.mirror.remote import RemoteFiles
from shortlist.mirror.report import Report
from shortlist.mirror.run import ingest
from tests.support.drives import write_files, write_rules

FOLDERS = ("", "A", "A/in", "B", "C")
PEOPLE = ("nobody", "hr", "legal")
AUDIENCES = ((), ("hr",), ("legal",), ("hr", "legal"))
DAMAGE = "---\nprincipals: [hr\n---\nunreadable"


class KilledError(Exception):
    pass


def allowed(audience):
    return set(audience or PEOPLE)


class Model:
    """Each version of a file is one new word. `may_read` has those whom no finished run has denied a word."""

    def __init__(self, seed, folder, server, by_flags):
        self.chance, self.server, self.by_flags = random.Random(seed), server, by_flags
        self.root, self.name = folder / "share", server.collection(embedder="none")
        self.words = (f"word{number}x" for number in count())
        self.files, self.rules, self.told = {}, {"": (), "A": ("hr",)}, {}
        self.may_read = {}
        for name in FOLDERS:
            (self.root / name).mkdir(parents=True, exist_ok=True)
            self.create(name)

    def readers(self, path):
        """By the rules that the command has been given, and what the file says of itself."""
        folder = max((it for it in self.told if f"/{path}".startswith(f"/{it}/".replace("//", "/"))), key=len)
        rule, (_, own) = allowed(self.told[folder]), self.files[path]
        return rule if not own else set(own) if self.by_flags or set(own) <= rule else set()

    def new_path(self, folder=None, name=None):
        folder = self.chance.choice(FOLDERS) if folder is None else folder
        return f"{folder}/{name or next(self.words) + self.chance.choice(['.md', '.md', '.csv'])}".lstrip("/")

    def create(self, folder=None):
        self.write(self.new_path(folder))

    def write(self, path):
        word, own = next(self.words), self.chance.choice([(), (), (), ("hr",)])
        page = f"---\nprincipals: {list(own)}\n---\n{word}" if own else word
        write_files(self.root, {path: page if path.endswith(".md") else f"text,principals\n{word},{';'.join(own)}\n"})
        self.files[path] = (word, own)

    def change(self):
        path = self.chance.choice(sorted(self.files))
        action = self.chance.choice(["create", "edit", "move", "move", "delete", "link", "damage", "rule"])
        if action == "create" or len(self.files) < 4:
            self.create()
        elif action == "edit":
            self.write(path)
        elif action == "move":
            target = self.new_path(
                name=self.chance.choice([path.rpartition("/")[2], next(self.words) + path[path.index(".") :]])
            )
            (self.root / path).rename(self.root / target)
            self.files[target] = self.files.pop(path)
        elif action == "delete":
            (self.root / path).unlink()
            del self.files[path]
        elif action == "link":
            (self.root / self.new_path("", next(self.words) + path[path.index(".") :])).symlink_to(self.root / path)
        elif action == "damage":
            write_files(self.root, {path: DAMAGE})
            self.files[path] = (None, ())
        else:
            self.rules[self.chance.choice(FOLDERS[1:])] = self.chance.choice(AUDIENCES)

    def run(self, *, forgets=False, **options):
        report = Report(say=lambda _: None)
        if not (self.by_flags or forgets):
            options["access"] = write_rules(
                self.root.with_name("rules.toml"), {f"{it}/": list(who) or "public" for it, who in self.rules.items()}
            )
        ingest(self.server.client, [self.root], IngestOptions(self.name, **options), report)
        return report

    def state_rules_by_flags(self):
        for folder in sorted(self.rules, key=len, reverse=True):
            if self.told.get(folder) != (who := self.rules[folder]):
                self.told[folder] = who
                self.grant()
                options = IngestOptions(
                    self.name, principals=who, public=not who, lift_restrictions=True, prune=True, force=True
                )
                ingest(self.server.client, [self.root / folder], options, Report(say=lambda _: None))

    def grant(self):
        """From the start of a run, what the drive and its rules allow may be readable."""
        for path, (word, _) in self.files.items():
            if word and any(f"/{path}".startswith(f"/{it}/".replace("//", "/")) for it in self.told):
                self.may_read.setdefault(word, set()).update(self.readers(path))

    def deny(self):
        """From the end of a run that prunes, nothing else is. A damaged file's last text may stay, within its rule."""
        present = {word: self.readers(path) for path, (word, _) in self.files.items() if word}
        stays = {
            each.text: each.origin.removeprefix("share/")
            for each in self.server.documents(self.name, principals=PEOPLE)
        }
        for word, readers in self.may_read.items():
            is_last_text = self.files.get(stays.get(word), (word,))[0] is None
            by_rule = set(PEOPLE) if self.by_flags or not is_last_text else self.readers(stays[word])
            readers &= present.get(word, by_rule if is_last_text else set())

    def check(self):
        for person in PEOPLE:
            for word in self.server.texts(self.name, person):
                assert person in self.may_read.get(word, ()), (word, self.files, self.told)


def dying_after(calls, patch):
    """The command is cut off after so many writes. Returns a function that waits for those under way."""
    left, under_way = iter(range(calls)), threading.Semaphore(1_000)

    def cut_off(write):
        def counted(*arguments, **keywords):
            with under_way:
                if next(left, None) is None:
                    raise KilledError
                return write(*arguments, **keywords)

        return counted

    for name in ("save", "put", "update", "delete"):
        patch.setattr(RemoteFiles, name, cut_off(getattr(RemoteFiles, name)))
    return lambda: [under_way.acquire() for _ in range(1_000)] and under_way.release(1_000)


@pytest.mark.parametrize("by_flags", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_nobody_reads_what_the_drive_denies_them_and_a_clean_run_leaves_exactly_the_drive(
    server, tmp_path, monkeypatch, seed, by_flags
):
    model = Model(seed, tmp_path, server, by_flags)
    for turn in range(8):
        for _ in range(model.chance.randrange(1, 4)):
            model.change()
        kind = model.chance.choice(["whole", "whole", "forgets", "keeps", "killed"]) if turn else "whole"
        if by_flags:
            model.state_rules_by_flags()
        elif kind != "forgets":
            model.told = dict(model.rules)
        model.grant()
        if kind == "killed":
            # The rules are saved by the second write, ahead of any file.
            with monkeypatch.context() as patch, suppress(KilledError):
                settle = dying_after(model.chance.randrange(2, 7), patch)
                model.run(prune=True, force=True)
            settle()
        else:
            model.run(forgets=kind == "forgets", prune=kind != "keeps", force=True)
        if kind in ("whole", "forgets"):
            model.deny()
        model.check()

    for path in [path for path in model.files if not (model.files[path][0] and model.readers(path))]:
        (model.root / path).unlink()
        del model.files[path]
    model.rules = dict(model.told)
    assert not model.run(prune=True, force=True, lift_restrictions=True).problems
    for person in PEOPLE:
        expected = [(f"share/{path}", word) for path, (word, _) in model.files.items() if person in model.readers(path)]
        assert sorted((it.source, it.text) for it in server.documents(model.name, principals=[person])) == sorted(
            expected
        )
    assert server.paths(model.name, all=True) == sorted(f"share/{path}" for path in model.files)
    assert set(model.run().outcomes.values()) == {"unchanged"}
