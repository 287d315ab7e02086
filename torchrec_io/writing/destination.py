"""Where a writer's shards go: what may be replaced, and when the new files get their names."""

from __future__ import annotations

import contextlib
import errno
import functools
import json
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..errors import RecordError
from ..formats import mxnet
from ..formats.container import Container
from ..records.class_names import CLASSES_FILE, merged_classes, read_classes
from ..records.index.catalog import Catalog
from ..records.side_files import shards_among
from ..records.whole_sets import SPLIT_FOLDER
from ..storage.cache import PRIVATE
from ..storage.files import display_name, find_file, is_url
from ..storage.journals import Journal
from .publishing import FOLD, Publication, WorkFolder
from .shard_file import ShardFile, mxnet_index_path, side_files
from .shard_names import ShardNames
from .team import Team

_MXNET_INDEX = ".idx"


class WriterSettings(NamedTuple):
    pattern: str
    container: Container
    compression: str | None
    catalog: Catalog
    overwrite: bool


class StagedShard(NamedTuple):
    fold: int
    part: int  # of the input; it orders the shards of several ranks
    label: str


def _exists(path: str, advice: str) -> FileExistsError:
    return FileExistsError(errno.EEXIST, f"{display_name(path)} exists. {advice}")


class Destination:
    """Shards are staged until `publish`. Unless `whole`, those that replace nothing get their names at once."""

    def __init__(
        self, settings: WriterSettings, *, whole: bool = False, folds: int | None = None, team: Team | None = None
    ) -> None:
        pattern, self._settings = settings.pattern, settings
        patterns = [pattern] if folds is None else [pattern.replace(FOLD, str(fold)) for fold in range(folds)]
        self._names = list(map(ShardNames, patterns))
        self._work = WorkFolder(pattern, settings.catalog.storage_options)
        self._store = self._work.store
        self._stages = whole or settings.overwrite or self._names[0].has_total
        self._token, self._rank = (team.token, team.rank) if team else (os.urandom(8).hex(), 0)
        self._is_shared = team is not None  # then the team clears up, once its ranks have stopped
        self._files: dict[str, ShardFile] = {}  # by label
        self._classes: list[str] = []
        self.staged: list[StagedShard] = []
        self.paths: list[str] = []
        self._publication = None if self._rank else Publication(self._work, self._token, settings.catalog.folder)
        if self._publication:
            self._refuse_existing()  # before the claim too, which could stop a writer on another machine
            try:
                self._publication.claim()
                self._refuse_existing()
            except BaseException:
                self.release()
                raise

    @property
    def is_empty(self) -> bool:
        return not self._files

    def old_shards(self) -> list[str]:
        return [path for names in self._names for path in names.existing(self._store).own]

    def refuse_to_replace(self, sources: Iterable[str]) -> None:
        targets = set(map(os.path.realpath, self.old_shards()))
        for source in sources:
            if os.path.realpath(source) in targets:
                raise RecordError(f"{display_name(source)} is both the source and the output. Write to another name.")

    def classes_beside(self) -> list[str]:
        return max((read_classes(self._store, names.beside(CLASSES_FILE)) for names in self._names), key=len)

    def training_classes(self) -> list[str]:
        """Where each split has a folder of its own."""
        parent, name = os.path.split(self._work.root)
        is_another_split = SPLIT_FOLDER.fullmatch(name) and name != "train"
        return read_classes(self._store, os.path.join(parent, "train", CLASSES_FILE)) if is_another_split else []

    def may_replace_classes(self) -> bool:
        """Only if no shard that stays may rest on them."""
        folders = {os.path.dirname(names.pattern) or "." for names in self._names}
        there = [file for folder in folders if self._store.names(folder) for file in self._store.list(folder)]
        others = {os.path.basename(file.path) for file in shards_among(self._store, there)}
        return self._settings.overwrite and others <= set(map(os.path.basename, self.old_shards()))

    def add_classes(self, classes: list[str]) -> None:
        self._classes = classes
        self._class_files()

    def _class_files(self) -> dict[str, bytes]:
        """Those that must be written. Asked again at the end, since another split may have come in between."""
        files = {}
        for path in {names.beside(CLASSES_FILE) for names in self._names} if self._classes else ():
            theirs = read_classes(self._store, path)
            is_another_programs = not theirs and find_file(self._store, path)
            merged = None if is_another_programs else merged_classes(self._classes, theirs)
            if merged is None and not self.may_replace_classes():
                advice = "It numbers other classes, and shards beside it may rest on that. Write to another folder"
                raise _exists(path, advice)
            if merged != theirs:
                files[path] = (json.dumps(merged or self._classes, indent=0) + "\n").encode()
        return files

    def new_shard(self, fold: int, part: int) -> ShardFile:
        if self._publication:
            self._publication.check_claim()
        settings, label = self._settings, f"shard-{self._rank}-{len(self._files)}"
        name = self._names[fold].pattern if self._stages else self._names[0].path(len(self.paths), 0)
        staged = self._work.path(self._token, label)
        mode = PRIVATE if is_url(staged) or self._old_permissions else 0o666
        self._files[label] = ShardFile(staged, name, mode, settings.container, settings.compression, settings.catalog)
        if self._stages:
            self.staged.append(StagedShard(fold, part, label))
        return self._files[label]

    def finish_shard(self, shard: ShardFile) -> None:
        if self._publication and not self._stages:
            self._publication.check_claim()
        mxnet_index = shard.finish()
        if self._stages:
            if is_url(shard.staged):
                self._store.publish(str(shard.local), shard.staged, overwrite=True)
            if mxnet_index is not None:
                self._store.create(shard.staged + _MXNET_INDEX, mxnet_index)
            return
        path = self._names[0].path(len(self.paths), 0)
        if self._names[0].is_numbered and not self.paths:
            first_shard = Journal(self._work.relative(self._settings.pattern), {}, [os.path.basename(path)])
            self._store.create(self._work.unfinished_mark, first_shard.to_bytes())
        self._store.publish(str(shard.local), path, overwrite=False)
        self.paths.append(path)
        if mxnet_index is not None:
            self._store.create(mxnet_index_path(path), mxnet_index)
        shard.keep_index(find_file(self._store, path))

    def publish(self, shards: Sequence[StagedShard]) -> dict[str, str]:
        """Puts all ranks' shards in place. Returns their paths by label, in order."""
        assert self._publication
        if not self._stages:
            if self._names[0].needs_count(len(self.paths)):
                self._store.create(self._names[0].count_path, b"%d\n" % len(self.paths))
            self._store.remove(self._work.unfinished_mark)
            return {}
        self._refuse_existing()
        paths: dict[str, str] = {}
        removals: list[str] = []
        small_files = self._class_files()
        for fold, names in enumerate(self._names):
            labels = [shard.label for shard in sorted(shards, key=lambda shard: shard.part) if shard.fold == fold]
            new = [names.path(number, len(labels)) for number in range(len(labels))]
            paths.update(zip(labels, new, strict=True))
            removals += self._outdated(names, new)
            if names.needs_count(len(new)):
                small_files[names.count_path] = b"%d\n" % len(new)
        moves = {path: self._work.path(self._token, label) for label, path in paths.items()}
        if self._settings.container is mxnet:
            moves |= {mxnet_index_path(path): staged + _MXNET_INDEX for path, staged in moves.items()}
        for number, (path, content) in enumerate(small_files.items()):
            moves[path] = self._work.path(self._token, f"side-{number}")
            self._store.create(moves[path], content)
        self._pass_on_permissions(moves)
        self._publication.commit(moves, removals)
        self._store.remove(self._work.unfinished_mark)
        return paths

    def note_published(self, paths: dict[str, str]) -> None:
        self.paths += paths.values()
        own = paths.keys() & self._files.keys()
        self._work.for_each(lambda label: self._files[label].keep_index(find_file(self._store, paths[label])), own)

    def release(self) -> None:
        with contextlib.suppress(OSError, RecordError):  # the pattern's next writer removes what is left
            try:
                for file in self._files.values():
                    file.discard()
            finally:
                if self._publication:
                    self._publication.release(keeps_files=self._is_shared)

    @functools.cached_property
    def _old_permissions(self) -> os.stat_result | None:
        """Of the most private among the local shards that will be replaced."""
        if is_url(self._settings.pattern) or not self._settings.overwrite:
            return None
        old = (os.stat(path) for path in self.old_shards())
        return min(old, key=lambda found: (found.st_mode & 0o007, found.st_mode & 0o070), default=None)

    def _pass_on_permissions(self, staged_by_path: Mapping[str, str]) -> None:
        for path, staged in staged_by_path.items():
            if old := os.stat(path) if os.path.isfile(path) else self._old_permissions:
                try:
                    os.chown(staged, -1, old.st_gid)
                    mode = old.st_mode & 0o777
                except OSError:  # what the old group could do is not for ours
                    mode = old.st_mode & 0o707
                with contextlib.suppress(OSError):  # a file system without modes
                    os.chmod(staged, mode)

    def _refuse_existing(self) -> None:
        for names in self._names:
            if os.path.isdir(names.pattern):
                raise IsADirectoryError(
                    errno.EISDIR,
                    f"{display_name(names.pattern)} is a folder. Name a file in it, or a pattern such as data-%05d",
                )
            if self._settings.overwrite:
                continue
            in_the_way = names.existing(self._store).own
            if self._settings.container is mxnet and find_file(self._store, idx := mxnet_index_path(names.path(0, 1))):
                in_the_way.append(idx)
            if in_the_way:
                raise _exists(in_the_way[0], "Choose another name, or pass overwrite=True (--overwrite) to replace it")

    def _outdated(self, names: ShardNames, new: list[str]) -> list[str]:
        """The old shards, which would be read as part of the new ones, and what describes them."""
        old, alike = names.existing(self._store)
        taken = sorted(set(new).intersection(alike)) + list(filter(os.path.isdir, new))
        if taken:
            raise _exists(
                taken[0],
                "It may not be one of this pattern's shards, so it is not replaced. Remove it, or choose a pattern "
                "with a wider number after a separator, such as data-%05d",
            )
        if old and alike and (not names.follows_digit or names.path(len(old), 0) in alike):
            warnings.warn(
                f"{display_name(alike[0])} and later files were left, since they may belong to another pattern. "
                f"If they are old shards of {display_name(names.pattern)}, remove them.",
                stacklevel=2,
            )
        described = (side_files(path, self._settings.container) for path in {*old, *new})
        candidates = [path for paths in described for path in paths]
        candidates += [names.count_path] if names.follows_digit else []
        if not names.is_numbered:  # its folder may be far larger than the job
            return old + [path for path in candidates if find_file(self._store, path)]
        present = set(self._store.names(os.path.dirname(names.pattern)))
        return old + [path for path in candidates if os.path.basename(path) in present]
