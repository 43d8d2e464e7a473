"""Check the GPU's results against the CPU's, then time training and ranking on it.

It needs only prebuilt artifacts: the encoders have random weights, which take as long as trained ones.
"""

import argparse
import tempfile
from copy import deepcopy
from functools import partial
from itertools import islice

import torch
from torch.utils.flop_counter import FlopCounterMode

import text_speed
from kgcore.artifact import Artifact
from kgtrain.backbones import BACKBONES
from kgtrain.batches import Epoch, steps_per_epoch
from kgtrain.graph import Graph
from kgtrain.hardware import uses_bfloat16
from kgtrain.model import Model
from kgtrain.optimizer import Optimizer
from kgtrain.planning.resolve import resolve
from kgtrain.ranking import rank
from kgtrain.scorer import Scorer
from kgtrain.settings.overrides import apply
from kgtrain.training.feeding import feed
from kgtrain.training.loop import train_step
from measure import header, row, seconds, waiter

STRUCTURAL = [name for name, backbone in BACKBONES.items() if backbone.family in ("bilinear", "distance")]
SHAPES = {"tiny": (16, 2, 2), "MiniLM": (384, 6, 12), "bert-base": (768, 12, 12)}  # width, layers, heads
TOLERANCE = 1e-3


def random_encoder(folder, shape, tokenizer):
    from transformers import BertConfig, BertModel

    width, layers, heads = SHAPES[shape]
    noise = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0} if shape == "tiny" else {}
    sizes = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": heads}
    BertModel(BertConfig(vocab_size=len(tokenizer), intermediate_size=4 * width, **sizes, **noise)).save_pretrained(
        folder
    )
    tokenizer.save_pretrained(folder)
    return folder


def tokenizer_for(graph, name):
    """The named one, or else one learned from the graph's own texts."""
    from transformers import AutoTokenizer, BertTokenizer, logging

    logging.disable_progress_bar()
    if name:
        return AutoTokenizer.from_pretrained(name)
    texts = [*graph.artifact.entities.names, *graph.artifact.entities.table["description"].drop_null().to_pylist()]
    return BertTokenizer().train_new_from_iterator([texts], 30_522, show_progress=False)


def check(graph, settings, device):
    """Relative errors of the loss, the gradient and the scores, in float32."""
    config = resolve(settings | {"saca.enabled": True, "raa.enabled": True}, graph, False)
    original, queries, found = Model(config, graph), graph.artifact.triples("valid").take(slice(64)), []
    for place in ("cpu", device):
        model = deepcopy(original, {id(graph): graph}).to(place).train()
        loss = model.loss(Epoch(graph, 64, config.train.group, 0, 0).batch(0))
        loss.backward()
        gradient = torch.cat([p.grad.to_dense().flatten() for p in model.parameters() if p.grad is not None])
        found.append([x.detach().cpu() for x in (loss, gradient, Scorer(model).scores(queries.head, queries.relation))])
    errors = [((other - cpu).norm() / cpu.norm()).item() for cpu, other in zip(*found)]
    row(settings["model"], *(f"{error:.0e}" for error in errors))
    return all(error < TOLERANCE for error in errors)


def time_structural(graph, label, settings, steps, device, compiled=False):
    config = resolve(settings, graph, device == "cuda")
    model, per_epoch = Model(config, graph).to(device).train(), steps_per_epoch(graph, config.train.batch)
    optimizer = Optimizer(model, config.train)
    if compiled:
        torch.compiler.reset()
        model.compile_step()

    def train(count):
        for batch in feed(graph, config, range(count), model.backbone.device):
            train_step(model, optimizer, batch, config.train.rate)

    train(3)
    steps = steps or per_epoch
    epoch = seconds(lambda: train(steps), wait=waiter(device)) * per_epoch / steps
    queries = graph.artifact.triples("test").with_inverses()
    ranking = seconds(lambda: rank(Scorer(model), queries, [model.mix.tolist()]), 3)
    sizes = config.dim, config.train.batch, config.loss.kind
    row(label + ", compiled" * compiled, *sizes, f"{epoch:.2f}", f"{queries.size / ranking:,.0f}")


def time_utilisation(artifact, label, encoder, batch, steps, device, ways):
    """SimKGC's products, as a share of what the device does on large matrices in the same precision."""
    graph, place = Graph(Artifact(artifact)), torch.device(device)
    config = resolve({"model": "simkgc", "text.encoder": encoder, "train.batch": batch}, graph, device == "cuda")
    square = torch.randn(2 * [8 * batch], device=device)
    square = square.bfloat16() if uses_bfloat16(place, config.train.precision) else square
    rate = 2 * len(square) ** 3 / seconds(lambda: square @ square, 9, waiter(device))
    # Recomputed products are not useful work, so they are counted with every activation kept.
    step = text_speed.our_step(apply(config, {"text.memory": 1e6}), graph, place)
    epoch = Epoch(graph, batch, 1, 0, 0)
    with FlopCounterMode(display=False) as counter:
        for index in range(steps):
            step(epoch.batch(index % steps_per_epoch(graph, batch)))
    del step
    for compiled in ways:
        ours = partial(text_speed.our_step, compiled=compiled)
        time = text_speed.step_seconds(ours, artifact, "simkgc", encoder, batch, steps, device)
        share = counter.get_total_flops() / steps / time / rate
        row(label + ", compiled" * compiled, batch, f"{time:.3g}", f"{share:.0%} of {rate / 1e12:.3g} TFLOP/s")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("artifact", help="for the structural models, such as artifacts/fb15k237")
    parser.add_argument("text_artifact", help="for the text models, such as artifacts/wn18rr_v1")
    parser.add_argument("--tokenizer", help="a name or folder; by default one is learned from the texts")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--small", action="store_true", help="tiny sizes, to test this script")
    parser.add_argument("--compile", action="store_true", help="also time the two largest models under torch.compile")
    options = parser.parse_args(argv)
    graph, text_graph = (Graph(Artifact(path)) for path in (options.artifact, options.text_artifact))
    device = options.device
    if device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no CUDA device; try --device cpu --small")
    print(torch.cuda.get_device_name() if device == "cuda" else "CPU", "with torch", torch.__version__, end="\n\n")

    with tempfile.TemporaryDirectory() as scratch:
        tokenizer = tokenizer_for(text_graph, options.tokenizer)
        encoders = {
            shape: random_encoder(f"{scratch}/{shape}", shape, tokenizer)
            for shape in islice(SHAPES, 1 if options.small else 3)
        }
        header("Relative error against the CPU", "Loss", "Gradient", "Scores")
        agree = [check(graph, {"model": name, "dim": 32}, device) for name in STRUCTURAL]
        agree.append(check(text_graph, {"model": "raa-kgc", "text.encoder": encoders["tiny"]}, device))

        print()
        header("Model", "Dimension", "Batch", "Loss", "Seconds an epoch", "Ranked queries/s")
        steps, size = (2, {"dim": 8}) if options.small else (None, {})
        for name in STRUCTURAL:
            time_structural(graph, name, {"model": name, **size}, steps, device)
        time_structural(graph, "complex + SaCa", {"model": "complex", "saca.enabled": True, **size}, steps, device)
        ways, widest = [False, True][: 1 + options.compile], {"model": "complex", "dim": 1000, "train.batch": 4096}
        for compiled in ways:
            time_structural(graph, "complex", widest | size, steps, device, compiled)

        print()
        sizes = [("tiny", 16, 1)] if options.small else [("MiniLM", 1024, 6), ("bert-base", 1024, 4)]
        cases = [(shape, encoders[shape], batch, steps) for shape, batch, steps in sizes]
        text_speed.compare(options.text_artifact, cases, device, call=lambda function, *arguments: function(*arguments))
        print()
        header("Encoder", "Batch", "Seconds a step", "Utilisation")
        time_utilisation(options.text_artifact, *cases[-1], device, ways)
    if not all(agree):
        raise SystemExit(f"some results on {device} differ from the CPU's by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
