"""Ways to work a page as its user would."""

import re

from tests.datasets.saving import delimited

MARKUP = "<script>alert(1)</script> <img src=x> it's $HOME"
PHONE = {"width": 360, "height": 640}


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def row(table, text):
    return table.get_by_role("row").filter(has_text=re.compile(f"^{re.escape(text)}"))


def tick(page, name, checked=True):
    page.get_by_role("checkbox", name=name, exact=True).set_checked(checked)


def choose_file(page, name, content):
    content = delimited(content).encode() if isinstance(content, list) else content
    page.locator("[type=file]").set_input_files({"name": name, "mimeType": "text/csv", "buffer": content})


def download(page, button):
    with page.expect_download() as started:
        press(page, button)
    return started.value.path().read_bytes()


def drawn(chart):
    return chart.evaluate("canvas => Chart.getChart(canvas).data.datasets[0].data.map(one => [one.x, one.y])")
