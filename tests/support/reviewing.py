"""`icd review` as a process of its own, and a dataset to review."""

import re
import subprocess
from contextlib import contextmanager

import httpx

from icd_pipeline import build
from support.files import ICD, rows_of
from support.report_data import RECIPE, write_source

CONCEPTS = ["qr", "text", "unsafe", "my logo"]


class Server:
    def __init__(self, process):
        self.process = process
        said = ""
        while not (found := re.search(r"http://\S+", said)):
            line = process.stderr.readline()
            assert line, said
            said += line
        self.address = found[0]
        self.http = httpx.Client(base_url=self.address, trust_env=False, timeout=60)

    def post(self, path, body=()):
        return self.http.post(path, json=body).raise_for_status().json()

    def samples(self, **query):
        selection, found = self.post("selections", query), []
        while len(found) < selection["length"]:
            found += self.http.get(f"selections/{selection['number']}/{len(found) // 24}").json()
        return found

    def keys(self, **query):
        return [sample["key"] for sample in self.samples(**query)]

    def decide(self, key, concepts, *labels):
        return self.post("decisions", [{"key": key, "concepts": concepts, "labels": labels}])

    def ended(self):
        """What it printed, once it has ended well."""
        printed, said = self.process.communicate(timeout=120)
        assert (self.process.returncode, "Traceback" in said) == (0, False), said
        return printed

    def finish(self):
        self.http.post("finish").raise_for_status()
        return self.ended()


@contextmanager
def reviewing(dataset, out, *flags):
    command = [*ICD, "review", str(dataset), str(out), "--no-browser", *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            yield Server(process)
        finally:
            process.kill()


def build_dataset(folder):
    """60 samples in three shards and two splits; see `support.report_data`."""
    recipe = RECIPE | {"shard_size": 25}
    build(write_source(folder / "source"), folder / "built", recipe, workers=1)
    return folder / "built"


def rows_by_key(dataset):
    return {row["key"]: row for row in rows_of(dataset) if row["status"] == "success"}


def boxes_of(row, concept):
    """Every box that is stored for the concept, at any confidence."""
    marks = row["injected"] + row["detections"]
    return sorted(mark["box"] for mark in marks if mark["concept"] == concept)
