import json
import re
from pathlib import Path

from tests.fakes import FAKE
from tests.serving import serving
from trimtab.concepts.starters import STARTERS
from trimtab.errors import TrimtabError
from trimtab.settings import Limits, Settings

DOCS = Path(__file__).parents[2] / "docs"


def test_the_page_loads_everything_from_the_server_itself(client):
    links = re.findall(r'(?:src|href)="([^"]+)"', client.get("/docs").text)
    assert len(links) == 3
    for link in links:
        assert link.startswith(str(client.base_url))
        assert client.get(link).status_code == 200


def test_every_routes_example_runs_as_it_stands_from_top_to_bottom(tmp_path, database_url):
    with serving(FAKE, tmp_path, database_url=database_url, starters=True) as client:
        for name in STARTERS:
            client.ok("GET", f"/concepts/{name}?wait=60")
        document, ran = client.ok("GET", "/openapi.json"), 0
        made = {}  # an audit's id comes from the answer to its POST
        for template, operations in document["paths"].items():
            for method, operation in operations.items():
                examples = {
                    (parameter["in"], parameter["name"]): example["value"]
                    for parameter in operation.get("parameters", [])
                    for example in parameter.get("examples", {}).values()
                }
                path = template.format_map(made | {name: value for (_, name), value in examples.items()})
                query = {name: value for (place, name), value in examples.items() if place == "query"}
                body = None
                if "requestBody" in operation:
                    schema = operation["requestBody"]["content"]["application/json"]["schema"]["$ref"]
                    (body,) = document["components"]["schemas"][schema.split("/")[-1]]["examples"]
                path, body = json.loads(json.dumps([path, body]).replace("openai-community/gpt2", FAKE))
                response = client.request(method, path, params=query, json=body)
                assert response.status_code in (200, 204), (method, path, response.text)
                made |= response.json() if (method, path) == ("post", "/audits") else {}
                ran += 1
        assert ran == 34


def test_the_manual_lists_every_setting_with_each_limits_default():
    manual = (DOCS / "settings.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| `TRIMTAB_(\w+)`", manual, re.M)) == {
        name.upper() for name in Settings.model_fields
    }
    for name, default in Limits():
        assert f"| `TRIMTAB_{name.upper()}` | {default} |" in manual


def test_the_manual_lists_every_error_code():
    manual = (DOCS / "api.md").read_text(encoding="utf-8")
    assert [error.code for error in TrimtabError.__subclasses__() if f"`{error.code}`" not in manual] == []
