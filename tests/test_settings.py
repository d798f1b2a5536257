import re
from pathlib import Path

from lossd_service.settings import Settings


def test_the_manual_lists_every_setting_and_no_other():
    manual = (Path(__file__).parents[1] / "docs/configuration.md").read_text()
    listed = set(re.findall(r"LOSSD_(\w+)", manual)) - {"URL", "CA_FILE"}  # the client's
    assert listed == {name.upper() for name in Settings.model_fields}
