import hashlib
import io
import tracemalloc

import pytest

from rigrun.model.errors import RigrunError
from rigrun.store.blobs import Blobs


def stored_files(home):
    return [path for path in home.rglob("*") if path.is_file()]


def corrupt(path):
    path.chmod(0o644)
    path.write_bytes(b"rotten")


def test_the_same_content_is_stored_once_and_not_replaced(tmp_path):
    blobs = Blobs(tmp_path)
    digest = blobs.put_bytes(b"wheel")
    inode = blobs.path(digest).stat().st_ino
    assert blobs.put(io.BytesIO(b"wheel")) == (hashlib.sha256(b"wheel").hexdigest(), 5)
    assert [path.stat().st_ino for path in stored_files(tmp_path)] == [inode]


def test_changing_a_copy_does_not_change_the_blob(tmp_path):
    blobs = Blobs(tmp_path)
    digest = blobs.put_bytes(b"wheel")
    blobs.copy_out(digest, tmp_path / "copy", "it")
    (tmp_path / "copy").write_bytes(b"changed")
    assert blobs.read_bytes(digest, "it") == b"wheel"


def test_a_corrupt_blob_is_never_handed_out_and_an_upload_heals_it(tmp_path):
    blobs, target = Blobs(tmp_path / "home"), tmp_path / "out/file"
    digest = blobs.put_bytes(b"wheel")
    corrupt(blobs.path(digest))
    with pytest.raises(RigrunError, match="the wheel is corrupt"):
        blobs.copy_out(digest, target, "the wheel")
    with pytest.raises(RigrunError, match="the wheel is corrupt"):
        blobs.read_bytes(digest, "the wheel")
    assert stored_files(target.parent) == []
    blobs.put_bytes(b"wheel")
    blobs.copy_out(digest, target, "the wheel")
    assert target.read_bytes() == b"wheel"


@pytest.mark.parametrize(("digest", "error"), [("0" * 64, "missing"), ("../x", "not a SHA-256")])
def test_an_unknown_digest_is_an_error(tmp_path, digest, error):
    with pytest.raises(RigrunError, match=error):
        Blobs(tmp_path).read_bytes(digest, "it")


def test_a_stopped_upload_leaves_nothing(tmp_path):
    source = io.BytesIO(bytes(8 << 20))

    def stop_midway():
        if source.tell():
            raise InterruptedError

    with pytest.raises(InterruptedError):
        Blobs(tmp_path, stop_midway).put(source)
    assert source.tell() < 8 << 20
    assert stored_files(tmp_path) == []


def test_a_large_file_is_streamed(tmp_path):
    blobs = Blobs(tmp_path)
    with (tmp_path / "large").open("w+b") as large:
        large.truncate(32 << 20)
        tracemalloc.start()
        try:
            blobs.copy_out(blobs.put(large)[0], tmp_path / "copy", "it")
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert (tmp_path / "copy").stat().st_size == 32 << 20
    assert peak < 8 << 20
