"""Writes texts.csv from Python's own docstrings, each labelled with the topic of its module. Or bring your own file."""

import ast
import csv
import random
import sysconfig
from pathlib import Path

TOPICS = {
    "mail": ["email"],
    "concurrency": ["asyncio", "concurrent", "multiprocessing"],
    "markup": ["xml", "html"],
    "testing": ["unittest"],
}
DOCUMENTED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

rows = {}
for label, packages in TOPICS.items():
    for package in packages:
        for path in sorted(Path(sysconfig.get_path("stdlib"), package).glob("**/*.py")):
            nodes = [] if "test" in path.parts else ast.walk(ast.parse(path.read_bytes()))
            texts = (ast.get_docstring(node) or "" for node in nodes if isinstance(node, DOCUMENTED))
            rows |= {" ".join(text.split()[:30]): label for text in texts if len(text.split()) >= 6}

with open(Path(__file__).with_name("texts.csv"), "w", newline="", encoding="utf-8") as file:
    csv.writer(file).writerows([("text", "label"), *random.Random(0).sample(list(rows.items()), min(len(rows), 600))])
