"""The paper's eight ways to write a grid: four cell by cell, and four as objects."""

import json
from dataclasses import dataclass

from arckit.config import EncodingName
from arckit.prompting.objects import ABSTRACTIONS, Graph, find_objects
from arckit.tasks.task import Grid

WORDS = ("black", "blue", "red", "green", "yellow", "gray", "purple", "orange", "cyan", "brown")


@dataclass(frozen=True)
class Direct:
    words: bool
    delimiter: str

    def write(self, grid: Grid, abstraction: str) -> str:
        name = WORDS.__getitem__ if self.words else str
        return "\n".join(self.delimiter.join(map(name, row)) for row in grid.tolist())


@dataclass(frozen=True)
class Objects:
    json: bool
    edges: bool

    def write(self, grid: Grid, abstraction: str) -> str:
        graph, lines = find_objects(grid, abstraction), []
        neighbors = _neighbors(graph)
        for number, (cells, colors) in enumerate(graph.objects, 1):
            color = list(colors) if ABSTRACTIONS[abstraction].multicolor else colors[0]
            fields: dict[str, object] = {"coordinates": cells, "color": color, "size": len(cells)}
            if self.json:
                links = {"id": number, "neighbors": neighbors[number]} if self.edges else {}
                lines.append(json.dumps(fields | links))
            else:
                names = ", ".join(f"Object {other}" for other in neighbors[number])
                fields |= {"neighbors": f"[{names}]"} if self.edges else {}
                lines.append(f"Object {number}: {', '.join(f'{k}={v}' for k, v in fields.items())}")
        body = [f"[{', '.join(lines)}]"] if self.json else lines
        return "\n".join([f"image size:{graph.shape}", "Objects:", *body])


Encoding = Direct | Objects
ENCODINGS: dict[EncodingName, Encoding] = {
    "digits": Direct(words=False, delimiter=""),
    "digits_pipe": Direct(words=False, delimiter="|"),
    "words_comma": Direct(words=True, delimiter=","),
    "words_pipe": Direct(words=True, delimiter="|"),
    "descriptors": Objects(json=False, edges=False),
    "descriptors_edges": Objects(json=False, edges=True),
    "json": Objects(json=True, edges=False),
    "json_edges": Objects(json=True, edges=True),
}


def _neighbors(graph: Graph) -> list[list[int]]:
    """Ascending, for objects that are numbered from 1."""
    neighbors: list[list[int]] = [[] for _ in range(len(graph.objects) + 1)]
    for i, j, _ in graph.edges:
        neighbors[i + 1].append(j + 1)
        neighbors[j + 1].append(i + 1)
    return neighbors
