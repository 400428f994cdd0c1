"""A zip again. It is a packed folder, so its masks lie where the trainer will look for them."""

import zipfile
import zlib
from copy import copy as shallow_copy

from icd_pipeline.data.clean.owners import Owners
from icd_pipeline.data.clean.parts import CleanJob
from icd_pipeline.data.clean.receipts import Copy
from icd_pipeline.data.clean.shard_files import ShardFile, new_members
from icd_pipeline.data.clean.steps import plan_steps
from icd_pipeline.data.clean.trainers import mask_names
from icd_pipeline.data.executors.tasks import Tick
from icd_pipeline.data.sources.readers.zips import files_of
from icd_pipeline.errors import BadFile


class ZipFile(ShardFile):
    def write(self, job: CleanJob, copy: Copy, tick: Tick) -> None:
        try:
            with (
                (job.root / self.name).open("rb") as file,
                zipfile.ZipFile(file) as source,
                copy.open(self.name) as out,
                zipfile.ZipFile(out, "w") as target,
            ):
                self._write_members(job, source, target, copy, tick)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise BadFile(f"{self.name} is damaged, or is not a zip: {error}") from error

    def _write_members(
        self,
        job: CleanJob,
        source: zipfile.ZipFile,
        target: zipfile.ZipFile,
        copy: Copy,
        tick: Tick,
    ) -> None:
        members = dict(files_of(source, self.name, job.reading.encoding))

        def read(name: str) -> bytes:
            return source.read(members[name])

        samples = self.samples_among(job, members, read)
        owners, settings = Owners(samples), job.settings
        masks = mask_names(samples, settings.trainer) if settings.marked == "mask" else {}
        for step in plan_steps(members, owners, masks):
            if step.is_sample and step.verdict:
                step.verdict.count_in(copy.tally)
                tick(1)
            for name, data in () if step.is_dropped else new_members(job, step, owners, read):
                header = shallow_copy(members[step.name])
                header.filename, header.extra = name, b""
                target.writestr(header, data, compresslevel=1)
