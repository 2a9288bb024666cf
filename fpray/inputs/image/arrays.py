"""Images as one array and their labels as another, in IDX files or an .npz file."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from fpray.core.errors import JobError
from fpray.core.work import InputRow
from fpray.inputs.files.file import File
from fpray.inputs.image.stored_array import StoredArray, npz_members
from fpray.inputs.numbering import Numbering
from fpray.inputs.roles import Renamed, find_column, need_column
from fpray.inputs.source import Source

TEXT_DTYPE_KINDS = "SU"
LONE_X = re.compile(r"(?<![a-z])x(?![a-z])")


class ArrayImages(Source):
    """The rows of an array of images. `classes` names the labels, where those are numbers."""

    def __init__(self, images: StoredArray, labels: StoredArray | None, classes: list[str] | None = None) -> None:
        _check_shapes(images, labels)
        self.images = images
        self.columns = {"label": int}

        stored_labels: Sequence[object]
        if labels is None:
            stored_labels = [None] * len(images)
        elif labels.dtype.kind in TEXT_DTYPE_KINDS:
            stored_labels = labels.texts()
        else:
            stored_labels = labels.values()
        distinct_labels = set(stored_labels)
        self.numbering = Numbering.of(distinct_labels, classes)
        number_of = {label: self.numbering.number(label) for label in distinct_labels}
        self.labels = [number_of[label] for label in stored_labels]

    def __len__(self) -> int:
        return len(self.images)

    def labels_at(self, ids: Sequence[int]) -> list[int | None]:
        return [self.labels[position] for position in ids]

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        self.images.file.check()
        rows = []
        for position in ids:
            (image,) = self.images.read(position, count=1)
            rows.append(InputRow(position, image, {"label": self.labels[position]}))
        return rows


def _check_shapes(images: StoredArray, labels: StoredArray | None) -> None:
    if len(images.shape) not in (3, 4):
        raise JobError(
            f"data.source: {images.title} has the shape {images.shape}. "
            "Images must be (N, height, width), with any channels second or last."
        )
    n_images = len(images)
    if labels is not None and labels.shape not in ((n_images,), (n_images, 1)):
        raise JobError(
            f"data.source: {labels.title} has the shape {labels.shape}, but {n_images} images need one label each."
        )


def open_idx(file: File) -> ArrayImages:
    """Opens a file such as `t10k-images-idx3-ubyte`, with `t10k-labels-idx1-ubyte` if that lies beside it."""
    images = StoredArray(file)
    labels_file = _idx_labels_beside(file)
    labels = StoredArray(labels_file) if labels_file else None
    return ArrayImages(images, labels)


def _idx_labels_beside(images_file: File) -> File | None:
    images_name = PurePath(images_file.path).name
    folder = images_file.path.removesuffix(images_name)  # `PurePath.parent` would spoil a URI's two slashes.
    labels_name = images_name.removesuffix(".gz").replace("images", "labels").replace("idx3", "idx1")
    for name in (labels_name, f"{labels_name}.gz"):
        file = File.at(folder + name)
        if file.exists and file != images_file:
            return file
    return None


def open_npz(file: File, split: str, renamed: Renamed) -> ArrayImages:
    """Opens the arrays `image`, `label` and `classes`, or those that Keras and MedMNIST would write."""
    members = npz_members(file)
    images_name = need_column("image", members, renamed, "images", "x", f"x_{split}", f"{split}_images")
    # The labels are named like the images, so that they are never another split's.
    like_the_images = LONE_X.sub("y", images_name.lower()).replace("image", "label")
    other_members = [name for name in members if name != images_name]
    labels_name = find_column("label", other_members, renamed, like_the_images, "labels", "y")

    images = StoredArray(file, images_name)
    labels = StoredArray(file, labels_name) if labels_name else None
    classes = StoredArray(file, "classes").texts() if "classes" in members else None
    return ArrayImages(images, labels, classes)
