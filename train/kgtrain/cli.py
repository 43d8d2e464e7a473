"""The `kgtrain` command. Options left out take the defaults of the Python functions."""

from argparse import ArgumentParser, BooleanOptionalAction
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

import kgtrain
from kgcore.command import Assignments, add_reading_options, dispatch, print_json, print_table, printable, subcommands
from kgcore.errors import KGError

METRICS = ["mrr", "mr", "hits@1", "hits@3", "hits@10"]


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
        print(f"Ranker {verdict}: validation MRR {report.mrr:.4f} out of fold, and {report.bare_mrr:.4f} without it")
    if run.artifact.manifest.triples["test"]:
        _evaluate(run=run)


def _evaluate(json: bool = False, **options: Any) -> None:
    result = kgtrain.evaluate(**options)
    if json:
        return print_json(result)
    groups = {"all": result} | {name: result[name] for name in ("with_anchors", "without_anchors") if name in result}
    groups["bare model"] = result | result["model"]
    rows = [[name.replace("_", " "), *(group[key] for key in ["queries", *METRICS])] for name, group in groups.items()]
    print_table([result["split"], "queries", *METRICS], rows)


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
    elif "queries" in options or "relation" not in options:
        raise KGError("give --relation, with --head or --tail for one query, or else only --queries FILE.")
    elif "explain" in options:
        if not single or out is not None:
            raise KGError("--explain needs --head or --tail, and prints as text or with --json, not to --out.")
        (print_json if json else _print_explained)(kgtrain.predict(**options))
    elif single:
        schema = pa.schema({"entity": pa.string(), "name": pa.string(), "score": pa.float64(), "known": pa.bool_()})
        shown = schema if options.get("known") or json else schema.remove(3)
        _show(lambda: pa.Table.from_pylist(kgtrain.predict(**options), shown), out, json)
    elif "known" in options:
        raise KGError("--known needs --head, --tail or --queries: a whole relation lists only missing facts.")
    else:
        _show(lambda: kgtrain.missing_facts(**options), out, json)


def _print_explained(answers: Any) -> None:
    for place, answer in enumerate(answers, 1):
        lines = [f"{place}. {answer['name']} ({answer['entity']}): {answer['score']:.2f}{', known' * answer['known']}"]
        for signal in answer["evidence"]:
            lines.append(f"   {signal['share']:+6.2f}  {signal['signal']}")
            for reason in signal["reasons"]:
                lines.append(f"           {reason['text']}")
                lines += [
                    "             {head_name} -[{relation_name}]-> {tail_name}".format_map(f) for f in reason["facts"]
                ]
        print(*map(printable, lines), sep="\n")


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

    run = command("run", _run, "train a model on an artifact")
    run.add_argument("artifact")
    models = "transe, rotate, pairre, hake, cp, distmult, complex (default), simkgc, raa-kgc, inskgc, pmd or frozen"
    run.add_argument("--model", metavar="NAME", help=models)
    run.add_argument("--raa", action=BooleanOptionalAction, help="add relation-aware anchors")
    run.add_argument("--saca", action=BooleanOptionalAction, help="add structure-aware calibration")
    run.add_argument("--encoder", metavar="NAME_OR_DIR", help="a Hugging Face encoder, for the text models")
    run.add_argument("--recipe", metavar="NAME_OR_TOML", help="a shipped recipe, a TOML file or an earlier run")
    run.add_argument("--epochs", type=int, metavar="N", help="of one model's training, warm-up included")
    run.add_argument("--dim", type=int, metavar="N", help="coordinates per vector; complex ones in complex models")
    run.add_argument("--set", dest="settings", action=Assignments, metavar="KEY=VALUE", help="such as train.rate=0.05")
    run.add_argument("--seed", type=int, metavar="N")
    run.add_argument("--device", help=device_help)
    run.add_argument("--out", metavar="RUN", help="default: a new folder under runs/")
    run.add_argument("--resume", action="store_true", help="go on from the last checkpoint")

    fuse = command("fuse", _fuse, "fit one ranker over several runs of one graph")
    fuse.add_argument("runs", nargs="+", metavar="RUN")
    fuse.add_argument("--out", metavar="RUN", required=True)
    fuse.add_argument("--artifact", metavar="OTHER", help="another build of the same graph, to take evidence from")
    fuse.add_argument("--device", help=device_help)

    def on_run(name: str, handler: Callable[..., None], summary: str, prints: bool = True) -> ArgumentParser:
        added = command(name, handler, summary)
        added.add_argument("run")
        added.add_argument("--artifact", metavar="OTHER", help="apply the run to another graph")
        added.add_argument("--device", help=device_help)
        if prints:
            added.add_argument("--json", action="store_true")
        return added

    evaluate = on_run("evaluate", _evaluate, "rank held-out triples against all entities")
    evaluate.add_argument("--split", choices=["valid", "test"], help="default: test")

    table_help = "a .csv for spreadsheets, a .tsv or a .parquet"
    predict = on_run("predict", _predict, "the best answers to a query, a file of queries or a whole relation")
    predict.add_argument("--head", metavar="ENTITY", help="ask for tails; an id or a name")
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
