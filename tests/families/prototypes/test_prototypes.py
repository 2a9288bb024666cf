"""The recursion on prototypes: the authors' weights, random graphs, and a case worked by hand."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import IMAGES, records
from torch import nn

import fpray
from fpray.families.prototypes.architectures import ARCHITECTURES
from fpray.families.prototypes.graph import PrototypeGraph, prototype_rows

BOTH = {"explainer.self_reference": [True, False]}


@pytest.mark.slow
def test_the_authors_weights_give_their_row_of_table_3(ray_cluster, reference_data, tmp_path):
    (tmp_path / "authors.py").write_text(
        "from safetensors.torch import load_file\n"
        "from fpray.families.prototypes.architectures import ProtoDNN\n"
        "def build():\n"
        "    net = ProtoDNN((1, 28, 28), n_classes=10, n_prototypes=50)\n"
        f"    net.load_state_dict(load_file({str(reference_data / 'protodnn-mnist-50.safetensors')!r}))\n"
        "    return net\n"
    )
    model = {"source": f"{tmp_path}/authors.py:build", "input_shape": [1, 28, 28]}
    job = {"kind": "prototypes", "data": {"source": reference_data / "mnist-test.parquet"}, "model": model}
    (row,) = records(fpray.run(job | {"sweep": BOTH}, tmp_path / "run"), "table3")
    assert (row["correct"], row["inputs"], row["self_consistent"], row["prototypes"]) == (9897, 10_000, 42, 50)
    assert (row["prototypes_kept"], row["prototypes_kept_no_self"]) == (50, 47)
    assert (row["inputs_kept"], row["inputs_kept_no_self"]) == (9799, 8496)
    steps = [round(row[f"steps_{which}{suffix}"], 3) for suffix in ("", "_no_self") for which in ("min", "mean", "max")]
    assert steps == [1, 1.075, 2, 2, 2.768, 5]


@given(st.integers(2, 25), st.integers(0, 2**31), st.booleans())
def test_theorem_3_and_appendix_b2_on_random_tables(n, seed, self_reference):
    random = np.random.default_rng(seed)
    classes = random.integers(0, 3, n).tolist()
    # Small whole numbers make ties, and nearer kin make B.2's condition hold now and then.
    table = random.integers(0, 6, (n, n)) + 3.0 * np.not_equal.outer(classes, classes) * random.integers(0, 3)
    graph = PrototypeGraph.of(classes, torch.tensor(table), self_reference)
    rows = prototype_rows(graph, torch.tensor(table), self_reference)
    allowed = [[q for q in range(n) if self_reference or q != p] for p in range(n)]
    assert graph.successors == [min(allowed[p], key=table[p].__getitem__) for p in range(n)]

    walks = [[p] for p in range(n)]
    for walk in walks:
        walk.extend(graph.successors[walk[-1]] for _ in range(2 * n))
    for p, (row, walk) in enumerate(zip(rows, walks, strict=True)):
        cycle, period = row.cycle, len(row.cycle)
        assert set(cycle) == set(walk[n:]) and all(walk[k] == walk[k + period] for k in range(n - 1, n + 1))
        assert [graph.successors[q] for q in cycle] == cycle[1:] + cycle[:1] and (self_reference or period > 1)
        assert row.basin_size == sum(other[-1] in cycle for other in walks)
        assert row.self_consistent == (table[p].argmin() == p) and row.on_cycle == (p in walk[1:])
        assert row.preserved == all(classes[q] == classes[p] for q in walk)
        kin, others = (
            [table[p, q] for q in allowed[p] if (classes[q] == classes[p]) == same] for same in (True, False)
        )
        assert row.b2_holds == (min(kin, default=np.inf) <= min(others, default=np.inf))
        assert row.b2_holds_for_class == all(other.b2_holds for other in rows if other.class_ == classes[p])


class Points:
    """One-pixel images on a line. The prototype at 0 decodes to itself, 0.4 to 0.7, and 0.8 to 0.5."""

    def __init__(self, prototypes=(0.0, 0.4, 0.8)):
        self.prototypes = torch.tensor(prototypes)[:, None]

    def encode(self, x):
        return x.flatten(1)

    def decode(self, z):
        return torch.where(z < 0.2, z, torch.where(z < 0.6, 0.7, 0.5)).view(-1, 1, 1, 1)


class Line(Points, nn.Module):
    """Class 1 lies above 0.6."""

    encoded = 0

    def __init__(self, *prototypes):
        nn.Module.__init__(self)
        Points.__init__(self, *prototypes)

    def encode(self, x):
        Line.encoded += len(x)
        return x.flatten(1)

    def forward(self, x):
        return torch.cat([0.6 - self.encode(x), self.encode(x) * 0], dim=1) + 5


def traced(model, values=(0.1, 0.3), **explainer):
    return fpray.trace(model, torch.tensor(values).view(-1, 1, 1, 1), explainer, kind="prototypes")


def test_a_case_worked_by_hand():
    found = traced(Line(), nearest=2)
    verdicts = "SELECT outcome, n_steps, period, certified, first_violation, final_prototype, nearest FROM traces"
    assert found.sql(verdicts).fetchall() == [
        ("fixed_point", 1, 1, True, None, 0, [0, 1]),
        ("cycle", 2, 2, False, 1, 2, [1, 0]),
    ]
    steps = found.sql("SELECT prototype, prediction, round(distance, 4) FROM steps WHERE input_id = 1").fetchall()
    assert steps == [(None, 0, None), (1, 1, 0.1), (2, 0, 0.1)]
    assert [(p["successor"], p["cycle"], p["first_hops"]) for p in records(found, "prototypes")] == [
        (0, [0], 1),
        (2, [1, 2], 1),
        (1, [1, 2], 0),
    ]


def test_without_self_reference_the_first_hop_still_excludes_nothing():
    path = traced(Line(), [0.0], self_reference=False).steps["prototype"].to_pylist()
    assert path == [None, 0, 1, 2]


def test_a_self_consistent_prototype_is_unchanged_and_certified():
    found = traced(Line(), start="prototypes").sql("SELECT input_id, outcome, certified FROM traces").fetchall()
    assert found == [(0, "unchanged", True), (1, "cycle", False), (2, "cycle", False)]


def test_a_model_that_does_not_classify_has_outcomes_and_no_verdict():
    found = traced(Points()).sql("SELECT outcome, prediction, preserved, certified FROM traces").fetchall()
    assert found == [("fixed_point", None, None, None), ("cycle", None, None, None)]


def test_an_input_costs_one_pass_of_the_encoder():
    def passes(n):
        Line.encoded = 0
        traced(Line(), [0.5] * n)
        return Line.encoded

    assert passes(1001) - passes(1) == 1000


class Misfit(Points):
    def decode(self, z):
        return z.view(-1, 1, 1, 1).expand(-1, 1, 2, 2)


@pytest.mark.parametrize(
    ("model", "explainer", "cause"),
    [
        (Points([0.0]), {"self_reference": False}, "has only one"),
        (Misfit(), {}, r"doesn't fit the encoder.*\[1, 2, 2\]"),
        (Points([0.0, float("nan")]), {}, "not finite"),
        (nn.Flatten(), {}, "lacks `encode`"),
    ],
    ids=["one", "misfit", "nan", "classifier"],
)
def test_refusals_name_the_cause(model, explainer, cause):
    with pytest.raises(fpray.JobError, match=cause):
        traced(model, **explainer)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 32, 32), (3, 9, 14)])
def test_the_architectures_fit_any_image_and_any_number_of_prototypes(architecture, shape):
    net, x = ARCHITECTURES[architecture](shape, 3, 7), torch.rand(4, *shape)
    net.loss(x, torch.tensor([0, 1, 2, 0])).backward()
    assert net.decode(net.encode(x)).shape == x.shape and net(x).shape == (4, 3)
    assert all(parameter.grad.isfinite().all() and parameter.grad.any() for parameter in net.parameters())


@pytest.mark.slow
def test_a_grid_is_trained_and_run(ray_cluster, tmp_path):
    cases = [
        {"name": "plain", "training.epochs": 10},
        {"name": "rewarded", "training.epochs": 10, "training.self_consistency": 20},
        {"name": "vae", "model.source": "protovae", "training.epochs": 1, "data.limit": 300},
    ]
    model, training = {"source": "protodnn", "prototypes": 20}, {"batch_size": 32}
    grid = {"kind": "prototypes", "data": {"source": IMAGES}, "model": model, "training": training, "cases": cases}
    cards = fpray.train(grid, tmp_path / "models")
    plain, rewarded, _ = (card["measured"] for card in cards.values())
    assert rewarded["self_consistent"] > plain["self_consistent"] and plain["accuracy"] > 0.5

    job = {"kind": "prototypes", "data": {"source": IMAGES, "limit": 50}, "sweep": BOTH | {"model.source": list(cards)}}
    for _ in range(2):  # A resume must not add the prototypes' rows again.
        rows = records(fpray.run(job, tmp_path / "run"), "table3")
        assert [row["self_consistent"] / row["prototypes"] for row in rows] == [
            card["measured"]["self_consistent"] for card in cards.values()
        ]


def test_encode_may_be_a_submodule_and_the_prototypes_a_plain_tensor():
    class Built(nn.Module):
        def __init__(self):
            super().__init__()
            self.encode, self.decode = nn.Flatten(), nn.Unflatten(1, (1, 1, 1))
            self.prototypes = torch.tensor([[0.0], [1.0]])

        def forward(self, x):
            return 5 - torch.cdist(self.encode(x), self.prototypes)

    changes = {"model.dtype": "float64", "model.input_shape": [1, 1, 1]}
    found = fpray.trace(Built(), None, {"start": "prototypes"}, kind="prototypes", set=changes)
    assert [(row["self_consistent"], row["prototypes_kept"]) for row in records(found, "table3")] == [(2, 2)]


@pytest.mark.parametrize(
    ("explainer", "max_steps", "cause"),
    [({"self_reference": False}, 100, "without self-reference"), ({}, 1, "with `max_steps: 1`")],
)
def test_settings_that_allow_no_certificate_have_no_rate_and_say_why(explainer, max_steps, cause):
    found = fpray.trace(Line(), torch.tensor([[[[0.1]]]]), explainer, kind="prototypes", max_steps=max_steps)
    (row,) = records(found, "summary")
    assert (row["certified"], row["certified_low"], row["certified_high"]) == (None, None, None)
    assert row["preserved"] is not None and f"cannot be certified {cause}" in row["conclusion"]
    assert "These settings allow no certificate" in found.html()


def test_one_step_can_certify_a_prototype_as_a_start():
    found = fpray.trace(Line(), torch.zeros(1, 1, 1, 1), {"start": "prototypes"}, kind="prototypes", max_steps=1)
    (row,) = records(found, "summary")
    assert (row["certified"], row["conclusion"]) == (pytest.approx(1 / 3), None)
