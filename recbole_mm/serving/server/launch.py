"""Starts uvicorn and its workers. NumPy and prometheus_client are imported late, as they read the environment then."""

import gc
import os
import socket
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from dataset_converters.errors import InputError
from recbole_mm.serving.server import METRICS_VARIABLE, limits
from recbole_mm.serving.server.access import TOKEN_VARIABLE, Address, token_for

if TYPE_CHECKING:
    from fastapi import FastAPI

_RUN_VARIABLE = "_RECBOLE_MM_SERVED_RUN"  # uvicorn passes its workers no arguments
_MODEL_VARIABLE = "_RECBOLE_MM_SERVED_MODEL"
# A Recommender would warn of each unknown id, which the caller is told of already.
_LEVELS = {"uvicorn": "WARNING", "recbole_mm.serving.recommender": "ERROR", "recbole_mm.serving.server": "INFO"}
_LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"line": {"format": "%(asctime)s [%(process)d] %(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "line"}},
    "loggers": {name: {"handlers": ["stderr"], "level": level, "propagate": False} for name, level in _LEVELS.items()},
}


def serve(run: Path, host: str, port: int, workers: int, model: str | None = None) -> None:
    """Answer requests until the process is told to stop."""
    if not all(map(find_spec, ("fastapi", "uvicorn", "prometheus_client"))):
        raise InputError('serve needs FastAPI, uvicorn and prometheus-client: pip install ".[serve]"')
    if workers < 1:
        raise InputError(f"--workers must be at least 1, not {workers}.")
    address = Address.parse(host, port)
    token_for(address)
    address = _vacant(address)
    os.environ[_RUN_VARIABLE] = str(run.expanduser().absolute())
    os.environ[_MODEL_VARIABLE] = model or ""
    os.environ.setdefault("OMP_NUM_THREADS", str(_threads_for_each(workers)))
    os.environ.pop(METRICS_VARIABLE, None)

    import uvicorn

    with ExitStack() as stack:
        if workers > 1:
            from recbole_mm.serving.server.metrics import Metrics
            from recbole_mm.serving.server.switching import RunSwitch

            # A bad run then gives one error, and not one in each worker.
            RunSwitch(run.expanduser(), Metrics(), model)
            os.environ[METRICS_VARIABLE] = stack.enter_context(tempfile.TemporaryDirectory(prefix="recbole-mm-"))
        app = worker_app() if workers == 1 else f"{__name__}:{worker_app.__name__}"
        print(f"Serving {run} at http://{address}/ until Ctrl+C.", file=sys.stderr, flush=True)
        uvicorn.run(
            app,
            factory=workers > 1,
            host=str(address.ip),
            port=address.port,
            workers=workers,
            http="h11",  # httptools is a little faster, but takes headers of any size
            ws="none",
            lifespan="on",
            log_config=_LOGGING,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            limit_concurrency=limits.CONNECTIONS,
            timeout_graceful_shutdown=limits.BODY_SECONDS,
        )


def worker_app() -> "FastAPI":
    from recbole_mm.serving.server.app import create_app

    # A list gives up the interpreter's lock dozens of times. Each time, a thread that is opening a run or importing
    # torch would keep it for the default of 5 ms.
    sys.setswitchinterval(0.0002)
    gc.freeze()  # each full collection would otherwise walk all that the libraries hold, and stall a batch
    return create_app(Path(os.environ[_RUN_VARIABLE]), os.environ.get(TOKEN_VARIABLE), os.environ[_MODEL_VARIABLE])


def _vacant(address: Address) -> Address:
    """The address, if it can be listened on. Port 0 becomes a free one."""
    family = socket.AF_INET6 if address.ip.version == 6 else socket.AF_INET
    try:
        with socket.create_server((str(address.ip), address.port), family=family) as probe:
            return replace(address, port=probe.getsockname()[1])
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(f"Cannot listen on {address}: {cause}. Choose another --port or --host.") from None


def _threads_for_each(workers: int) -> int:
    """Idle BLAS threads spin, so they get only the cores that the workers' event loops leave."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(cores // workers - 1, 1)
