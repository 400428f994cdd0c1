"""Cut a source into the parts that `icd clean` writes, and say how to use their masks."""

import shlex
from collections import defaultdict
from pathlib import Path

from icd_pipeline.data.clean import trainers
from icd_pipeline.data.clean.folders import LooseFiles
from icd_pipeline.data.clean.hub import HubDataset
from icd_pipeline.data.clean.labels import Labels
from icd_pipeline.data.clean.parts import Part
from icd_pipeline.data.clean.shard_files import ShardFile, TableFile
from icd_pipeline.data.clean.tars import TarFile
from icd_pipeline.data.clean.verdicts import CleanSettings
from icd_pipeline.data.clean.zips import ZipFile
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.shards.manifest import Shard
from icd_pipeline.data.sources.entries import printable
from icd_pipeline.data.sources.listing import list_source
from icd_pipeline.data.sources.readers.hub import HubReader
from icd_pipeline.data.sources.readers.tables import TableReader
from icd_pipeline.data.sources.readers.tars import TarReader
from icd_pipeline.data.sources.readers.zips import ZipReader
from icd_pipeline.data.sources.source import REST, Reader, Source
from icd_pipeline.errors import IcdError
from icd_pipeline.system.storage import redact, write_text

_BESIDE_A_TAR = (".parquet", "_stats.json")  # as img2dataset writes them
_ARCHIVES = (*TarReader.suffixes, *ZipReader.suffixes, ".7z", ".rar", ".tfrecord", ".tfrecords")
_LINES_SHOWN = 20


class Plan:
    def __init__(self, dataset: Dataset, source: Source, settings: CleanSettings) -> None:
        self._settings = settings
        shards: dict[str, list[Shard]] = defaultdict(list)
        for shard in dataset.manifest.shards:
            shards[shard.source].append(shard)
        listed = () if source.is_stream else list_source(source.location)
        rest = {file.name: file for file in listed}
        rest.pop(trainers.KOHYA_CONFIG, None)  # of an earlier copy, whose folders it names
        naming: dict[str, Labels] = {}
        self.parts: list[Part] = []
        for file in source.files:
            labels = Labels(dataset.path, shards[printable(file.name)], settings)
            only_names_images = file.name == REST or not file.version
            if only_names_images and not source.is_stream:
                naming[file.name] = labels
                continue
            reader, stem = source.readers[file.name], file.name.partition(".tar")[0]
            ends = _BESIDE_A_TAR if isinstance(reader, TarReader) else ()
            beside = [rest.pop(stem + end) for end in ends if stem + end in rest]
            self.parts.append(_part_class(reader, file.name)(file, reader, labels, beside))
            rest.pop(file.name, None)
        # Such as one beside its unpacked files: its images were never checked.
        self.unread_archives = sorted(name for name in rest if name.lower().endswith(_ARCHIVES))
        for name in self.unread_archives:
            del rest[name]
        self._kinds = set(map(type, self.parts))
        self._loose = LooseFiles(source, rest.values(), naming)
        self.parts += self._loose.parts(settings)

    def explain_masks(self, out: Path) -> str:
        """The settings that make a trainer use the masks. It writes kohya's file of them."""
        lines = []
        if TarFile in self._kinds:
            lines.append("In tars, each sample's loss mask is its member KEY.mask.png.")
        if self._kinds & {TableFile, HubDataset}:
            lines.append("In tables, the loss masks are a new last column.")
        if ZipFile in self._kinds:
            lines.append(f"In zips, the loss masks are laid out for {self._settings.trainer}.")
        trainer, images = self._settings.trainer, self._loose.kept
        if images and trainer == "kohya":
            config = trainers.kohya_config(out, images, self._loose.files)
            write_text(path := out / trainers.KOHYA_CONFIG, config)
            shown = config.splitlines()
            shown[_LINES_SHOWN:] = ["..."] * (len(shown) > _LINES_SHOWN)
            flags = f"--masked_loss --dataset_config {shlex.quote(printable(str(path)))}"
            lines += ["Give kohya's sd-scripts these flags:", f"  {flags}", "That file says:"]
            lines += [f"  {line}".rstrip() for line in shown]
        elif images:
            shown = trainers.other_settings(trainer, out, images).splitlines()
            lines += [f"Give {trainer} these settings:", *(f"  {line}" for line in shown)]
        return redact("\n".join(lines))


def _part_class(reader: Reader, name: str) -> type[ShardFile]:
    if isinstance(reader, TarReader):
        return TarFile
    if isinstance(reader, TableReader):
        return TableFile
    if isinstance(reader, HubReader):
        return HubDataset
    if isinstance(reader, ZipReader):
        return ZipFile
    raise IcdError(f"icd clean cannot write files of the kind of {printable(name)}")
