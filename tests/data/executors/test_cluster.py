"""A real two-node Ray cluster, and a real S3 server behind a faulty proxy, all on loopback."""

import contextlib
import http.client
import http.server
import itertools
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import icd_pipeline as icd
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.system.storage import redact
from support.faulty import corner
from support.files import contents, rows_of, run_icd, samples, write_files, write_shards

RECIPE = {"size": 64, "test_share": 0.2, "inject": {"qr": {}}}
SECRET = "not-a-real-secret"


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    # With no such file in its home, Ray's head asks cloud providers' metadata servers who it is.
    write_files(tmp_path / "home", {"ray_bootstrap_config.yaml": "provider: {type: local}\n"})
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    from ray.cluster_utils import Cluster

    small = {"num_cpus": 1, "object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
    nodes = Cluster(initialize_head=True, head_node_args=small | {"include_dashboard": False})
    yield nodes, nodes.add_node(**small)
    nodes.shutdown()


def test_a_ray_cluster_that_loses_a_node_gives_the_same_bytes(cluster, tmp_path, caplog):
    import ray

    nodes, doomed = cluster
    source, out = write_shards(tmp_path / "in", 24, 4), tmp_path / "out"
    recipe = RECIPE | {"detectors": [corner(seconds=0.25)]}
    icd.build(source, tmp_path / "clean", recipe)
    ray.init(nodes.address, log_to_driver=False)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(icd.build, source, out, recipe, ray=nodes.address)
        while len(list(out.glob("*.parquet"))) < 8 and not running.done():
            time.sleep(0.05)
        nodes.remove_node(doomed, allow_graceful=False)
        assert running.result(timeout=180).shards_made == 24
    ray.shutdown()
    assert "A worker died" in caplog.text
    assert contents(out) == contents(tmp_path / "clean")


class Faulty(http.server.BaseHTTPRequestHandler):
    """Passes requests on; but fails some, hangs up on some, and cuts some answers short."""

    protocol_version = "HTTP/1.1"

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.next_fault(self.command, self.path)
        if fault == "hang up":
            self.close_connection = True
            return self.connection.shutdown(socket.SHUT_RDWR)
        if fault == "error":
            self.send_response(503)
            self.send_header("Content-Length", "0")
            return self.end_headers()
        path = self.path + "&max-keys=3" * (
            "list-type" in self.path and "max-keys" not in self.path
        )
        self.server.pages += "continuation-token" in path
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.behind)) as s3:
            s3.request(self.command, path, body, dict(self.headers))
            answer = s3.getresponse()
            data = answer.read()
        self.send_response_only(answer.status)
        for header in answer.getheaders():
            self.send_header(*header)
        self.end_headers()
        self.close_connection = True
        return self.wfile.write(data[: len(data) // 2] if fault == "cut" else data)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = relay

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def store():
    import s3fs
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    proxy = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Faulty)
    proxy.behind, proxy.pages, proxy.faults = server.get_host_and_port()[1], 0, []
    rota, spared = itertools.cycle(["error", None, "cut", None, None, "hang up", None]), set()

    def next_fault(*request):
        fault = None if request in spared else next(rota)  # so that a retry gets through
        if fault:
            spared.add(request)
            proxy.faults.append(fault)
        return fault

    proxy.next_fault = next_fault
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
        patch.setenv("AWS_ACCESS_KEY_ID", "tester")
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        direct = s3fs.S3FileSystem(
            endpoint_url=f"http://127.0.0.1:{proxy.behind}", use_listings_cache=False
        )
        direct.mkdir("bucket")
        yield direct, proxy
    proxy.shutdown()
    server.stop()


def test_s3_with_faults_gives_the_same_bytes(store, tmp_path):
    direct, proxy = store
    source = write_shards(tmp_path / "in", 4, 5)
    icd.build(source, tmp_path / "clean", RECIPE)
    direct.put(f"{source}/", "bucket/in/", recursive=True)
    assert icd.build("s3://bucket/in", "s3://bucket/out", RECIPE).shards_made == 4
    assert (
        icd.build("s3://bucket/in/{00000..00003}.tar", "s3://bucket/out", RECIPE).shards_made == 0
    )
    assert icd.verify("s3://bucket/out").ok
    direct.get("bucket/out/", f"{tmp_path}/copy/", recursive=True)
    remote, local = contents(tmp_path / "copy"), contents(tmp_path / "clean")
    assert remote.keys() == local.keys()
    assert all(remote[name] == local[name] for name in local if name.endswith((".tar", ".parquet")))
    assert not any(SECRET.encode() in data for data in remote.values())
    assert set(proxy.faults) == {"error", "cut", "hang up"}
    assert proxy.pages
    there, here = Dataset("s3://bucket/out"), Dataset(tmp_path / "clean")
    assert there.images(list(there.rows())) == here.images(list(here.rows()))
    with pytest.raises(icd.IcdError, match="seed was 0"):
        icd.build("s3://bucket/in", "s3://bucket/out", RECIPE | {"seed": 1})


def test_a_folder_on_s3_is_annotated_and_trained_on(store, tmp_path):
    direct, _ = store
    icd.build(
        write_files(tmp_path / "in", samples(6)), tmp_path / "built", RECIPE | {"test_share": 0}
    )
    direct.put(f"{tmp_path}/in/", "bucket/photos/", recursive=True)
    icd.annotate("s3://bucket/photos", tmp_path / "notes", {})
    assert [row["caption"] for row in rows_of(tmp_path / "notes")] == [
        f"photo {n}" for n in range(6)
    ]
    direct.put(f"{tmp_path}/built/", "bucket/built/", recursive=True)
    overrides = ["train.steps=1", "train.batch_size=2", "train.previews=0"]
    assert (
        icd.train("s3://bucket/built", tmp_path / "model", "scratch", overrides=overrides).steps
        == 1
    )
    with pytest.raises(icd.IcdError, match="does not exist"):
        icd.annotate("s3://bucket/fotos", tmp_path / "other", {})


def test_a_signed_url_is_read_and_its_signature_kept_out_of_everything(store, tmp_path):
    direct, _ = store
    direct.put(str(write_shards(tmp_path / "in", 1, 3) / "00000.tar"), "bucket/signed.tar")
    done = run_icd(
        "build",
        direct.url("bucket/signed.tar"),
        tmp_path / "out",
        "--recipe",
        "icd-qr",
        "--set",
        "detectors=[]",
    )
    failed = run_icd("annotate", direct.url("bucket/absent.tar"), tmp_path / "none")
    assert (done.returncode, failed.returncode) == (0, 1), done.stderr
    assert {row["source"] for row in rows_of(tmp_path / "out")} == {"signed.tar"}
    said = done.stdout + done.stderr + failed.stderr
    assert not any(
        b"Signature" in data for data in [said.encode(), *contents(tmp_path / "out").values()]
    )


def test_passwords_and_signatures_are_cut_from_urls():
    text = "cannot read 'https://me:p@ss@example.org/a.tar?Signature=abc&x=1' or s3://k:s@b/c?"
    assert redact(text) == "cannot read 'https://example.org/a.tar' or s3://b/c"
