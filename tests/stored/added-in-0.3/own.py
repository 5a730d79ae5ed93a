from pathlib import Path

import arckit


def solve(task, width=1):
    return [[[[int(Path("color.txt").read_text())] * width]]]


class Twice(arckit.LanguageModelSolver):
    def train(self, task, budget):
        training = super().train(task, budget)
        self.model.finetune(task)
        return training
