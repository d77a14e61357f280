"""How well a draft model anticipates its target."""

from analysis.texts import Estimate, Texts


def acceptance_rate(texts: Texts) -> Estimate:
    """The share of a draft model's proposals that were accepted, among those that were judged."""
    traces = [trace for trace in texts.rows.get("accepted", ()) if trace is not None]
    verdicts = [bool(verdict) for trace in traces for verdict in trace if verdict is not None]
    if not verdicts:
        return Estimate.missing(len(texts), "no draft model proposed tokens")
    return Estimate(sum(verdicts) / len(verdicts), len(texts))
