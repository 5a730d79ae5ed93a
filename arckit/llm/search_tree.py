"""The branches of one search, for `lab.search_tree` to draw."""

from dataclasses import dataclass, field

import numpy as np

from arckit.format import GridGrammar
from arckit.search import Prompt, TokenModel, Tokens
from arckit.search.dfs import Predictor, Threshold, dfs

_SHOWN = 0.5  # of the cutoff; the tree leaves out the branches that are less likely


@dataclass
class TreeNode:
    """These tokens lie between two forks. A node without children ends an answer, or was cut."""

    tokens: list[str] = field(default_factory=list)
    probability: float = 1  # of the whole path, up to its last token
    is_answer: bool = False
    children: list["TreeNode"] = field(default_factory=list)


def grow_tree(model: TokenModel, prompt: Prompt, grammar: GridGrammar, cutoff: float) -> TreeNode:
    nodes: dict[Tokens, TreeNode] = {(): TreeNode()}
    predictor = Predictor(model, prompt, (), grammar.max_length)

    def predict(reply: Tokens) -> list[float]:
        log_probs = predictor(reply)
        node = nodes[reply]
        probabilities = node.probability * np.exp(log_probs)
        shown = np.count_nonzero(probabilities > _SHOWN * cutoff)
        for token in np.argsort(-probabilities)[:shown].tolist():
            child = node
            if shown > 1:
                child = TreeNode()
                node.children.append(child)
            child.tokens.append(grammar.format.vocabulary[token])
            child.probability = probabilities[token]
            nodes[*reply, token] = child
        return log_probs

    for reply, _ in dfs(predict, grammar, Threshold(cutoff)):
        nodes[reply].is_answer = True
    return nodes[()]
