"""A table of paths and labels gives what a folder of the same images gives."""

import pandas as pd
import pytest
from support import encoded, job, pixels, set_up

import fpray
from fpray.core.work import Failure
from fpray.inputs.image.source import holds_images, open_images
from fpray.inputs.settings import Data

X, Y = pixels(3)
FILES = [encoded(image) for image in X]


@pytest.fixture
def listing(tmp_path):
    (tmp_path / "set" / "pictures").mkdir(parents=True)
    for number, content in enumerate(FILES):
        (tmp_path / "set" / "pictures" / f"{number}.png").write_bytes(content)
    paths = ["pictures/0.png", "pictures\\1.png", str(tmp_path / "set" / "pictures" / "2.png")]
    return pd.DataFrame({"file_name": paths, "label": Y})


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_paths_start_at_the_tables_folder(tmp_path, listing, suffix):
    path = tmp_path / "set" / f"list.{suffix}"
    getattr(listing, f"to_{suffix}")(path, index=False)
    plan, _ = set_up(job(data=path))
    rows = plan.source.read(range(3))
    assert [row.input for row in rows] == FILES
    assert [row.columns for row in rows] == listing[["label", "file_name"]].to_dict("records")
    assert holds_images(Data(source=str(path)), tmp_path)


def test_a_missing_file_is_an_error_of_its_row_and_a_changed_one_ends_the_run(tmp_path, listing):
    listing.to_csv(tmp_path / "set" / "list.csv", index=False)
    (tmp_path / "set" / "pictures" / "0.png").unlink()
    source = open_images(Data(source="set/list.csv"), tmp_path)
    missing, present = source.read([0, 1])
    assert isinstance(missing.input, Failure) and "`pictures/0.png`" in missing.input.cause
    assert present.input == FILES[1]
    (tmp_path / "set" / "pictures" / "1.png").write_bytes(b"other")
    with pytest.raises(fpray.RunError, match="changed"):
        source.read([1])


def test_a_column_that_is_only_named_like_one_of_images_holds_none(tmp_path):
    pd.DataFrame({"image": [1.5], "file": ["a.txt"]}).to_parquet(tmp_path / "a.parquet")
    assert not holds_images(Data(source="a.parquet"), tmp_path)
    with pytest.raises(fpray.JobError, match="neither the bytes of image files nor paths"):
        open_images(Data(source="a.parquet"), tmp_path)
