"""Keeps the module paths of earlier releases importable. Each leads to the module of today."""

from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_ONCE_CALLED = {
    "answers.candidates": "answers.candidate",
    "answers.pictures": "pictures",
    "answers.solver": "run.plan",
    "answers.submissions": "answers.submission",
    "chat.cache": "prompting.chat",
    "chat.local": "prompting.local",
    "chat.remote": "prompting.remote",
    "hrm.data": "hrm.variants hrm.stream",
    "hrm.description": "hrm.files hrm.checks",
    "hrm.model": "hrm.official",
    "hrm.network": "hrm.losses",
    "hrm.solver": "hrm.voting",
    "hrm.training": "hrm.slots",
    "kaggle.commands": "kaggle.upload",
    "kaggle.kernel": "kaggle.mounts",
    "lab.benchmark": "llm.benchmark llm.benchmark.engines llm.benchmark.passes",
    "lab.closeups": "llm.inspection",
    "lab.yardsticks": "llm.benchmark.baselines llm.benchmark.meters",
    "llm.description": "llm.leakage",
    "llm.model_files": "llm.folder llm.released llm.hub",
    "llm.pretraining": "llm.pretraining.job",
    "llm.pretraining.data": "llm.pretraining.corpus",
    "llm.search": "llm.search.query",
    "llm.search.dfs": "llm.search.policies llm.search.reference",
    "llm.search.kv_cache": "llm.search.cache llm.search.rows llm.search.attention",
    "llm.search.scoring": "llm.search.fan",
    "llm.search.speculative": "llm.search.drafts llm.search.branches",
    "llm.solver": "llm.baselines",
    "llm.test_time_training": "llm.adaptation",
    "llm.training": "llm.batches llm.optimizers",
    "neural.checkpoints": "neural.checkpoint",
    "neural.devices": "neural.device neural.team",
    "neural.loop": "neural.schedule",
    "neural.optimizers": "neural.muon hrm.optimizers",
    "prompting.objects": "prompting.rectangles prompting.choice",
    "prompting.prompts": "prompting.encodings",
    "prompting.replies": "prompting.scanning",
    "run.budget": "run.clock run.pace",
    "run.process": "run.machine",
    "run.schedule": "run.faults",
    "run.solve": "run.solving",
    "run.supervisor": "run.display",
    "run.worker": "run.messages",
    "support.errors": "errors",
    "support.files": "files neural.notes",
    "support.manifest": "manifest",
    "support.progress": "progress",
    "support.seeds": "seeds",
    "support.settings": "settings",
    "support.table": "table",
    "tasks.archives": "tasks.containers",
    "tasks.augmentations": "tasks.views",
    "tasks.generators": "tasks.generator",
    "tasks.generators.arc1d": "tasks.arc1d.scenes tasks.arc1d",
    "tasks.generators.arc2d": "tasks.arc2d",
    "tasks.generators.drawing": "tasks.arc2d.drawing",
    "tasks.generators.moving": "tasks.arc2d.moving",
    "tasks.generators.oriented": "tasks.oriented",
    "tasks.generators.row_rules": "tasks.arc1d.rules",
    "tasks.generators.scenes": "tasks.arc2d.scenes tasks.arc2d.regions",
    "tasks.load": "tasks.sources tasks.reading",
    "tasks.parse": "tasks.parsing tasks.records",
}
_MOVED = {f"arckit.{old}": new for new, paths in _ONCE_CALLED.items() for old in paths.split()}


class MovedModules(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in _MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        today = import_module(f"arckit.{_MOVED[module.__name__]}")
        vars(module)["__getattr__"] = partial(getattr, today)
