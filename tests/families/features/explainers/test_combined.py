"""The intersection and the union of explainers, against what each part keeps alone."""

import numpy as np
import pytest
from support import demo_net, images, records

import fpray
from fpray.core.errors import JobError


def path_of(explainer, **settings):
    """The masks of four images, by input and step."""
    traced = fpray.trace(demo_net(), images(4), explainer, controls=[], **settings)
    return {(row["input_id"], row["step"]): np.array(row["mask"]) for row in records(traced, "FROM steps")}


def test_a_combination_keeps_the_intersection_or_the_union_of_what_its_parts_keep():
    parts = [{"name": "lrp", "keep": "mass"}, {"name": "lime", "samples": 60}, {"name": "random"}]
    alone = [path_of(part | {"features": "patches"}, max_steps=1) for part in parts]
    for name, operation in (("intersection", np.all), ("union", np.any)):
        found = path_of({"name": name, "of": parts}, max_steps=1)
        for i in range(4):
            expected = operation([masks[i, 1] for masks in alone], 0)
            assert (found.get((i, 1), found[i, 0]) == expected).all()
            assert i or all((expected != masks[i, 1]).any() for masks in alone)


@pytest.mark.parametrize("name", ["intersection", "union"])
def test_an_explainer_combined_with_itself_takes_its_own_path_even_in_small_steps(name):
    alone = path_of({"name": "lrp", "max_removed": 0.3})
    np.testing.assert_equal(path_of({"name": name, "of": ["lrp", "lrp"], "max_removed": 0.3}), alone)


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ({"of": ["lrp"]}, "explainer.of"),
        ({"of": ["lrp", "lme"]}, "Did you mean `lime`"),
        ({"of": ["lrp", {"name": "lime", "patch_size": 7}]}, "share one `patch_size`"),
        ({"of": ["lrp", "lime"], "keep": "mass"}, "give `keep` and `engine` to the explainers in `of`"),
    ],
)
def test_a_wrong_combination_is_refused(block, message):
    with pytest.raises(JobError, match=message):
        path_of({"name": "union"} | block)
