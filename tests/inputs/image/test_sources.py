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
from PIL import Image
from support import IMAGES, encoded, job, pixels
from torchvision import datasets

import fpray
from fpray.core.work import Failure
from fpray.inputs.image.decoding import decode
from fpray.inputs.image.source import open_images
from fpray.inputs.labels import match_labels
from fpray.inputs.settings import Data

X, Y = pixels(600)


def source(path, **settings):
    return open_images(Data(source=str(path), **settings), Path())


def assert_holds(found, ids, x=X, y=Y):
    rows = pickle.loads(pickle.dumps(found)).read(ids)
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
    for found in (source(tmp_path / name), source(tmp_path)):
        assert len(found) == 600
        for ids in ([5, 6, 7, 299, 300, 599], [0, 513], [256]):
            found.read(ids)
            assert_holds(found, ids)
        assert [found.read([i])[0].columns["label"] for i in (599, 3, 300, 2)] == Y[[599, 3, 300, 2]].tolist()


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
    found = source(tmp_path / name)
    found.read([0, 1])
    held = tracemalloc.get_traced_memory()[1] + pa.total_allocated_bytes() - before
    tracemalloc.stop()
    assert held < noise.nbytes / 2


def test_numbered_folders_are_not_sorted_as_text(tmp_path):
    for name in ("2/b.PNG", "10/à b.png", "2/.hidden.png", "2/notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(encoded(X[0]))
    assert [row.columns for row in source(tmp_path).read([0, 1])] == [
        {"label": 10, "file": "10/à b.png"},
        {"label": 2, "file": "2/b.PNG"},
    ]
    assert len(source(tmp_path)) == 2


def test_named_folders_are_matched_by_name_or_refused(tmp_path):
    for name in ("ankle_boot", "T-shirt top"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.png").write_bytes(encoded(X[0]))
    found = source(tmp_path)
    matched = match_labels(found, {0, 1}, 3, ["Bag", "Ankle boot", "T-shirt/top"])
    assert [row.columns["label"] for row in matched.read([0, 1])] == [2, 1]
    with pytest.raises(fpray.JobError, match="no class named `ankle_boot`"):
        match_labels(found, {0, 1}, 2, ["Bag", "T-shirt/top"])
    with pytest.raises(fpray.JobError, match=r"model\.classes"):
        match_labels(found, {0, 1}, 2, None)


def turned(image):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(image.transpose(Image.Transpose.ROTATE_90), exif=exif)


SAVES = {
    "RGB": lambda image: encoded(image.convert("RGB")),
    "RGBA": lambda image: encoded(image.convert("RGBA")),
    "LA": lambda image: encoded(image.convert("LA")),
    "palette": lambda image: encoded(image.convert("P"), "GIF"),
    "CMYK": lambda image: encoded(image.convert("CMYK"), "TIFF"),
    "16-bit": lambda image: encoded(np.asarray(image).astype(np.uint16) * 257),
    "BMP": lambda image: encoded(image, "BMP"),
    "WebP": lambda image: encoded(image, "WEBP", lossless=True),
    "EXIF": turned,
}


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("channels", [1, 3])
def test_an_image_is_the_same_however_it_was_saved(save, channels):
    found = decode(SAVES[save](Image.fromarray(X[0])), (channels, 28, 28), "resize")
    np.testing.assert_array_equal(found, (X[:1] / 255).astype(np.float32).repeat(channels, 0))


def test_fitting_to_another_size():
    image = (X[0] / 255).astype(np.float32)
    np.testing.assert_array_equal(decode(X[0], (1, 32, 32), "pad")[0], np.pad(image, 2))
    np.testing.assert_array_equal(decode(X[0], (1, 28, 20), "crop")[0], image[:, 4:24])
    halved = np.asarray(Image.fromarray(X[0]).resize((14, 10), Image.Resampling.BILINEAR)) / 255
    np.testing.assert_allclose(decode(X[0], (1, 10, 14), "resize")[0], halved, atol=1 / 255)


@pytest.mark.parametrize(
    ("image", "cause"),
    [(b"text", "damaged"), (encoded(X[0])[:150], "truncated"), (X[0] * 1.0, "[0, 1]"), (X[0] * np.nan, "nan")],
    ids=["text", "cut", "range", "nan"],
)
def test_an_unreadable_image_says_why(image, cause):
    found = decode(image, (1, 28, 28), "resize")
    assert isinstance(found, Failure) and cause in found.cause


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
    found = source(tmp_path / "a.npz")
    np.savez(tmp_path / "a.npz", image=X[1:])
    with pytest.raises(fpray.RunError, match="changed while"):
        found.read([0])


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
    batch, meta = (
        pickle.dumps({"data": x.reshape(4, -1), "labels": [1, 0, 1, 1]}),
        pickle.dumps({"label_names": ["a", "b"]}),
    )
    with tarfile.open(site / datasets.CIFAR10.filename, "w:gz") as archive:
        for name, content in {"test_batch": batch, "batches.meta": meta}.items():
            member = tarfile.TarInfo(f"cifar-10-batches-py/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    checksums = {"tgz_md5": None, "train_list": [], "test_list": [["test_batch", hashlib.md5(batch).hexdigest()]]}
    for name, value in (
        checksums | {"url": url + datasets.CIFAR10.filename, "meta": datasets.CIFAR10.meta | {"md5": None}}
    ).items():
        monkeypatch.setattr(datasets.CIFAR10, name, value)
    (row,) = source("cifar10").read([2])
    np.testing.assert_allclose(decode(row.input, (3, 32, 32), "resize"), x[2] / 255, rtol=1e-6)
    assert row.columns == {"label": 1}


def test_names_that_differ_only_in_a_sign_are_never_merged(tmp_path):
    np.savez(tmp_path / "a.npz", image=X[:2], label=["HER2+", "HER2-"])
    found = source(tmp_path / "a.npz")
    assert [row.columns["label"] for row in match_labels(found, {0, 1}, 2, ["HER2-", "HER2+"]).read([0, 1])] == [1, 0]
    with pytest.raises(fpray.JobError, match="no class named `HER2-`"):
        match_labels(found, {0, 1}, 2, ["her2+", "other"])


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


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: encoded(Image.new("1", (13_300, 13_300))), "more than the limit of 175,000,000"),
        (lambda: encoded(np.eye(4, dtype=np.uint8)[..., None] * np.uint8([0, 0, 0, 255])), "transparency alone"),
        (lambda: encoded(np.int32([[-1000, 5]]), "TIFF"), "not within 16 bits"),
    ],
)
def test_an_image_that_would_be_misread_is_a_failure(make, cause):
    assert cause in decode(make(), (1, 4, 4), "resize").cause
