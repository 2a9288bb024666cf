"""An activation's norm, latents and KL against the step, with the step at which the paper stops."""

from collections.abc import Iterator, Sequence

from fpray.core.printable import printable
from fpray.core.work import Record
from fpray.families.pictures import Figure, Frame, Lines, Panel, Query, film, of, series

CLASS = "category"
QUERIES = {"divergence": "The paper's verdict beside the true one", "table2": "The paper's Table 2"}
STOP = "the paper stops"


def _panels(rows: Sequence[Record], stop: float | None, norm: str) -> Lines:
    marks = [] if stop is None else [(stop, STOP)]
    overlaps = [
        line._replace(name=name)
        for column, name in (("jaccard_previous", "with the step before"), ("jaccard_first", "with step 1"))
        for line in series(rows, "step", column)
    ]
    return Lines(
        [
            Panel("step", norm, series(rows, "step", "norm"), "log", marks),
            Panel("step", "Jaccard index of the latents", overlaps, "share", marks),
            Panel("step", "KL from the unpatched model, nats", series(rows, "step", "kl"), "linear", marks),
        ]
    )


def example(query: Query, experiment: Record, trace: Record, steps: Sequence[Record]) -> Iterator[Figure]:
    def frame(step: Record) -> Frame:
        tops = zip(step["top_tokens"] or (), step["top_probabilities"] or (), strict=True)
        known = steps[0]["top_tokens"]
        pieces = [
            piece
            for token, p in tops
            for piece in ((f"“{printable(token)}”", "" if token in known else "new"), (f" {p:.2f}  ", ""))
        ]
        return Frame(pieces or [("the logits overflowed", "gone")])

    yield Figure(
        trace["prompt"],
        film(trace, steps, frame),
        note="The five likeliest next tokens. Those that step 0 lacks are marked.",
    )
    yield Figure("", _panels(steps, trace["support_repeat_step"], "norm"))


def overview(query: Query, experiments: Sequence[Record]) -> Iterator[Figure]:
    for experiment in experiments:
        sql = (
            "SELECT step, count(*) AS prompts, median(steps.norm / traces.norm) AS norm,\n"
            "  quantile_cont(steps.norm / traces.norm, 0.1) AS norm_low,\n"
            "  quantile_cont(steps.norm / traces.norm, 0.9) AS norm_high,\n"
            "  median(jaccard_previous) AS jaccard_previous, median(jaccard_first) AS jaccard_first,\n"
            "  median(kl) AS kl, median(support_repeat_step) AS paper_stops\n"
            f"FROM steps JOIN traces USING (experiment, input_id) WHERE {of([experiment])} AND isfinite(steps.norm)\n"
            "GROUP BY step ORDER BY step"
        )
        if rows := query(sql):
            note = "Medians over the prompts that reach each step. The band holds 80% of them."
            lines = _panels(rows, rows[0]["paper_stops"], "norm, over the first")
            yield Figure(f"Along the recursion: {experiment['name']}", lines, sql, note)
