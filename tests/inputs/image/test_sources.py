"""Every way of storing the same images gives the same rows."""

import functools
import gzip
import hashlib
import http.server
import io
import pickle
import struct
import tarfile
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import IMAGES, encoded, job, pixels
from torchvision import datasets

import fpray
from fpray.inputs.image.decoding import decode
from fpray.inputs.image.source import open_images
from fpray.inputs.settings import Data

X, Y = pixels(600)


def source(path, **settings):
    return open_images(Data(source=str(path), **settings), Path())


def assert_holds(images, ids, x=X, y=Y):
    rows = pickle.loads(pickle.dumps(images)).read(ids)
    assert [(row.id, row.columns["label"]) for row in rows] == [(i, y[i]) for i in ids]
    decoded = np.stack([decode(row.input, (1, 28, 28), "resize") for row in rows])
    np.testing.assert_array_equal(decoded[:, 0], (x[ids] / 255).astype(np.float32))


def write_idx(path, array):
    content = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


def write_table(path, part=slice(None), image=encoded, **options):
    pq.write_table(pa.table({"image": [image(x) for x in X[part]], "label": Y[part]}), path, **options)


WRITERS = {
    "one.parquet": write_table,
    "groups.parquet": lambda path: write_table(path, row_group_size=7),
    "struct.parquet": lambda path: write_table(path, image=lambda x: {"bytes": encoded(x), "path": None}),
    "part-*.parquet": lambda path: [
        write_table(path.parent / f"part-{i}.parquet", slice(300 * i, 300 * i + 300)) for i in (0, 1)
    ],
    "plain.npz": lambda path: np.savez(path, image=X, label=Y),
    "keras.npz": lambda path: np.savez_compressed(path, x_train=X[::-1], y_train=Y, x_test=X, y_test=Y[:, None]),
    "floats.npz": lambda path: np.savez(path, images=X[:, None] / 255, labels=Y.astype(float)),
    "colour.npz": lambda path: np.savez(path, X=X[..., None].repeat(3, -1).astype(int), y=Y.astype(str)),
    "a-images-idx3-ubyte": lambda path: [write_idx(path, X), write_idx(path.parent / "a-labels-idx1-ubyte.gz", Y)],
}


@pytest.mark.parametrize("name", WRITERS)
def test_formats(tmp_path, name):
    WRITERS[name](tmp_path / name)
    for images in (source(tmp_path / name), source(tmp_path)):
        assert len(images) == 600
        for ids in ([5, 6, 7, 299, 300, 599], [0, 513], [256]):
            images.read(ids)
            assert_holds(images, ids)
        assert [images.read([i])[0].columns["label"] for i in (599, 3, 300, 2)] == Y[[599, 3, 300, 2]].tolist()


def test_the_shipped_images_are_fashion_mnists(fashion_idx):
    assert_holds(source(IMAGES), list(range(600)))
    assert_holds(source(fashion_idx), list(range(600)))
    assert (len(source(fashion_idx)), len(source(fashion_idx, split="train"))) == (10_000, 60_000)


@pytest.mark.parametrize("name", ["big.npz", "big.parquet"])
def test_a_source_is_not_read_whole(tmp_path, name):
    noise = np.random.default_rng(0).integers(0, 256, (20_000, 28, 28), dtype=np.uint8)
    np.savez(tmp_path / "big.npz", image=noise)
    pq.write_table(pa.table({"image": [x.tobytes() for x in noise]}), tmp_path / "big.parquet")
    before = pa.total_allocated_bytes()
    tracemalloc.start()
    images = source(tmp_path / name)
    images.read([0, 1])
    bytes_in_memory = tracemalloc.get_traced_memory()[1] + pa.total_allocated_bytes() - before
    tracemalloc.stop()
    assert bytes_in_memory < noise.nbytes / 2


def test_numbered_folders_are_not_sorted_as_text(tmp_path):
    for name in ("2/b.PNG", "10/à b.png", "2/.hidden.png", "2/notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(encoded(X[0]))
    assert [row.columns for row in source(tmp_path).read([0, 1])] == [
        {"label": 10, "file": "10/à b.png"},
        {"label": 2, "file": "2/b.PNG"},
    ]
    assert len(source(tmp_path)) == 2


BAD = {
    "never unpickles": lambda path: np.savez(path, image=np.array([X[0], None], dtype=object)),
    "one label each": lambda path: np.savez(path, image=X, label=Y[1:]),
    "no `image` column": lambda path: np.savez(path, X),
    "label 10 is not one of the model's classes": lambda path: np.savez(path, image=X, label=Y + 1),
    "not a whole number": lambda path: np.savez(path, image=X, label=Y + 0.5),
    "must lie in": lambda path: np.savez(path, image=X.astype(float)),
    "can't be read as .npz": lambda path: path.write_text("hello"),
    "has no rows": lambda path: np.savez(path, image=X[:0]),
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_data_is_refused_with_the_cause(tmp_path, cause):
    BAD[cause](tmp_path / "bad.npz")
    with pytest.raises(fpray.JobError, match=cause):
        fpray.check(job(data=tmp_path / "bad.npz"))


def test_a_file_that_changes_under_a_run_is_noticed(tmp_path):
    np.savez(tmp_path / "a.npz", image=X)
    images = source(tmp_path / "a.npz")
    np.savez(tmp_path / "a.npz", image=X[1:])
    with pytest.raises(fpray.RunError, match="changed while"):
        images.read([0])


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A web server on loopback for a folder, and an empty cache."""
    (tmp_path / "site").mkdir()
    monkeypatch.setenv("FPRAY_DATA", str(tmp_path / "cache"))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield tmp_path / "site", f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_fashion_mnist_by_name_is_downloaded_once(mirror, fashion_idx, monkeypatch):
    site, url = mirror
    monkeypatch.setattr(datasets.FashionMNIST, "mirrors", [url])
    # Debian compresses the files anew, so torchvision's checksums don't fit them.
    monkeypatch.setattr(datasets.FashionMNIST, "resources", [(file.name, None) for file in fashion_idx.iterdir()])
    with pytest.raises(fpray.RunError, match="could not be downloaded"):
        source("fashion-mnist")
    for file in fashion_idx.iterdir():
        (site / file.name).symlink_to(file)
    assert_holds(source("fashion-mnist"), [0, 599])
    monkeypatch.setattr(datasets.FashionMNIST, "mirrors", [])
    assert source("fashion-mnist").classes[9] == "Ankle boot"


def test_cifar10_by_name_from_an_archive_of_its_layout(mirror, monkeypatch):
    site, url = mirror
    x = np.random.default_rng(0).integers(0, 256, (4, 3, 32, 32), dtype=np.uint8)
    batch = pickle.dumps({"data": x.reshape(4, -1), "labels": [1, 0, 1, 1]})
    meta = pickle.dumps({"label_names": ["a", "b"]})
    with tarfile.open(site / datasets.CIFAR10.filename, "w:gz") as archive:
        for name, content in {"test_batch": batch, "batches.meta": meta}.items():
            member = tarfile.TarInfo(f"cifar-10-batches-py/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    monkeypatch.setattr(datasets.CIFAR10, "url", url + datasets.CIFAR10.filename)
    monkeypatch.setattr(datasets.CIFAR10, "tgz_md5", None)
    monkeypatch.setattr(datasets.CIFAR10, "train_list", [])
    monkeypatch.setattr(datasets.CIFAR10, "test_list", [["test_batch", hashlib.md5(batch).hexdigest()]])
    monkeypatch.setattr(datasets.CIFAR10, "meta", datasets.CIFAR10.meta | {"md5": None})
    (row,) = source("cifar10").read([2])
    np.testing.assert_allclose(decode(row.input, (3, 32, 32), "resize"), x[2] / 255, rtol=1e-6)
    assert row.columns == {"label": 1}


def test_splits_and_formats_are_never_mixed(tmp_path):
    write_table(tmp_path / "train-0.parquet", slice(30))
    write_table(tmp_path / "validation-0.parquet", slice(10))
    assert (len(source(tmp_path, split="train")), len(source(tmp_path, split="validation"))) == (30, 10)
    with pytest.raises(fpray.JobError, match="Choose from: train, validation"):
        source(tmp_path)
    (tmp_path / "preview.png").write_bytes(encoded(X[0]))
    with pytest.raises(fpray.JobError, match="mixes"):
        source(tmp_path)


def test_labels_come_from_the_split_of_the_images(tmp_path):
    np.savez(tmp_path / "a.npz", x_train=X, y_train=Y, x_test=X[::-1], y_test=Y[::-1])
    assert_holds(source(tmp_path / "a.npz", columns={"image": "x_train"}), [0, 1, 2])
