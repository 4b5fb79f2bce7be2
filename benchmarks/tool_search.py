"""Recall of tool search, on a folder of sets that each hold tools.jsonl and queries.jsonl.

    python -m benchmarks.tool_search --data FOLDER [--model Xenova/all-MiniLM-L6-v2]

A request's id puts it in one of two halves. The weights were chosen on the first alone.
"""

import functools
import hashlib
import json
import statistics
import time
from pathlib import Path

import click

from callwarden.registry.listing import Listing
from callwarden.search.finder import Index
from callwarden.search.settings import Search


class AtOnce:
    """The service's embedder, without its thread and its file."""

    def __init__(self, encoder, tools):
        from callwarden.search import semantic

        self._encoder, self._blend = encoder, semantic.blend
        embed = functools.cache(encoder.vector)
        self._meanings = [semantic.meaning_of(tool, encoder, embed) for tool in tools]

    def blend(self, query, tools, lexical):
        return self._blend(
            self._encoder, query, {number: self._meanings[number] for number in tools}, lexical
        )


def rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]


@click.command()
@click.option("--data", required=True, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--model", help="An embedding model on the hub. Without one, search is lexical.")
@click.option("--limit", default=5)
def main(data, model, limit):
    encoder = None
    if model:
        from callwarden.search.encoder import Encoder

        encoder = Encoder(Search(model=model), Path())
    print(f"| Set | Tools | Requests | Recall at {limit} | Tuning half | Held-out half | CPU a search |")
    print("|---" * 7 + "|")
    for folder in sorted(path.parent for path in data.glob("*/tools.jsonl")):
        tools = [
            Listing(row["name"], row["description"], row["parameters"], "read", "")
            for row in sorted(rows(folder / "tools.jsonl"), key=lambda row: row["name"])
        ]
        index, embedder = Index(tools), encoder and AtOnce(encoder, tools)
        halves, began = ([], []), time.process_time()
        for row in rows(folder / "queries.jsonl"):
            found, expected = index.best(row["query"], tools, limit, embedder), set(row["expected"])
            half = hashlib.sha256(row["id"].encode()).digest()[0] % 2
            halves[half].append(len(expected.intersection(found)) / len(expected))
        both = halves[0] + halves[1]
        each = (time.process_time() - began) / len(both)
        recalls = " | ".join(f"{statistics.mean(part):.1%}" for part in (both, *halves))
        print(
            f"| {folder.name} | {len(tools)} | {len(both)} | {recalls} | {each * 1000:.1f} ms |", flush=True
        )


if __name__ == "__main__":
    main()
