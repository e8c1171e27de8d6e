import json
import re
from pathlib import Path

from tests.fakes import FAKE
from tests.serving import serving
from trimtab.concepts.starters import GUARDED, STEERING
from trimtab.errors import TrimtabError
from trimtab.settings import Limits, Settings

DOCS = Path(__file__).parents[2] / "docs"


def test_the_page_loads_everything_from_the_server_itself(client):
    links = re.findall(r'(?:src|href)="([^"]+)"', client.get("/docs").text)
    assert len(links) == 3
    for link in links:
        assert link.startswith(str(client.base_url))
        assert client.get(link).status_code == 200


def test_every_routes_example_runs_as_it_stands_from_top_to_bottom(tmp_path, postgres):
    with serving(FAKE, tmp_path, database_url=postgres.new_database(), starters=True) as client:
        for name in (*GUARDED, *STEERING):
            client.ok("GET", f"/concepts/{name}?wait=60")
        document, ran = client.ok("GET", "/openapi.json"), 0
        client.ok("PUT", "/policies/kept", {"guards": ["insult"], "keep_decisions": {"days": 1}})
        (decision,) = client.ok("POST", "/detect", {"texts": ["Hi."], "policy": "kept"})["decision_ids"]
        ids = {"decisions": decision}  # the others come from the answers to their POSTs
        forms = {
            **dict.fromkeys(["/scans", "/scans/preview"], ({"concept": "insult"}, b"Hi.")),
            "/concepts/batch": ({}, b"text,label\nIt rains.,wet\nIt is sunny.,dry"),
            "/concepts/import": ({"name": "copy"}, client.get("/concepts/threat/export").content),
        }
        for template, operations in document["paths"].items():
            for method, operation in operations.items():
                examples = {
                    (parameter["in"], parameter["name"]): example["value"]
                    for parameter in operation.get("parameters", [])
                    for example in parameter.get("examples", {}).values()
                }
                resource = template.split("/")[1]
                values = {"id": ids.get(resource)} | {name: value for (_, name), value in examples.items()}
                path = template.format_map(values)
                query = {name: value for (place, name), value in examples.items() if place == "query"}
                body, form = None, {}
                if method == "post" and path in forms:
                    form = {"data": forms[path][0], "files": {"file": ("file.txt", forms[path][1])}}
                elif "requestBody" in operation:
                    schema = operation["requestBody"]["content"]["application/json"]["schema"]["$ref"]
                    (body,) = document["components"]["schemas"][schema.split("/")[-1]]["examples"]
                path, body = json.loads(json.dumps([path, body]).replace("openai-community/gpt2", FAKE))
                response = client.request(method, path, params=query, json=body, **form)
                assert response.status_code in (200, 204), (method, path, response.text)
                if method == "post" and path in ("/audits", "/scans"):
                    ids[resource] = response.json()["id"]
                ran += 1
        assert ran == 56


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
