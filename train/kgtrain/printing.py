"""Results as text for a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from kgcore.command import print_table, printable

METRICS = ["mrr", "mr", "hits@1", "hits@3", "hits@10"]


def print_metrics(result: Mapping[str, Any]) -> None:
    groups = {"all": result} | {name: result[name] for name in ("with_anchors", "without_anchors") if name in result}
    if "mrr" in result:
        groups["bare model"] = {**result, **result["model"]}
    _print_groups(
        result["split"], {name.replace("_", " "): group for name, group in groups.items()}, [*result["model"]]
    )


def print_explained(answers: Sequence[Mapping[str, Any]]) -> None:
    for place, answer in enumerate(answers, 1):
        lines = [f"{place}. {answer['name']} ({answer['entity']}): {answer['score']:.2f}{', known' * answer['known']}"]
        for signal in answer["evidence"]:
            lines.append(f"   {signal['share']:+6.2f}  {signal['signal']}")
            for reason in signal["reasons"]:
                lines.append(" " * 11 + reason["text"])
                lines += [
                    " " * 13 + "{head_name} -[{relation_name}]-> {tail_name}".format(**f) for f in reason["facts"]
                ]
        print(*map(printable, lines), sep="\n")


def print_intervals(title: str, found: Mapping[str, Mapping[str, Any]]) -> None:
    print_table([title, "value", "95% from", "to"], ([name, *interval.values()] for name, interval in found.items()))


def print_analysis(found: Mapping[str, Any]) -> None:
    """The figures. Neighbours, clusters and cases are for --json and the report."""
    print_intervals(found["split"], found["metrics"])
    for name, groups in found.get("by", {}).items():
        print()
        _print_groups(name, groups, METRICS)
    if "confusion" in found:
        print()
        _print_groups("confusion by likeness", found["confusion"]["band"], ["rate"])
    if "drift" in found:
        print()
        print_table(["drift", "Spearman's ρ"], found["drift"].items())


def _print_groups(title: str, groups: Mapping[str, Mapping[str, Any]], keys: Sequence[str]) -> None:
    columns = ["queries", *keys]
    print_table([title, *columns], ([name, *(group[key] for key in columns)] for name, group in groups.items()))
