import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# The models are tiny, and on a busy machine OpenMP threads spend their time waiting for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KG_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="session", autouse=True)
def short_ranker_fits():
    """The toy graphs' rules are learned in far fewer steps than a real graph's."""
    from kgtrain.ranker import fitting

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "FEWEST_STEPS", 80)
        yield


@pytest.fixture(scope="session")
def data_dir():
    if not Path(os.environ.get("KG_DATA_DIR", "/nowhere")).is_dir():
        pytest.skip("KG_DATA_DIR does not name the benchmark data")
    return Path(os.environ["KG_DATA_DIR"])


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    from toys import build_toy

    return build_toy(tmp_path_factory.mktemp("toy") / "toy")


@pytest.fixture(scope="session")
def graph(toy):
    from kgtrain.graph import Graph

    return Graph(toy)


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    from toys import save_tiny_bert

    return save_tiny_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def trained(toy, tmp_path_factory):
    import kgtrain

    settings = {"search": False, "train.batch": 64}
    return kgtrain.run(toy, epochs=15, dim=16, settings=settings, out=tmp_path_factory.mktemp("runs") / "complex")


@pytest.fixture(scope="session")
def families(tmp_path_factory):
    from toys import build_families

    return build_families(tmp_path_factory.mktemp("families") / "families")


@pytest.fixture(scope="session")
def ranked(families, tmp_path_factory):
    """A weak model, and a ranker that has much to add to it."""
    import kgtrain

    return kgtrain.run(
        families, epochs=4, dim=4, settings={"search": False}, out=tmp_path_factory.mktemp("runs") / "weak"
    )


@pytest.fixture
def make_model(graph, encoder):
    """A model on the toy graph with plain settings, not the tuned defaults. Write `train__rate` for train.rate."""
    from kgtrain.backbones import BACKBONES
    from kgtrain.model import Model
    from kgtrain.settings.config import Config
    from kgtrain.settings.overrides import apply

    def make(name, on=graph, **settings):
        plain = {"text.encoder": encoder} if BACKBONES[name].family == "text" else {"dim": 6, "loss.negatives": 12}
        plain |= {"text.neighbor_names": 0} if name == "frozen" else {}
        given = {key.replace("__", "."): value for key, value in settings.items()}
        return Model(apply(Config(), {"model": name, "train.precision": "float32", **plain, **given}), on)

    return make


@pytest.fixture
def cli(capsys):
    """Run a command in this process. It returns standard output, or with `fails=True`, standard error."""
    from importlib import import_module

    def call(program, *arguments, fails=False):
        capsys.readouterr()
        status = import_module(f"{program}.cli").main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert status == int(fails), err
        assert "Traceback" not in err
        return err if fails else out

    return call


def pytest_generate_tests(metafunc):
    """A test that takes `device` runs on the CPU, and on CUDA where there is one."""
    if "device" in metafunc.fixturenames:
        import torch

        needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
        metafunc.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
