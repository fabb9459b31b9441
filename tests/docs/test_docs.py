import json
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import jsonschema

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures/format-1"


def report(*folders):
    return json.loads(subprocess.check_output(["memprofile", "report", "--json", *folders]))


class Docs(unittest.TestCase):
    def test_each_example_prints_the_steps_peak(self):
        text = (ROOT / "docs/reports.md").read_text().split("## pandas and DuckDB")[1].split("\n## ")[0]
        examples = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
        self.assertEqual(len(examples), 4)
        peak = report(FIXTURES / "two-nodes")["steps"][1]["peak_bytes"]
        with tempfile.TemporaryDirectory() as here:
            shutil.copytree(FIXTURES / "two-nodes", Path(here, "memprofile-8841"))
            subprocess.check_call(re.search(r"```sh\n(.*?)```", text, re.DOTALL)[1], shell=True, cwd=here)
            for example in examples:
                printed = subprocess.check_output([sys.executable, "-c", example], cwd=here, text=True)
                self.assertIn(str(peak), printed, example)

    def test_reports_follow_the_schema(self):
        schema = json.loads((ROOT / "docs/report.schema.json").read_text())
        for folders in (["oom"], ["two-nodes"], ["oom", "two-nodes"]):
            jsonschema.validate(report(*(FIXTURES / folder for folder in folders)), schema)
        with self.assertRaises(jsonschema.ValidationError):
            jsonschema.validate(report(FIXTURES / "oom") | {"end_reason": "boredom"}, schema)

    def test_the_recipes_in_the_docs_are_the_files_that_are_tested(self):
        text = (ROOT / "docs/workflows.md").read_text()
        for recipe in (ROOT / "examples/workflows").iterdir():
            self.assertIn(recipe.read_text(), text, recipe.name)
