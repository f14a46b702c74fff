"""What a reader must know of a dataset's runs to judge whether their table is fair."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from recbole_mm.experiments.plan import Entry, Plan
from recbole_mm.experiments.search import Search
from recbole_mm.runs.folder import Result


def notes(
    runs: Mapping[str, Sequence[Result]], entries: Sequence[Entry], tunings: Mapping[str, Search], plan: Plan
) -> str:
    firsts = {label: results[0] for label, results in runs.items()}
    tuning = _budget(tunings, plan) if plan.trials else _tuning(entries)
    return " ".join(filter(None, [*_encoders(firsts), *tuning, *_cold_users(firsts), plan.note]))


def _budget(tunings: Mapping[str, Search], plan: Plan) -> Iterator[str]:
    counts = {label: len(search.trials) for label, search in tunings.items()}
    if plan.trials == "all":
        yield f"Each entry's whole grid was searched on validation: {_listed(counts)}."
    else:
        yield (
            f"Each entry was tuned on validation with {plan.trials} distinct trial{'s' * (plan.trials != 1)}, "
            "the first at its defaults, and hopeless trials were cut by one rule."
        )
        if fewer := {label: count for label, count in counts.items() if count < plan.trials}:
            yield f"These have fewer settings to try: {_listed(fewer)}."
    failed = {label: sum(bool(trial.error) for trial in search.trials) for label, search in tunings.items()}
    if any(failed.values()):
        yield f"Trials that failed: {_listed(failed)}."


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{label} ({count})" for label, count in counts.items() if count)


def _encoders(results: Mapping[str, Result]) -> Iterator[str]:
    labels: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for label, result in results.items():
        for modality, encoder in result.encoders.items():
            labels[modality][encoder].append(label)
    for modality, by_encoder in labels.items():
        if len(by_encoder) > 1:
            groups = "; ".join(f"{encoder} for {', '.join(group)}" for encoder, group in by_encoder.items())
            yield f"The entries differ in their {modality} encoder: {groups}."
        else:
            yield f"{modality.capitalize()} features: {next(iter(by_encoder))}."
    if labels and (without := [label for label, result in results.items() if not result.encoders]):
        yield f"No frozen features were read by {', '.join(without)}."


def _tuning(entries: Sequence[Entry]) -> Iterator[str]:
    searches = [(entry.label, search) for entry in entries for file in entry.files if (search := file.search)]
    for label, search in searches:
        count = len(search.trials)
        yield f"{label} was tuned with {count} trial{'s' * (count != 1)} on {search.dataset}."
    if len({label for label, _ in searches}) < len(entries):
        yield f"No search was run for the {'other ' * bool(searches)}entries' settings."


def _cold_users(results: Mapping[str, Result]) -> Iterator[str]:
    if cold := max(sum(result.cold_users.get("test", {}).values()) for result in results.values()):
        yield f"{cold:,} tested users have no training row, and were folded in from their history or got popular items."
