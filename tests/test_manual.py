import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.gpu
def test_the_example_is_right():
    import torch

    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1], names)
    expected = torch.nn.functional.gelu(names["x"].float() @ names["w"].float() + names["b"].float())
    torch.testing.assert_close(names["y"].float(), expected, rtol=0, atol=0.01 * expected.abs().max().item())


def test_every_page_is_listed_and_every_link_leads_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        assert page.name == "README.md" or f"(docs/{page.name})" in (ROOT / "README.md").read_text()
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
