"""The `kgtrain` command. Options left out take the defaults of the Python functions."""

from argparse import ArgumentParser, BooleanOptionalAction
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

import kgtrain
from kgcore.command import Assignments, add_reading_options, dispatch, print_json, print_table, subcommands
from kgcore.errors import KGError
from kgtrain.printing import print_analysis, print_explained, print_intervals, print_metrics

MODELS = (
    "transe, rotate, pairre, hake, cp, distmult or complex (the default); simkgc, raa-kgc, inskgc, pmd or frozen, "
    "which read text; rgcn (the default with labels) or ergcn, which classify"
)


def _run(**options: Any) -> None:
    _summarise(kgtrain.run(**options))


def _fuse(**options: Any) -> None:
    _summarise(kgtrain.fuse(**options))


def _summarise(run: "kgtrain.Run") -> None:
    print(f"Saved {run.path}")
    if choices := run.record.choices:
        print("Chosen on validation:", ", ".join(f"{key}={value:g}" for key, value in choices.items()))
    if report := run.record.rankers.get("ranker"):
        verdict = "kept" if report.kept else "dropped"
        print(f"Ranker {verdict}: it changes validation MRR by {report.mrr - report.bare_mrr:+.4f}, out of fold")
    if (run.artifact.column("labels", "split") == 2).any() if run.classifies else run.graph.held_out("test").size:
        _evaluate(run=run)


def _tune(**options: Any) -> None:
    tuned = kgtrain.tune(**options)
    print(f"Wrote {tuned.recipe}")
    print(f"Validation after {tuned.trials} trials: {tuned.score:.4f}, up from {tuned.default_score:.4f}")


def _evaluate(json: bool = False, **options: Any) -> None:
    (print_json if json else print_metrics)(kgtrain.evaluate(**options))


def _analyze(json: bool = False, **options: Any) -> None:
    (print_json if json else print_analysis)(kgtrain.analyze(**options))


def _compare(json: bool = False, **options: Any) -> None:
    lead = kgtrain.compare(**options)
    return print_json(lead) if json else print_intervals("lead", lead)


def _report(**options: Any) -> None:
    print(f"Wrote {kgtrain.report(**options)}")


def _take_reading_options(options: dict[str, Any]) -> Any:
    from kgcore.reading.grid import ReadOptions

    return ReadOptions(
        **{field.name: options.pop(field.name) for field in fields(ReadOptions) if field.name in options}
    )


def _show(make_table: Callable[[], Any], out: str | None, json: bool) -> None:
    from kgtrain.answers.output import check_output, write_table

    check_output(out)
    table = make_table()
    if out is not None:
        write_table(table, out)
        print(f"Wrote {table.num_rows:,} rows to {out}")
    elif json:
        print_json(table.to_pylist())
    else:
        print_table(table.column_names, (row.values() for row in table.to_pylist()))


def _predict(out: str | None = None, json: bool = False, **options: Any) -> None:
    import pyarrow as pa

    reading = _take_reading_options(options)
    single = {"head", "tail", "description"} & {*options}
    if "queries" in options and not (single or {"relation", "explain"} & {*options}):
        _show(lambda: kgtrain.predict_queries(reading=reading, **options), out, json)
    elif not {"relation", "queries", "tail", "description", "known", "explain"} & {*options}:
        _show(lambda: kgtrain.classify(entity=options.pop("head", None), **options), out, json)
    elif "queries" in options or "relation" not in options:
        raise KGError("give --relation, with --head or --tail for one query, or else only --queries FILE.")
    elif "explain" in options:
        if not single or out is not None:
            raise KGError("--explain needs --head or --tail, and prints as text or with --json, not to --out.")
        (print_json if json else print_explained)(kgtrain.predict(**options))
    elif single:
        schema = pa.schema({"entity": pa.string(), "name": pa.string(), "score": pa.float64(), "known": pa.bool_()})
        shown = schema if options.get("known") or json else schema.remove(3)
        _show(lambda: pa.Table.from_pylist(kgtrain.predict(**options), shown), out, json)
    elif "known" in options:
        raise KGError("--known needs --head, --tail or --queries: a whole relation lists only missing facts.")
    else:
        _show(lambda: kgtrain.missing_facts(**options), out, json)


def _score(out: str | None = None, json: bool = False, **options: Any) -> None:
    reading = _take_reading_options(options)
    _show(lambda: kgtrain.score(reading=reading, **options), out, json)


def _export(**options: Any) -> None:
    print(f"Wrote {kgtrain.export(**options)}")


def _nearest(json: bool = False, **options: Any) -> None:
    import pyarrow as pa

    _show(lambda: pa.Table.from_pylist(kgtrain.nearest(**options)), None, json)


def main(argv: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(prog="kgtrain", description=kgtrain.__doc__)
    command = subcommands(parser)
    device_help = "cpu, cuda or cuda:N (default: CUDA when present)"

    def on_artifact(name: str, handler: Callable[..., None], summary: str) -> ArgumentParser:
        added = command(name, handler, summary)
        added.add_argument("artifact", help="a folder, or STORE/NAME[@FINGERPRINT]")
        added.add_argument("--model", metavar="NAME", help=MODELS)
        added.add_argument("--raa", action=BooleanOptionalAction, help="add relation-aware anchors")
        added.add_argument("--saca", action=BooleanOptionalAction, help="add structure-aware calibration")
        added.add_argument("--encoder", metavar="NAME_OR_DIR", help="a Hugging Face encoder, for the text models")
        added.add_argument("--recipe", metavar="NAME_OR_TOML", help="a shipped recipe, a TOML file or an earlier run")
        added.add_argument("--epochs", type=int, metavar="N", help="of one model's training, warm-up included")
        added.add_argument("--dim", type=int, metavar="N", help="coordinates per vector; complex in complex models")
        added.add_argument("--set", dest="settings", action=Assignments, metavar="KEY=VALUE", help="as train.rate=0.05")
        added.add_argument("--seed", type=int, metavar="N")
        added.add_argument("--device", help=device_help)
        return added

    run = on_artifact("run", _run, "train a model on an artifact")
    run.add_argument("--out", metavar="RUN", help="default: a new folder under runs/")
    run.add_argument("--resume", action="store_true", help="go on from the last checkpoint")
    run.add_argument("--init", metavar="RUN", help="start from an earlier run's weights, matched by id")
    run.add_argument("--tensorboard", action="store_true", help="also write events into RUN/tensorboard")
    run.add_argument("--compile", action="store_true", help="use torch.compile, which only a long run repays")

    tune = on_artifact("tune", _tune, "search for better settings on validation, and write a recipe")
    tune.add_argument("--out", metavar="FILE.toml", help="default: tuned.toml")
    tune.add_argument("--minutes", type=float, help="default: 30")
    tune.add_argument("--trials", type=int, metavar="N", help="stop at this many, earlier ones included")
    tune.add_argument("--resume", action="store_true", help="go on with the search beside --out")

    fuse = command("fuse", _fuse, "fit one ranker over several runs of one graph")
    fuse.add_argument("runs", nargs="+", metavar="RUN")
    fuse.add_argument("--out", metavar="RUN", required=True)
    fuse.add_argument("--artifact", metavar="OTHER", help="another build of the same graph, to take evidence from")
    fuse.add_argument("--device", help=device_help)

    def on_run(
        name: str, handler: Callable[..., None], summary: str, prints: bool = True, several: bool = False
    ) -> ArgumentParser:
        added = command(name, handler, summary)
        added.add_argument("runs" if several else "run", nargs="+" if several else None, metavar="RUN")
        added.add_argument("--artifact", metavar="OTHER", help="apply the run to another graph")
        added.add_argument("--device", help=device_help)
        if prints:
            added.add_argument("--json", action="store_true")
        return added

    evaluate = on_run("evaluate", _evaluate, "rank held-out triples against all entities")
    evaluate.add_argument("--ranks", metavar="FILE", help="also write each query's rank, as .parquet, .tsv or .csv")
    analyze = on_run("analyze", _analyze, "metrics by group with intervals, drift, confusion, neighbours and cases")
    compare = on_run("compare", _compare, "one run's lead over another, with a paired interval")
    compare.add_argument("other", metavar="OTHER_RUN")
    report = on_run("report", _report, "one HTML file that shows and compares runs", prints=False, several=True)
    report.add_argument("--out", metavar="FILE.html", required=True)
    for judging in (evaluate, analyze, compare, report):
        judging.add_argument("--split", choices=["valid", "test"], help="default: test")
    for studying in (analyze, report):
        studying.add_argument("--reference", metavar="ENCODER", help="for distractors (default: the Jaccard index)")
        studying.add_argument("--entity", dest="entities", action="append", metavar="E", help="show its neighbours")

    table_help = "a .csv for spreadsheets, a .tsv or a .parquet"
    predict = on_run("predict", _predict, "the best answers to a query, a file of queries or a relation; or classes")
    predict.add_argument("--head", metavar="ENTITY", help="ask for its tails, or with no relation its class")
    predict.add_argument("--tail", metavar="ENTITY", help="ask for heads")
    predict.add_argument("--relation", help="alone, it asks for that relation's likeliest missing facts")
    predict.add_argument("--description", metavar="TEXT", help="the head or tail is a new entity; needs a text model")
    predict.add_argument("--queries", metavar="FILE", help="head, relation and tail, with one end blank or ?")
    predict.add_argument("-k", type=int, help="default: 10")
    predict.add_argument("--type", dest="types", action="append", metavar="TYPE", help="only answers of this type")
    predict.add_argument("--candidates", metavar="FILE", help="only the answers listed here, one a line")
    predict.add_argument("--known", action="store_true", help="also show facts that the graph holds")
    predict.add_argument("--explain", action="store_true", help="show each signal's share, and the facts behind it")
    predict.add_argument("--out", metavar="FILE", help=table_help)
    add_reading_options(predict)

    score = on_run("score", _score, "a calibrated probability for each triple of a file")
    score.add_argument("triples", metavar="FILE")
    score.add_argument("--negatives", metavar="FILE", help="false triples to calibrate against")
    score.add_argument("--out", metavar="FILE", help=table_help)
    add_reading_options(score)

    export = on_run("export", _export, "write the vectors as Parquet and .npy", prints=False)
    export.add_argument("--out", metavar="DIR", required=True)

    nearest = on_run("nearest", _nearest, "the entities nearest to one, by the cosine of their vectors")
    nearest.add_argument("entity", help="an id or a name")
    nearest.add_argument("-k", type=int, help="default: 10")
    return dispatch(parser, argv)
