import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from icd_pipeline.errors import IcdError
from icd_pipeline.system.output import claim, differences, local_folder, refuse_other_work
from icd_pipeline.system.storage import as_path, write_text
from support.files import contents, write_files

HOLD = """
import sys, pathlib
from icd_pipeline.system.output import claim
with claim(pathlib.Path(sys.argv[1]), "run.json"):
    print("claimed", flush=True)
    sys.stdin.read()
"""


def claim_and_release(*arguments, **options):
    with claim(*arguments, **options):
        pass


@pytest.fixture(params=["disk", "object store"])
def out(request, tmp_path):
    if request.param == "disk":
        return tmp_path / "new" / "out"
    return as_path(f"memory://{tmp_path.name}/out")


def test_a_new_folder_is_made_and_no_lock_is_left(tmp_path):
    with claim(tmp_path / "a" / "b", "run.json"):
        (tmp_path / "a" / "b" / "run.json").write_text("{}")
    assert contents(tmp_path) == {"a/b/run.json": b"{}"}


@pytest.mark.parametrize(("name", "message"), [("file", "is a file"), ("file/a", "cannot write")])
def test_a_file_is_no_folder(tmp_path, name, message):
    write_files(tmp_path, {"file": "mine"})
    with pytest.raises(IcdError, match=message):
        claim_and_release(tmp_path / name, "run.json")
    assert contents(tmp_path) == {"file": b"mine"}


@pytest.mark.parametrize("marker", [None, "run.json"])
@pytest.mark.parametrize("name", ["thesis.txt", "thesis/draft.txt"])
def test_someone_elses_files_are_refused_and_named(out, marker, name):
    write_text(out / name, "mine")
    with pytest.raises(IcdError, match="already holds other files, such as thesis"):
        claim_and_release(out, marker)
    assert (out / name).read_text() == "mine"
    assert not (out / ".lock").exists()


def test_only_its_own_marker_lets_a_command_return(out):
    write_text(out / "run.json", "{}")
    write_text(out / "weights", "1")
    claim_and_release(out, "run.json")
    for marker in ("manifest.json", None):
        with pytest.raises(IcdError, match="already holds"):
            claim_and_release(out, marker)


def test_what_operating_systems_leave_does_not_count(out):
    for name in (".DS_Store", "__MACOSX/a", "lost+found/a"):
        write_text(out / name, "")
    claim_and_release(out, None)


def test_a_second_writer_is_turned_away_until_the_first_is_gone(tmp_path):
    command = [sys.executable, "-c", HOLD, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        assert first.stdout.readline() == b"claimed\n"
        with pytest.raises(IcdError, match="another run is writing"):
            claim_and_release(tmp_path, "run.json")
        claim_and_release(tmp_path, "run.json", lock=False)
        assert (tmp_path / ".lock").exists()
        first.kill()
    claim_and_release(tmp_path, "run.json")
    assert contents(tmp_path) == {}


def test_a_failed_run_lets_go(tmp_path):
    with pytest.raises(ZeroDivisionError), claim(tmp_path, None):
        raise ZeroDivisionError
    claim_and_release(tmp_path, None)


@pytest.mark.parametrize("name", ["photos", "photos/a/out"])
def test_nothing_is_made_inside_an_input(tmp_path, name):
    with pytest.raises(IcdError, match="inside the source"):
        claim_and_release(tmp_path / name, None, [tmp_path / "other", tmp_path / "photos"])
    assert not list(tmp_path.iterdir())


def test_a_name_that_begins_like_an_input_is_not_inside_it(tmp_path):
    claim_and_release(tmp_path / "photos-built", None, [tmp_path / "photos"])


def test_a_local_folder_is_no_url(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert local_folder("~/out") == tmp_path / "out"
    with pytest.raises(IcdError, match="not a URL"):
        local_folder("memory://out")


@pytest.mark.parametrize(
    ("stored", "wanted", "expected"),
    [
        ({"a": {"b": 1, "c": 2}}, {"a": {"b": 3, "c": 2}}, ["a.b was 1, and is now 3"]),
        ({"a": 0}, {"b": {}}, ["a was 0, and is now absent", "b was absent, and is now present"]),
        ({"grid": [8, 8]}, {"grid": [4, 8]}, ["grid was [8, 8], and is now [4, 8]"]),
        ({"a": [{"size": 1}]}, {"a": [{"size": 2}]}, ["a.0.size was 1, and is now 2"]),
        ({"a": [{"name": "qr"}]}, {"a": []}, ["a was ['qr'], and is now []"]),
        ({"size of": {"a": 1}}, {"size of": {"a": 2}}, ["size of a was 1, and is now 2"]),
    ],
)
def test_a_difference_is_named_by_its_field(stored, wanted, expected):
    assert differences(stored, wanted) == expected


def sections_of(values):
    return st.dictionaries(st.sampled_from("abc"), values, max_size=3)


sections = sections_of(
    st.recursive(
        st.integers(0, 2),
        lambda values: sections_of(values) | st.lists(values, max_size=2),
        max_leaves=5,
    )
)


@given(sections, sections)
def test_every_change_is_a_difference(stored, wanted):
    assert bool(differences(stored, wanted)) == (stored != wanted)
    assert not differences(stored, dict(reversed(stored.items())))


def test_other_work_is_refused_with_its_first_differences(tmp_path):
    stored = dict.fromkeys("abcdefghij", 0)
    refuse_other_work(tmp_path, stored, dict(stored))
    with pytest.raises(IcdError, match="holds other work: a was 0, and is now 1; b was") as error:
        refuse_other_work(tmp_path, stored, dict.fromkeys(stored, 1))
    assert "j was" not in str(error.value)


def test_a_link_or_a_relative_path_does_not_lead_into_an_input(tmp_path, monkeypatch):
    (tmp_path / "source").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "source")
    monkeypatch.chdir(tmp_path)
    for out in (Path("source/out"), tmp_path / "link/out"):
        with pytest.raises(IcdError, match="inside"), claim(out, None, [tmp_path / "source"]):
            pass
    assert not any((tmp_path / "source").iterdir())


def test_a_refused_folder_keeps_a_lock_file_of_its_own(tmp_path):
    for name in (".lock", "notes.txt"):
        (tmp_path / name).write_text("theirs")
    with pytest.raises(IcdError, match="other files"), claim(tmp_path, None):
        pass
    assert (tmp_path / ".lock").read_text() == "theirs"


def test_what_changed_is_named_without_credentials(tmp_path):
    with pytest.raises(IcdError, match="host/a") as refusal:
        refuse_other_work(tmp_path, {"source": "s3://me:secret@host/a"}, {"source": "b"})
    assert "secret" not in str(refusal.value)
