"""An activation's norm, latents and KL against the step, with the step at which the paper stops."""

from collections.abc import Iterator, Sequence

from fpray.core.printable import printable
from fpray.core.work import Record
from fpray.families.pictures import Figure, Frame, Lines, Panel, Pictures, Queries, StoredTrace
from fpray.families.picturing import film, of_experiments, series

OVERLAP_NAMES = {"jaccard_previous": "with the step before", "jaccard_first": "with step 1"}
USUAL_FIGURES = {"l0": "L0", "explained_variance": "explained variance", "ce_recovered": "cross-entropy recovered"}


def example(queries: Queries, stored: StoredTrace) -> Iterator[Figure]:
    """The likeliest next tokens at each step, and the charts of this one trace."""
    unpatched_tokens = stored.steps[0]["top_tokens"]

    def draw(step: Record) -> Frame:
        if not step["top_tokens"]:
            return Frame([("the logits overflowed", "gone")])
        pieces = []
        for token, probability in zip(step["top_tokens"], step["top_probabilities"], strict=True):
            pieces.append((f"“{printable(token)}”", "" if token in unpatched_tokens else "new"))
            pieces.append((f" {probability:.2f}  ", ""))
        return Frame(pieces)

    note = "The five likeliest next tokens. Those that step 0 lacks are marked."
    yield Figure(stored.trace["prompt"], film(stored, draw), note=note)
    yield Figure("", _charts(stored.steps, stored.trace["support_repeat_step"], "norm"))


def overview(queries: Queries, experiments: Sequence[Record]) -> Iterator[Figure]:
    """The family's tables, and the charts of each experiment's median prompt."""
    yield queries.named("divergence", "The paper's verdict beside the true one")
    yield queries.named("table2", "The paper's Table 2")
    if queries.query("drivers"):
        yield queries.named("drivers", "The latents that drive the divergence")
    yield from _usual_figures(queries, experiments)
    for experiment in experiments:
        sql = (
            "SELECT step, count(*) AS prompts, median(steps.norm / traces.norm) AS norm,\n"
            "  quantile_cont(steps.norm / traces.norm, 0.1) AS norm_low,\n"
            "  quantile_cont(steps.norm / traces.norm, 0.9) AS norm_high,\n"
            "  median(jaccard_previous) AS jaccard_previous, median(jaccard_first) AS jaccard_first,\n"
            "  median(kl) AS kl, median(support_repeat_step) AS paper_stops\n"
            "FROM steps JOIN (SELECT experiment, input_id, norm, support_repeat_step FROM traces) AS traces\n"
            "  USING (experiment, input_id)\n"
            f"WHERE {of_experiments(experiment)} AND isfinite(steps.norm)\n"
            "GROUP BY step ORDER BY step"
        )
        medians = queries.query(sql)
        if medians:
            note = "Medians over the prompts that reach each step. The band holds 80% of them."
            charts = _charts(medians, medians[0]["paper_stops"], "norm, over the first")
            yield Figure(f"Along the recursion: {experiment['name']}", charts, sql, note)


PICTURES = Pictures(example=example, overview=overview, class_column="category", text_column="prompt")


def _usual_figures(queries: Queries, experiments: Sequence[Record]) -> Iterator[Figure]:
    for experiment in experiments:
        sql = (
            "SELECT step, l0, if(explained_variance < 0, 0, explained_variance) AS explained_variance,\n"
            "  if(ce_recovered < 0, 0, ce_recovered) AS ce_recovered\n"
            f"FROM _reconstruction WHERE {of_experiments(experiment)} ORDER BY step"
        )
        by_step = queries.query(sql)
        if by_step:
            panels = [Panel("step", label, series(by_step, "step", column)) for column, label in USUAL_FIGURES.items()]
            note = "With all of a text's tokens patched at once. A share below 0 is drawn as 0."
            yield Figure(f"Reconstruction: {experiment['name']}", Lines(panels), sql, note)


def _charts(steps: Sequence[Record], paper_stops: float | None, norm_label: str) -> Lines:
    marks = [] if paper_stops is None else [(paper_stops, "the paper stops")]
    overlaps = []
    for column, name in OVERLAP_NAMES.items():
        overlaps += [line._replace(name=name) for line in series(steps, "step", column)]
    norm = Panel("step", norm_label, series(steps, "step", "norm"), "log", marks)
    overlap = Panel("step", "Jaccard index of the latents", overlaps, "share", marks)
    kl = Panel("step", "KL from the unpatched model, nats", series(steps, "step", "kl"), "linear", marks)
    return Lines([norm, overlap, kl])
