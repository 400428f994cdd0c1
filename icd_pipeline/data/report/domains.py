"""Which hosts the images came from, by the URLs in their metadata."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

KEPT_HOSTS = 100_000  # past twice as many, the rarest are forgotten
SHOWN_HOSTS = 8

# A JSON string that is a URL. Only the host is captured: never a user, password, path or query.
_URL = (
    r':\s*"(?:[a-z][a-z0-9+]*:)?//(?:[^/?#"]*@)?(?:www\.)?'
    r'(?P<host>[^\s/?#"\\:@]{1,253})(?::\d*)?[/?#"]'
)
_IMAGE_URL = f'(?i)"(?:(?:image|img|photo|download|original)_?)?(?:url|uri|link|src)"{_URL}'
_ANY_URL = f'(?i)"{_URL}'
_LICENCE = r'(?i)"[^"]*licen[cs]e[^"]*":\s*"[^"]*"'


def hosts_of(metadata: pa.StringArray) -> pa.StringArray:
    """The host of the image's own URL, or else of any URL but a licence's; null if neither."""
    hosts = pc.struct_field(pc.extract_regex(metadata, _IMAGE_URL), "host")
    if hosts.null_count:
        rest = pc.and_(hosts.is_null(), pc.match_substring_regex(metadata, "//"))
        others = pc.replace_substring_regex(metadata.filter(rest), _LICENCE, "")
        found = pc.struct_field(pc.extract_regex(others, _ANY_URL), "host")
        hosts = pc.replace_with_mask(hosts, rest, found)
    return pc.utf8_lower(hosts)


class Domain(NamedTuple):
    host: str
    labelled: int
    samples: int


class Domains:
    def __init__(self) -> None:
        self.samples = 0  # that have a URL
        self.approximate = False
        self._table: pa.Table | None = None

    def add(self, metadata: pa.StringArray, labelled: NDArray[np.bool_]) -> None:
        hosts = hosts_of(metadata)
        self.samples += len(hosts) - hosts.null_count
        counts = {"samples": np.ones(len(hosts), np.int64)}
        counts |= {str(concept): mask.astype(np.int64) for concept, mask in enumerate(labelled)}
        table = pa.table({"host": hosts, **counts}).filter(hosts.is_valid())
        if self._table is not None:
            table = pa.concat_tables([self._table, table])
        sums = table.group_by("host", use_threads=False).aggregate([(n, "sum") for n in counts])
        table = pa.table({"host": sums["host"]} | {name: sums[f"{name}_sum"] for name in counts})
        if len(table) > 2 * KEPT_HOSTS:
            table = table.sort_by([("samples", "descending")]).slice(0, KEPT_HOSTS)
            self.approximate = True
        self._table = table

    def total(self, concept: int) -> tuple[int, int]:
        """How many hosts bring the concept, and how many images with it they bring."""
        labelled = np.zeros(0) if self._table is None else self._table[str(concept)].to_numpy()
        return int(np.count_nonzero(labelled)), int(labelled.sum())

    def top(self, concept: int) -> list[Domain]:
        """The hosts that bring the most images with the concept."""
        if self._table is None:
            return []
        table = self._table.select(["host", str(concept), "samples"]).rename_columns(Domain._fields)
        order = [("labelled", "descending"), ("samples", "ascending"), ("host", "ascending")]
        rows = table.sort_by(order).slice(0, SHOWN_HOSTS).to_pylist()
        return [Domain(**row) for row in rows if row["labelled"]]
