import gc
import os
import signal

import hypothesis
import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # it would ask the network for its latest version
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with Ctrl-C ignored

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("quick")

# These take minutes. Started first, they leave no core idle at the end.
LONGEST = [
    "test_every_step.py",
    "test_golden.py",
    "test_trainers.py",
    "test_docs.py",
    "test_stream.py",
    "test_hosts.py",
]


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in LONGEST)
    gc.freeze()  # or each collection would walk all of TensorFlow's modules


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["GINFEED_CACHE"] = str(tmp_path_factory.mktemp("cache"))
