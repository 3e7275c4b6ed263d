import re
from dataclasses import fields
from pathlib import Path

import pytest

from edgedet.data.images import write_image
from edgedet.sources import ZOO
from edgedet.train.recipe import Recipe

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_embedding_example_finds_the_defect(page, plates, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_image(Path("plate.png"), plates[2])
    exec(re.search(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)[1], {})
    assert "patches" in capsys.readouterr().out


def test_every_recipe_setting_is_explained():
    page = (ROOT / "docs/training.md").read_text("utf-8")
    assert [field.name for field in fields(Recipe) if f"`{field.name}`" not in page] == []


def test_the_shipped_weights_stay_under_25_mb():
    assert sum(path.stat().st_size for path in ZOO.iterdir()) < 25e6
