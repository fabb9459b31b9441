"""Lines through a job's whole life, in the text, the CSV and the page's data."""

import csv
import json
import re
import unittest

from desk import MIB, the_desk

desk = the_desk()


class OverTime(unittest.TestCase):
    def test_an_earlier_stage_is_named_and_can_be_shown(self):
        profiled = desk.profile(desk.command("stages.py"))
        words = " ".join(desk.text(profiled).split())
        self.assertRegex(
            words, r"Earlier stages.py:10 held 4\d\d MiB .* mending stages.py:15 alone gains [789]%"
        )
        rows = list(csv.DictReader(desk.text(profiled, "export", "--lines").splitlines()))
        times = {
            line: [float(row["elapsed_seconds"]) for row in rows if row["line"] == line]
            for line in ["10", "15"]
        }
        self.assertLess(max(times["10"]), min(times["15"]))
        highest = max((row for row in rows if row["line"] == "10"), key=lambda row: int(row["held_bytes"]))
        for at in ["load", f"{highest['elapsed_seconds']}s"]:
            top = json.loads(desk.text(profiled, "report", "--json", "--at", at))["code"][0]
            self.assertEqual(top["line"], 10)
            self.assertAlmostEqual(top["held_bytes"] / MIB, 460, delta=46)
        with self.assertRaisesRegex(RuntimeError, "one of the phases: Load, fit"):
            desk.text(profiled, "report", "--at", "plot")

    def test_a_line_that_only_grew_is_marked(self):
        self.assertIn("it only grew", desk.text(desk.profile(desk.command("graph.py"))))

    def test_the_text_the_chart_and_the_stacks_agree_where_workers_share_memory(self):
        profiled = desk.profile(desk.command("workers.py"))
        desk.text(profiled, "report", "--html", "agree.html")
        data = json.loads(
            re.search(r'type="application/json">(.*)</script>', (desk.path / "agree.html").read_text())[1]
        )
        stacks, code = data["nodes"][0]["stacks"], data["code"][0]
        for split in ["line", "process"]:
            for span, total in enumerate(stacks["total"]):
                self.assertAlmostEqual(sum(layer["mib"][span] for layer in stacks[split]), total, delta=2)
        moment, top = code["moments"][code["own"]], profiled.named()[0]["held_bytes"] / MIB
        self.assertAlmostEqual(max(max(layer["mib"]) for layer in stacks["line"]), top, delta=top / 25)
        self.assertAlmostEqual(max(mib for _, mib in moment["lines"]), top, delta=0.2)
        folded = dict(line.rsplit(" ", 1) for line in desk.text(profiled, "export", "--folded").splitlines())
        (unattributed,) = (row["held_bytes"] for row in profiled.report["code"] if not row["file"])
        self.assertEqual(int(folded.get("unattributed", 0)), unattributed)
        self.assertAlmostEqual(moment["unattributed"], unattributed / MIB, delta=0.2)

    def test_named_runs_are_compared_and_sized_without_slurm(self):
        folder = desk.new_folder()
        run = "$MEMPROFILE run --name fit -- python3 ../reuse.py 2>/dev/null"
        said = desk.run(
            ["sh", "-c", f"cd {folder}; {run}; {run}; $MEMPROFILE compare; $MEMPROFILE suggest fit"]
        )
        self.assertRegex(said, r"(?s)about the same.*No line changed.*\n--mem=\d+M\n$")
