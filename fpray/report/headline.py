"""The sentences that a page opens with."""

from fpray.core.work import Record
from fpray.report.cells import digits_for
from fpray.report.views import Views

DIGITS_OF_A_PERCENT = 2
COMMONEST_OUTCOME = """\
SELECT outcome, count(*) / sum(count(*)) OVER () AS share FROM traces WHERE n_steps IS NOT NULL
GROUP BY outcome ORDER BY share DESC, outcome LIMIT 1"""
TRACED_INPUTS = "SELECT name, count(n_steps) AS inputs FROM traces JOIN experiments USING (experiment) GROUP BY name"


def finding(views: Views) -> str:
    """What the run found, in one sentence."""
    summary = views.query("summary")
    if not any(row["inputs"] for row in summary):
        return "No input has finished yet."
    if all(row["errors"] == row["inputs"] for row in summary):
        commonest = max(views.query("errors"), key=lambda row: row["inputs"])
        return f"Every input is an error, so there is no finding. The commonest cause: {commonest['error']}."

    if any(row["lift"] is not None for row in summary):
        return views.query("advice")[0]["sentence"]

    judged = [row for row in summary if row["certified"] is not None]
    if any(row["certified"] for row in judged):
        return _best_and_worst(views, sorted(judged, key=lambda row: -row["certified"]))
    if not views.query(COMMONEST_OUTCOME):
        return "Every input is left out or an error, so there is no finding."
    (commonest,) = views.query(COMMONEST_OUTCOME)
    lead = "No input is certified" if judged else _why_unjudged(summary)
    return f"{lead}; {_percent(commonest['share'])} of the recursions end as “{commonest['outcome']}”."


def _why_unjudged(summary: list[Record]) -> str:
    """Properties that were tested, with no certified rate beside them, mean that the settings allow none."""
    if any(row["preserved"] is not None for row in summary):
        return "These settings allow no certificate"
    return "The model doesn't classify, so nothing is judged"


def caveat(views: Views) -> str:
    """The rest of the advice. In a run without a lift, the conclusion of the experiment that the finding names."""
    if any(row["lift"] is not None for row in views.query("summary")):
        return " ".join(row["sentence"] for row in views.query("advice")[1:])

    best = max(views.query("summary"), key=lambda row: row["certified"] or 0)
    if not best["certified"] or not best["conclusion"]:
        return ""
    return f"“{best['name']}”: {best['conclusion']}"


def _best_and_worst(views: Views, ranked: list[Record]) -> str:
    best, worst = ranked[0], ranked[-1]
    rate, low, high = _percents(best["certified"], best["certified_low"], best["certified_high"])
    inputs = next(row["inputs"] for row in views.query(TRACED_INPUTS) if row["name"] == best["name"])
    sentence = f"“{best['name']}” is certified for {rate} of {inputs:,} inputs (95% interval {low} to {high})"
    if len(ranked) == 1:
        return f"{sentence}."
    if worst["certified"] == best["certified"]:
        return f"{sentence}, as are all that are judged."
    return f"{sentence}, and “{worst['name']}”, at the other end, for {_percent(worst['certified'])}."


def _percent(share: float) -> str:
    return _percents(share)[0]


def _percents(*shares: float) -> list[str]:
    """All with the same decimals, so that rounding can't take a rate out of its interval."""
    digits = digits_for(shares, DIGITS_OF_A_PERCENT)
    return [f"{round(share, digits):.{digits - DIGITS_OF_A_PERCENT}%}" for share in shares]
