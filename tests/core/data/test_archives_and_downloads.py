import hashlib
import io
import logging
import shutil
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pooch
import pytest

from fslkit import Download, FslError, clear_cache, find_dataset_path, unpack

CONTENT = b"the real archive" * 1000


@pytest.mark.parametrize("kind", ["zip", "gztar", "tar"])
def test_directory_is_found_in_an_archive_or_beside_it(tmp_path, kind):
    (tmp_path / "source" / "images").mkdir(parents=True)
    (tmp_path / "source" / "images" / "a.txt").write_text("a")
    archive = tmp_path / shutil.make_archive("downloads/images", kind, "source")
    for root in (archive, archive.parent, tmp_path / "source", tmp_path / "source" / "images"):
        assert (find_dataset_path(root, "images") / "a.txt").read_text() == "a"


def test_member_is_not_extracted_outside(tmp_path, empty_cache):
    with tarfile.open("bad.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../outside.txt"), io.BytesIO())
    with pytest.raises(FslError, match="unsafe"):
        unpack(tmp_path / "bad.tar")
    assert not list(tmp_path.rglob("outside.txt"))


def test_no_link_or_absolute_name_leads_outside(tmp_path, empty_cache):
    link = tarfile.TarInfo("door")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open("bad.tar", "w") as archive:
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("door/outside.txt"), io.BytesIO())
    with pytest.raises(FslError, match="unsafe"):
        unpack(tmp_path / "bad.tar")
    with zipfile.ZipFile("bad.zip", "w") as archive:
        for name in ("../../../outside.txt", f"{tmp_path}/outside.txt"):
            archive.writestr(name, "")
    directory = unpack(tmp_path / "bad.zip")
    assert [each.is_relative_to(directory) for each in tmp_path.rglob("outside.txt")] == [True, True]


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("other")])
def test_unpacked_directory_that_has_changed_is_unpacked_again(tmp_path, damage):
    with zipfile.ZipFile("good.zip", "w") as archive:
        archive.writestr("images/a.txt", "a")
    damage(unpack(tmp_path / "good.zip") / "images/a.txt")
    assert (unpack(tmp_path / "good.zip") / "images/a.txt").read_text() == "a"


def test_page_saved_as_an_archive_is_refused(tmp_path):
    (tmp_path / "data.zip").write_text("<html>Sign in</html>")
    with pytest.raises(FslError, match="Download it again"):
        unpack(tmp_path / "data.zip")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requested_paths.append(self.path)
        body = b"<html>" if self.path == "/page" else CONTENT
        is_first_attempt = len(self.server.requested_paths) == 1
        statuses = {"/missing": 404, "/moved": 302, "/busy_once": 503 if is_first_attempt else 200}
        self.send_response(statuses.get(self.path, 200))
        self.send_header("Location", "/whole")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:100] if self.path == "/cut" or (self.path == "/cut_once" and is_first_attempt) else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(empty_cache, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requested_paths = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def build_download(server, path):
    return Download(
        f"http://127.0.0.1:{server.server_port}{path}", "data.zip", f"md5:{hashlib.md5(CONTENT).hexdigest()}"
    )


def test_download_follows_redirects_and_happens_once(server):
    assert build_download(server, "/moved").fetch().read_bytes() == CONTENT
    build_download(server, "/moved").fetch()
    assert server.requested_paths == ["/moved", "/whole"]


def test_download_with_a_new_checksum_is_not_the_old_file(server):
    (old := build_download(server, "/whole")).fetch()
    with pytest.raises(FslError, match="another checksum"):
        Download(old.url, old.name, "md5:" + "0" * 32).fetch()


def test_download_that_was_damaged_later_is_fetched_again_and_can_be_cleared(server):
    build_download(server, "/whole").fetch().write_bytes(CONTENT[:-1])
    assert (path := build_download(server, "/whole").fetch()).read_bytes() == CONTENT
    assert (clear_cache("downloads")[0].entries, path.exists()) == (1, False)


@pytest.mark.parametrize("path", ["/missing", "/page", "/cut"])
def test_failed_download_leaves_nothing_in_use(server, path):
    with pytest.raises(FslError, match="dataset.root"):
        build_download(server, path).fetch()
    assert (server.requested_paths, build_download(server, path).path.parent.exists()) == ([path] * 3, False)
    assert build_download(server, "/whole").fetch().read_bytes() == CONTENT


@pytest.mark.parametrize("path", ["/busy_once", "/cut_once"])
def test_transient_failure_is_retried_without_printing(server, path, monkeypatch):
    monkeypatch.setattr(pooch.get_logger(), "handlers", [logging.StreamHandler(log := io.StringIO())])
    file = build_download(server, path).fetch()
    assert (file.read_bytes(), server.requested_paths, log.getvalue()) == (CONTENT, [path] * 2, "")
    assert list(file.parent.iterdir()) == [file]
    Path("reference").touch()
    assert file.stat().st_mode == Path("reference").stat().st_mode
