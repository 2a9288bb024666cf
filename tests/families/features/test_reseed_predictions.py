"""A `reseed` trace starts at a fixed point, whose class need not be the input's."""

import torch
from support import demo_net, images, records

import fpray

RESEEDED = """
SELECT input_id, mask, reseeded.prediction, reseeded.final_prediction, reseeded.n_steps, traces.prediction AS first
FROM _stored_controls AS reseeded JOIN traces USING (input_id) JOIN steps USING (input_id)
WHERE step = traces.n_steps"""


def test_the_stored_prediction_is_the_models_on_the_fixed_point():
    net, x = demo_net(), images(20)
    rows = records(fpray.trace(net, x, "lrp", controls=["reseed"]), RESEEDED)
    for row in rows:
        fixed_point = x[row["input_id"], None] * torch.tensor(row["mask"]).view(28, 28)
        assert row["n_steps"] == 0 and row["prediction"] == row["final_prediction"] == net(fixed_point).argmax()
    assert any(row["prediction"] != row["first"] for row in rows)
