"""Runs a tf.data service `dispatcher` or `worker`, for trainers that pass service='HOST:PORT'.

It takes that word, and no gin file: trainers send their pipelines. Workers need the data at the same path,
and the same kernels as the trainer.

The service has no authentication, and TensorFlow listens on every network interface whatever --host says. Anyone
who can reach its ports can run code as you, so it starts only with --allow_anyone_to_run_code. Use a firewall.

Example:
  ginfeed serve dispatcher --port=5050 --allow_anyone_to_run_code
  ginfeed serve worker --dispatcher=localhost:5050 --allow_anyone_to_run_code
"""

import importlib
import socket
import threading

from absl import flags

from ginfeed.registry.core import catalog
from ginfeed.registry.core.errors import ConfigError
from ginfeed.tools.support.invocation import Invocation

READY = " is ready at "  # in the line that ends with the address, once the server listens
CONSENT = "allow_anyone_to_run_code"

_DISPATCHER_PORT = 5050
# TensorFlow's defaults leave a new worker idle for half a minute, and a dropped iterator's batches for ten minutes.
_HEARTBEAT_MS, _JOB_TIMEOUT_MS = 1_000, 5_000


def define_flags(flag_values: flags.FlagValues) -> None:
    port_help = f"The port, or 0 for any free one. By default {_DISPATCHER_PORT} for a dispatcher, and 0 for a worker."
    flags.DEFINE_integer("port", None, port_help, 0, 65535, flag_values)
    flags.DEFINE_string("host", "localhost", "The name by which trainers reach this machine.", flag_values)
    flags.DEFINE_string(
        "dispatcher", f"localhost:{_DISPATCHER_PORT}", "The dispatcher that a worker joins.", flag_values
    )
    flags.DEFINE_multi_string("plugin", [], "A module to import, for its custom ops", flag_values)
    flags.DEFINE_bool(CONSENT, False, "Required. Lets anyone who can reach the port run code as you.", flag_values)


def require_consent(is_given: bool) -> None:
    if not is_given:
        raise ConfigError(
            "TensorFlow's servers listen on every network interface, with no authentication, so anyone who can reach "
            f"this machine could run code as you. If a firewall keeps others out, add --{CONSENT}."
        )


def main(invocation: Invocation) -> None:
    import tensorflow as tf

    from ginfeed.registry.kernels import native
    from ginfeed.runtime import service, service_kernels

    given = invocation.flags
    if list(invocation.gin_files) not in (["dispatcher"], ["worker"]):
        raise ConfigError("Say `ginfeed serve dispatcher` or `ginfeed serve worker`, with no gin file.")
    (role,) = invocation.gin_files
    require_consent(given.allow_anyone_to_run_code)
    native.library()  # whatever GINFEED_KERNELS says: a dispatcher too must know the ops of every graph
    kernels = native.summary()
    catalog.entries()  # loads the installed plugins
    for module in given.plugin:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise ConfigError(f"--plugin={module}: {error}. Install it, or put its folder on PYTHONPATH.") from None

    port = _free_port(_DISPATCHER_PORT if given.port is None and role == "dispatcher" else given.port or 0)
    address, servers = f"{given.host}:{port}", tf.data.experimental.service
    if role == "dispatcher":
        config = servers.DispatcherConfig(
            port, job_gc_check_interval_ms=_HEARTBEAT_MS, job_gc_timeout_ms=_JOB_TIMEOUT_MS
        )
        server = servers.DispatchServer(config)
    else:
        dispatcher = service.checked_address(given.dispatcher)
        service_kernels.mark_worker(address)
        server = servers.WorkerServer(
            servers.WorkerConfig(dispatcher, address, port, heartbeat_interval_ms=_HEARTBEAT_MS)
        )
    print(f"Port {port} is open on every network interface.")
    print(kernels)
    print(f"The {role}{READY}{address}", flush=True)
    try:
        threading.Event().wait()  # `server.join` would ignore Ctrl-C
    finally:
        server.stop()


def _free_port(port: int) -> int:
    """Returns `port` if it is free, or any free one for 0. gRPC would silently share a port that is taken."""
    try:
        with socket.create_server(("127.0.0.1", port)) as probe:
            return probe.getsockname()[1]
    except OSError as error:
        raise ConfigError(f"Port {port} cannot be used: {error.strerror}. Pick another with --port.") from None
