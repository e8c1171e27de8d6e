"""A real uvicorn on a free loopback port, in a thread of the test's own process."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx

from tests.driving import eventually
from tests.fakes import FAKE, open_fakes
from tests.tiny import BOATS, reader_folder
from trimtab.api.server import Server
from trimtab.service.assembly import open_service
from trimtab.service.loading import open_engine
from trimtab.settings import Settings
from trimtab.store.keys import KeyStore


class Client(httpx.Client):
    """`server`, `service`, `engine` and `keys` are set where the server runs in this process."""

    server = service = engine = keys = None

    def use_key(self, secret):
        """Waits until the server has heard of it."""
        self.headers["Authorization"] = f"Bearer {secret}"
        eventually(lambda: self.get("/health/live", headers={"Host": "elsewhere.test"}).is_success)
        eventually(lambda: self.get("/info").status_code != 401)

    def ok(self, method, path, body=None):
        response = self.request(method, path, json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def learn(self, name, positives, negatives=BOATS, **more):
        body = {"name": name, "positives": positives, "negatives": negatives, **more}
        return self.ok("POST", "/concepts?wait=300", body)

    def generate(self, *interventions, **options):
        return self.ok("POST", "/generate", request(*interventions, **options))

    def events(self, body):
        response = self.post("/generate", json=body | {"stream": True})
        assert response.headers["content-type"].startswith("text/event-stream")
        *events, done, rest = (event.removeprefix("data: ") for event in response.text.split("\n\n"))
        assert (done, rest) == ("[DONE]", "")
        return [json.loads(event) for event in events]


def request(*interventions, **options):
    """A `/generate` body. An intervention that is only a name has a k of 20."""
    full = [{"concept": one, "k": 20} if isinstance(one, str) else one for one in interventions]
    return {"prompt": "The cat", "interventions": full, "max_tokens": 12, "seed": 1} | options


def problem(response, status, code):
    assert (response.status_code, response.json().get("code")) == (status, code), response.text
    assert response.headers["content-type"] == "application/problem+json"
    return response.json()


def connect(port):
    return Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False)


@contextmanager
def serving(model, data_dir, **settings):
    """`model` is a folder, a hub name, "none" or `FAKE`."""
    settings = {
        "dtype": "float32",
        "starters": False,
        "calibration_samples": 2,
        "reader": reader_folder(),
        "base_classifier": "none",
    } | settings
    open_model = open_fakes if model.startswith(FAKE) else open_engine
    opened = open_service(Settings(model=model, data_dir=data_dir, **settings), open_model)
    with ExitStack() as stack:
        with ThreadPoolExecutor(1) as other:  # Playwright's event loop may hold this thread
            service = other.submit(stack.enter_context, opened).result()
        server = Server(service, "127.0.0.1", 0)
        thread = threading.Thread(target=server.run)
        thread.start()
        try:
            eventually(lambda: server.started)
            with connect(server.servers[0].sockets[0].getsockname()[1]) as client:
                client.server, client.service = server, service
                client.engine, client.keys = service.loaded.writer, KeyStore(service.database)
                yield client
        finally:
            server.should_exit = True
            thread.join()
