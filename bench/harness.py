"""Times steps inside the real Harness, and saves its first request for the other benchmarks.

Arguments: the bench binary, our binary, the Codex binary, and the file for the request.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from deepseek_harness import DeepSeekHarness

bench, binary, codex, request_file = sys.argv[1:]
model = subprocess.Popen([bench, "model"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
home = Path(model.stdout.readline().strip())
os.environ.update(CODEX_HOME=str(home), HOME=str(home), DSH_TELEMETRY_DISABLED="1")
subprocess.run([binary, "harness", "setup", home / "plugin", "--codex", codex, "--model", "gpt-5.5"], check=True, stdout=subprocess.DEVNULL)

workspace = home / "workspace"
for name in ("release-notes", "sql-review", "unit-tests"):
    (workspace / ".dsh/skills" / name).mkdir(parents=True)
    (workspace / ".dsh/skills" / name / "SKILL.md").write_text(f"---\nname: {name}\ndescription: About {name}.\n---\nSteps.\n")
(workspace / "AGENTS.md").write_text("Keep answers short.\n")


def harness(*patches: Path) -> DeepSeekHarness:
    return DeepSeekHarness(dsh_home=str(home / "dsh"), cwd=str(workspace), provider="codex", model="gpt-5.5",
                           patches=tuple(map(str, (home / "plugin/patch.yml", *patches))))


def turn(session) -> float:
    started = time.perf_counter()
    assert session.run("Write the release notes.").final_response == "Done."
    return (time.perf_counter() - started) * 1e3


spy = {"route": "codex", "command": "sh", "args": ["-c", 'tee "$0" | "$1" serve --codex "$2"', str(home / "lines"), binary, codex]}
(home / "spy.yml").write_text(json.dumps([{"id": "codex-dynamic-tools", "config": spy}]))
with harness(home / "spy.yml") as running:
    turn(running.start_session())
lines = map(json.loads, (home / "lines").read_text().splitlines())
Path(request_file).write_text(json.dumps(next(line["params"] for line in lines if line["method"] == "generate")))

first, new, warm = [], [], []
for _ in range(5):
    with harness() as running:
        first.append(turn(running.start_session()))
        for _ in range(5):
            session = running.start_session()
            new.append(turn(session))
            warm.append(turn(session))
model.stdin.close()
model.wait()

print("\n| A whole turn inside Harness 0.2, with Harness's own work | ms |\n|---|---|")
for name, samples in (("First after start-up", first), ("New session", new), ("Warm", warm)):
    print(f"| {name} | {statistics.median(samples):.0f} |")
